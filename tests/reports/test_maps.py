import re
import tracemalloc

import numpy as np
import pytest
import shapely
from pyproj import Transformer

from phytolens.core.objects import ellipse_rings
from phytolens.reports import crown_report
from phytolens.reports.crown_report import CrownReport
from phytolens.reports.drawing import OUTLINE
from phytolens.reports.imagery import compute_preview_reduction, encode_preview
from phytolens.reports.pages import render_page
from phytolens.reports.point_map import MapPoint, render_point_map
from tests.support.browser import (
    get_screen_colour,
    launch_browser,
    open_page,
    to_screen_position,
    wait_for_map,
)

UTM = "EPSG:32632"
NORTH_UP = (0.1, 0, 500_000, 0, -0.1, 5_400_000)
RED, BLUE = (200, 30, 30), (30, 30, 200)
HOSTILE = "<b>=1+1</script><img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    with launch_browser() as browser:
        yield browser


def add_crowns(report, raster, boxes, first_id=1, label="Tree", gsd=0.1):
    outlines = shapely.polygons(ellipse_rings(np.array(boxes, float).reshape(-1, 4)))
    areas = shapely.area(outlines) * (gsd or np.nan) ** 2
    columns = {
        "crown_id": first_id + np.arange(len(areas)),
        "label": [label] * len(areas),
        "score": np.full(len(areas), 0.75),
        "area_m2": areas,
        "diameter_m": 2 * np.sqrt(areas / np.pi),
        "height_m": np.full(len(areas), np.nan),
    }
    report.add_crowns(raster, outlines, columns)


def add_plot(report, name="a.tif", transform=NORTH_UP, crs=UTM, gsd=0.1, valid=None, **crowns):
    """400 px: red with a blue top left quarter, in which stands one crown of 100 px."""
    raster = report.add_raster(name, 400, 400, transform, crs, gsd)
    pixels = np.full((400, 400, 3), RED, np.uint8)
    pixels[:200, :200] = BLUE
    report.add_preview(raster, (0, 0, 400, 400), encode_preview(pixels, valid, 2))
    add_crowns(report, raster, [50, 50, 150, 150], gsd=gsd, **crowns)
    report.finish_raster(raster, gsd and 1600.0, gsd and 80.0)


def read_statistics(page):
    cards = [card.inner_text().split("\n") for card in page.locator(".figure").all()]
    return {label: value for value, label in cards}


def has_colour(page, x, y, colour):
    return np.abs(get_screen_colour(page, *to_screen_position(page, x, y)) - colour).max() < 45


def click_and_read_popup(page, x, y):
    page.mouse.click(*to_screen_position(page, x, y))
    popup = page.locator("#popup")
    return " ".join(popup.inner_text().split()) if popup.is_visible() else None


def test_report_shows_statistics_imagery_and_crown(browser, tmp_path):
    valid = np.ones((400, 400), bool)
    valid[200:, 200:] = False
    with CrownReport(tmp_path) as report:
        add_plot(report, HOSTILE, valid=valid, first_id=17, label=HOSTILE)
        stand = (
            {"name": HOSTILE, "canopy_cover": 0.125, "max_height_m": np.nan},
            shapely.box(500_001, 5_399_961, 500_004, 5_399_970),
        )
        report.write(tmp_path / "report.html", [stand], UTM, [HOSTILE], {"Model": HOSTILE})
    assert [path.name for path in tmp_path.iterdir()] == ["report.html"]

    # The frame is in metres from the raster's centre.
    with open_page(browser, (tmp_path / "report.html").as_uri()) as page:
        assert read_statistics(page) == {
            "crown": "1",
            "trees per hectare": "6.2",
            "crown cover": "5.0%",
            "median diameter": "10.0 m",
            "imaged": "0.16 ha",
        }
        assert has_colour(page, -10, 10, BLUE)
        assert has_colour(page, 10, 10, RED)
        assert has_colour(page, 10, -10, (37, 43, 39))
        x, y = to_screen_position(page, -5, 10)
        assert (
            min(np.abs(get_screen_colour(page, x + n, y) - OUTLINE).max() for n in (-1, 0, 1)) < 70
        )
        assert click_and_read_popup(page, 10, 10) is None
        popup = click_and_read_popup(page, -10, 10)
        assert popup == f"Crown 17 Class {HOSTILE} Diameter 10.0 m Area 78.0 m² Score 0.75"
        assert page.locator("img").count() == 0
        assert page.locator("main").inner_text().count(HOSTILE) == 4
        assert page.locator("#stands th").all_inner_texts() == ["name", "Canopy cover"]
        page.get_by_role("cell", name="12.5%").click()
        assert page.evaluate("phytolensMap.getView().getCenter()") == pytest.approx([-17.5, -14.5])


def test_canopy_mask_is_drawn_and_can_be_hidden(browser, tmp_path):
    with CrownReport(tmp_path) as report:
        raster = report.add_raster("a.tif", 400, 400, NORTH_UP, UTM, 0.1)
        pixels = np.full((400, 400, 3), 0, np.uint8)
        report.add_preview(raster, (0, 0, 400, 400), encode_preview(pixels, None, 2))
        report.add_canopy(raster, (0, 0, 400, 200), np.tile(np.arange(40) >= 20, (20, 1)))
        report.finish_raster(raster, 1600.0, 0.0, 400.0)
        report.write(tmp_path / "report.html")
    with open_page(browser, (tmp_path / "report.html").as_uri()) as page:
        assert (read_statistics(page)["canopy cover"], read_statistics(page)["crown cover"]) == (
            "25.0%",
            "0.0%",
        )
        is_black = [has_colour(page, x, y, (0, 0, 0)) for x, y in [(10, 10), (-10, 10), (10, -10)]]
        assert is_black == [False, True, True]
        page.get_by_label("Canopy").uncheck()
        assert has_colour(page, 10, 10, (0, 0, 0))


def test_mixed_rasters_are_each_shown_north_up_and_in_true_shape(browser, tmp_path):
    with CrownReport(tmp_path) as report:
        add_plot(report, "turned.tif", (0, 0.1, 500_000, 0.1, 0, 5_400_000))
        add_plot(report, "degrees.tif", (2e-6, 0, 9, 0, -1e-6, 60), "EPSG:4326", first_id=2)
        add_plot(report, "plain.png", None, None, None, first_id=3)
        report.write(tmp_path / "report.html")
    with open_page(browser, (tmp_path / "report.html").as_uri()) as page:
        assert page.locator("#views option:checked").inner_text() == "All 3 side by side"
        assert (read_statistics(page)["crowns"], read_statistics(page)["trees per hectare"]) == (
            "3",
            "6.2",
        )
        assert "no pixel size" in page.locator(".note").inner_text()
        page.select_option("#views", label="turned.tif")
        assert click_and_read_popup(page, -10, -10).startswith("Crown 1")
        assert has_colour(page, -18, -18, BLUE)
        page.select_option("#views", label="degrees.tif")
        assert has_colour(page, -19, 19, BLUE)
        assert has_colour(page, 19, -19, RED)
        page.get_by_role("cell", name="plain.png").click()
        assert "Box 100 × 100 px" in click_and_read_popup(page, -10, 10)
        assert not page.locator(".ol-scale-line").is_visible()


def test_adjoining_tiles_make_one_map_with_stands_from_another_crs(browser, tmp_path, monkeypatch):
    monkeypatch.setattr(crown_report, "MAX_OUTLINES", 1)
    to_degrees = Transformer.from_crs(UTM, "EPSG:4326", always_xy=True).transform
    stand = shapely.box(500_050, 5_399_965, 500_070, 5_399_975)
    with CrownReport(tmp_path) as report:
        add_plot(report)
        add_plot(report, "b.tif", (0.1, 0, 500_040, 0, -0.1, 5_400_000), first_id=2)
        stands = [({"name": "east"}, shapely.transform(stand, to_degrees, interleaved=False))]
        report.write(tmp_path / "report.html", stands, "EPSG:4326")
    with open_page(browser, (tmp_path / "report.html").as_uri()) as page:
        assert "ellipse" in page.locator(".note").inner_text()
        assert click_and_read_popup(page, 30, 10).startswith("Crown 2")
        page.locator("#stands td").click()
        assert page.evaluate("phytolensMap.getView().getCenter()") == pytest.approx([40, -10])


def write_forest(folder, blocks):
    with CrownReport(folder) as report:
        raster = report.add_raster("a.tif", 1000 * blocks, 1000, NORTH_UP, UTM, 0.1)
        corners = np.mgrid[0:1000:20, 0:1000:20].reshape(2, -1).T
        for block in range(blocks):
            boxes = np.hstack([corners, corners + 18]) + (1000 * block, 0) * 2
            add_crowns(report, raster, boxes, 1 + 2500 * block)
        report.finish_raster(raster, 1e4 * blocks, 0)
        report.write(folder / "report.html")


def test_any_of_100_000_crowns_can_be_clicked(browser, tmp_path):
    write_forest(tmp_path, 40)
    with open_page(browser, (tmp_path / "report.html").as_uri()) as page:
        assert read_statistics(page)["crowns"] == "100,000"
        page.select_option("#colouring", "score")
        wait_for_map(page)
        page.evaluate("phytolensMap.getView().fit([1980, -60, 2010, -40])")
        assert click_and_read_popup(page, 1998.9, -48.9).startswith("Crown 100000")


def test_memory_does_not_grow_with_the_crowns(tmp_path):
    def peak(blocks):
        tracemalloc.start()
        write_forest(tmp_path, blocks)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(20) < 1.2 * peak(2)


def test_report_is_written_without_crowns(browser, tmp_path):
    with CrownReport(tmp_path) as report:
        report.finish_raster(report.add_raster("a.tif", 9, 9, NORTH_UP, UTM, 0.1), 1.0, 0.0)
        report.write(tmp_path / "report.html")
    with open_page(browser, (tmp_path / "report.html").as_uri()) as page:
        assert list(read_statistics(page).values())[:4] == ["0", "0.0", "0.0%", "–"]


@pytest.mark.parametrize("pixels", [1, 25e6, 64e6, 4e8, 4.1e8, 1.6e9, 2e11])
def test_preview_size_is_bounded(pixels):
    assert min(pixels, 6e6) <= pixels / compute_preview_reduction(pixels) ** 2 <= 1e8


def test_points_are_placed_coloured_and_named(browser, tmp_path):
    points = [
        MapPoint(179.999, 0, "west.jpg", 0.1),
        MapPoint(-179.999, 0, HOSTILE, 0.6),
        MapPoint(np.nan, np.nan, "nowhere.jpg", 0.5),
    ]
    frame = b"".join(render_page("base.html")).decode()
    chart = render_point_map(points, "Green view", percent=True)
    (tmp_path / "page.html").write_text(
        re.sub("<main>", lambda _: f"<main>{chart}", frame), "utf-8"
    )
    with open_page(browser, (tmp_path / "page.html").as_uri()) as page:
        assert has_colour(page, 0, 0, (140, 81, 10))
        assert click_and_read_popup(page, 222.6, 0).startswith(f"{HOSTILE} Green view 60.0%")
    assert render_point_map(points[2:], "Green view") == ""
