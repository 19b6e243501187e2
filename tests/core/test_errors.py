from concurrent.futures import ThreadPoolExecutor

import pytest

from phytolens.core.errors import (
    PhytolensWarning,
    collect_warnings,
    emit_warning,
    format_option,
    use_flag_names,
)
from phytolens.inference.execution import ordered_map


@pytest.mark.parametrize(
    ("arguments", "keyword", "flag"),
    [
        (("min_height",), "min_height=", "--min-height"),
        (("height_unit", "ft"), "height_unit='ft'", "--height-unit ft"),
        (("bands", (3, 2, 1)), "bands=(3, 2, 1)", "--bands 3,2,1"),
        (("overwrite", True), "overwrite=True", "--overwrite"),
        (("outlines", False), "outlines=False", "--no-outlines"),
    ],
)
def test_format_option_gives_keyword_in_python_and_flag_in_cli_threads(arguments, keyword, flag):
    with use_flag_names(), ThreadPoolExecutor(1) as pool:
        assert pool.submit(format_option, *arguments).result() == flag
    assert format_option(*arguments) == keyword


def test_warning_is_attributed_to_the_caller():
    with pytest.warns(PhytolensWarning, match="assumed") as caught:
        emit_warning("assumed")
    assert caught[0].filename == __file__


def test_collect_warnings_includes_workers_and_excludes_unrelated_threads():
    with pytest.warns(PhytolensWarning), ThreadPoolExecutor(1) as unrelated:
        unrelated.submit(int).result()
        with collect_warnings() as outer, collect_warnings() as inner:
            list(ordered_map(emit_warning, ["a", "a", "a"], 2))
            unrelated.submit(emit_warning, "other run").result()
        emit_warning("b")
    assert outer == inner == ["a"]
