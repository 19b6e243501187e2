import re

import numpy as np

from phytolens.reports.pages import encode_jpeg
from phytolens.reports.street_report import StreetReport
from tests.support.browser import launch_browser, open_page
from tests.support.photos import COLOURS, TREE, street, street_classes


def write_report(path, green_views, with_positions=False):
    """Return the indices of the photos whose records were loaded."""
    report, loaded_indices = StreetReport(list(COLOURS), [TREE]), []
    for index, green in enumerate(green_views):
        row = {"image_path": f"<b>{index % 2}/{index}.jpg", "projection": "flat"}
        row |= {"green_view": green, "sky_view": 0.0, "share_sky": 0, "share_building": 0}
        row |= {"share_road": 1 - green, "share_tree": green}
        row |= {"lon": 5 + index / 1000, "lat": 50.0} if with_positions else {}
        report.add_row(index, row)
    record = {"preview": encode_jpeg(street(), 75), "indices": street_classes()}
    report.write(path, lambda index: loaded_indices.append(index) or record, [], [])
    return loaded_indices


def test_thousands_of_photos_give_a_page_of_bounded_size(tmp_path):
    green_views = np.random.default_rng(0).permutation(5000) / 5000
    shown = green_views[write_report(tmp_path / "report.html", green_views)]
    assert len(shown) == 72
    assert (shown[0], shown[-1]) == (green_views.max(), green_views.min())
    assert np.all(np.diff(shown) < 0)
    assert len(re.findall("<tr>", (tmp_path / "report.html").read_text())) < 2100


def test_a_run_without_results_still_has_a_page(tmp_path):
    assert write_report(tmp_path / "report.html", []) == []
    assert "Street greenery" in (tmp_path / "report.html").read_text()


def test_the_page_ranks_maps_and_shows_photos_offline(tmp_path):
    write_report(tmp_path / "report.html", [0.1, 0.5, 0.3], with_positions=True)
    with (
        launch_browser() as browser,
        open_page(browser, (tmp_path / "report.html").as_uri()) as page,
    ):
        ranking = page.locator(".ranking td:nth-child(2)").all_inner_texts()
        assert ranking == ["<b>1/1.jpg", "<b>0/2.jpg", "<b>0/0.jpg"]
        assert "30.0%" in page.locator(".figure", has_text="Mean green view").inner_text()
        assert page.locator("#map").is_visible()
        assert page.locator(".pairs img").count() == 6
        page.locator(".pairs").scroll_into_view_if_needed()
        page.wait_for_function("[...document.images].every(image => image.complete)")
        photo, overlay = (page.locator(".pairs img").nth(i).bounding_box() for i in (0, 1))
        assert photo["y"] == overlay["y"]
        assert photo["width"] == overlay["width"] == 160
