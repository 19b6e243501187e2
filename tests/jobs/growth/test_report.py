import re

import pytest

from tests.support.browser import launch_browser, open_page
from tests.support.drawn_tray import Tray, frame_name, write_series
from tests.support.growth_runs import run_growth, write_plant_model


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    directory = tmp_path_factory.mktemp("growth")
    areas = {day: [200 + 50 * day, 200 + 100 * day, 0, 300 + 100 * day] for day in (0, 1, 8)}
    write_series(directory / "photos", Tray(2, 2), areas)
    (directory / "layout.csv").write_text("pot,water\n1,<b>dry\n2,wet\n3,wet\n4,wet\n")
    model, layout = write_plant_model(directory / "plants.onnx"), directory / "layout.csv"
    run_growth(directory / "photos", output=directory / "out", model=model, layout=layout)
    with (
        launch_browser() as browser,
        open_page(browser, (directory / "out/report.html").as_uri()) as page,
    ):
        yield page


def test_slider_selects_frame(page):
    for position, day in enumerate((0, 1, 8), 1):
        page.locator(".slider input").fill(str(position))
        assert frame_name(day) in page.locator(".slider figure:visible").inner_text()


def test_curves_use_elapsed_time(page):
    path = page.locator(".series .line path").first.get_attribute("d")
    first, second, last = map(float, re.findall(r"[ML] ([\d.]+)", path))
    assert (second - first) / (last - first) == pytest.approx(1 / 8, abs=0.002)


def test_groups_count_plants_and_not_frames(page):
    rows = [
        row.locator("td").all_inner_texts()[:3]
        for row in page.locator(".comparison tbody tr").all()
    ]
    assert rows == [["<b>dry", "1", "0"], ["wet", "2", "1"]]
