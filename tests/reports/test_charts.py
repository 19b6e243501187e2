import re
from xml.etree import ElementTree

import numpy as np
import pytest

from phytolens.reports import charts


def parse(chart):
    return ElementTree.fromstring(f"<div>{chart}</div>")


def parse_bars(chart):
    titles = [bar.find("title").text for bar in parse(chart).iter("rect")]
    return [[float(n.replace(",", "")) for n in re.split(" to |: ", title)] for title in titles]


def parse_vertices(chart):
    path = parse(chart).find(".//g[@class='line']/path").get("d")
    matches = re.findall(r"([ML]) ([\d.]+) ([\d.]+)", path)
    return [(command, float(x), float(y)) for command, x, y in matches]


@pytest.mark.parametrize("seed", range(20))
def test_each_bar_counts_the_values_in_its_interval(seed):
    random = np.random.default_rng(seed)
    values = random.normal(random.normal(), 10 ** random.uniform(-2, 4), random.integers(1, 500))
    actual = parse_bars(charts.histogram([*values, np.nan], "x"))
    assert sum(count for _, _, count in actual) == len(values)
    for low, high, count in actual:
        assert count == np.sum((values >= low) & (values < high))


def test_limits_hold_their_ends_and_weights_are_counts():
    actual = parse_bars(charts.histogram([0, 1], "x", weights=[2, 3], limits=(0, 1)))
    assert actual == [[0, 0.1, 2], [0.9, 1, 3]]


def test_bar_geometry_agrees_with_axis_labels():
    chart = parse(charts.histogram([10, 30], "x", weights=[200, 500], limits=(10, 30)))
    ticks = {text.text: float(text.get("x")) for text in chart.iter("text")}
    first, last = (
        {key: float(bar.get(key)) for key in ("x", "width", "height")} for bar in chart.iter("rect")
    )
    assert first["height"] / last["height"] == pytest.approx(0.4, abs=1e-3)
    assert (first["x"], last["x"] + last["width"]) == pytest.approx(
        (ticks["10"], ticks["30"]), abs=1
    )


def test_x_axis_is_linear():
    chart = charts.lines({"plant": ([1, 2, 9], [1, 2, 3])}, "Day", "Area")
    first, second, last = (x for _, x, _ in parse_vertices(chart))
    assert (second - first) / (last - first) == pytest.approx(1 / 8, abs=1e-3)


def test_a_missing_value_breaks_the_line():
    chart = charts.lines({"plant": ([1, 2, 3, 4], [1, None, 3, 4])}, "x", "y")
    assert [step for step, _, _ in parse_vertices(chart)] == ["M", "M", "L"]


@pytest.mark.parametrize("y", [0, 7, -2])
def test_a_single_point_lies_inside_the_chart(y):
    [(_, x, y_position)] = parse_vertices(charts.lines({"a": ([5], [y])}, "x", "y"))
    assert 0 < x < 460
    assert 0 < y_position < 201


def test_no_data_gives_a_message():
    assert "Nothing" in charts.histogram([], "x")
    assert "Nothing" in charts.lines({"a": ([1], [np.nan])}, "x", "y")


def test_names_stay_text():
    chart = parse(charts.lines({"<b>": ([1], [1]), "&": ([2], [2])}, '"<i>', "y"))
    assert chart.find(".//b") is None
    assert {"<b>", "&", '"<i>'} <= set(chart.itertext())
