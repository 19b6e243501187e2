from typing import Literal

import numpy as np
import pytest

from phytolens.core.errors import InputError, use_flag_names
from phytolens.jobs.options import (
    FiniteNumber,
    Fraction,
    PositiveInteger,
    PositiveNumber,
    validate_options,
)


@validate_options
def run_job(
    *inputs: str,
    mm_per_px: PositiveNumber | None = None,
    threshold: Fraction = 0.5,
    min_height: FiniteNumber | None = None,
    workers: PositiveInteger | None = None,
    device: Literal["cpu", "cuda"] = "cpu",
):
    return inputs, mm_per_px, workers


def test_valid_values_are_converted_and_other_arguments_are_untouched():
    result = run_job(["a"], mm_per_px=np.float32(2), workers=np.int64(2), threshold=0)
    assert repr(result) == "((['a'],), 2.0, 2)"


@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        ("mm_per_px", 0, "greater than 0"),
        ("min_height", float("nan"), "finite"),
        ("mm_per_px", float("inf"), "finite"),
        ("threshold", 1.5, "less than or equal to 1"),
        ("workers", 1.5, "integer"),
        ("device", "gpu", "'cpu' or 'cuda'"),
    ],
)
def test_error_names_keyword_or_flag(name, value, reason):
    with pytest.raises(InputError, match=f"{name}=.*{reason}"):
        run_job(**{name: value})
    with use_flag_names(), pytest.raises(InputError, match=f"--{name.replace('_', '-')} {value}"):
        run_job(**{name: value})
