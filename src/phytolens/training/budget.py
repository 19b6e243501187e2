"""The batch size and the validation subset that fit a time budget."""

import json
import math
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from phytolens.core.sample import Example
from phytolens.formats.output_files import atomic_write
from phytolens.inference.model import Model
from phytolens.training.plan import Plan
from phytolens.training.validation import evaluate_examples

VALIDATION_FRACTION = 0.05
"""The maximum fraction of the budget for one validation."""
MIN_STEP_COUNT = 30
"""The last step overruns the budget, so a step must be a small fraction of it."""
STEP_COST = 3
"""Learning from a pixel takes about this many times as long as predicting it."""


class TimeBudget(NamedTuple):
    batch: int
    validation_count: int


def fit_time_budget(
    model: Model,
    plan: Plan,
    validation: Sequence[Example],
    may_shrink_batch: bool,
    cache_path: Path,
) -> TimeBudget:
    """Measure what fits on this computer. A resumed run reads the result from `cache_path`."""
    if cache_path.exists():
        return TimeBudget(*json.loads(cache_path.read_bytes()))
    result = TimeBudget(plan.recipe.batch, len(validation))
    if plan.minutes:
        pixels = 60 * plan.minutes * _measure_throughput(model, validation[0], plan.recipe.crop)
        sizes = np.cumsum([math.prod(example.pixels.shape[:2]) for example in validation])
        batch = max(2, int(pixels / MIN_STEP_COUNT / STEP_COST / math.prod(plan.recipe.crop)))
        result = TimeBudget(
            min(batch, result.batch) if may_shrink_batch else result.batch,
            max(1, int(np.searchsorted(sizes, VALIDATION_FRACTION * pixels))),
        )
    with atomic_write(cache_path) as partial:
        partial.write_text(json.dumps(result), encoding="utf-8")
    return result


def _measure_throughput(model: Model, example: Example, size: tuple[int, int]) -> float:
    width, height = size
    corner = replace(example, pixels=example.pixels[:height, :width], valid_mask=None)
    if example.class_map is not None:
        indices = example.class_map.indices[:height, :width]
        corner = replace(corner, class_map=replace(example.class_map, indices=indices))
    evaluate_examples(model, [corner])  # The first call prepares kernels.
    start_time = time.perf_counter()
    evaluate_examples(model, [corner])
    return math.prod(corner.pixels.shape[:2]) / (time.perf_counter() - start_time)
