import numpy as np
import pytest

from tests.support.browser import get_screen_colour, launch_browser, open_page, to_screen_position
from tests.support.disc_sets import COLOURS
from tests.support.reviews import (
    CONFIDENT,
    UNCERTAIN,
    draw_forest,
    get_boxes,
    make_inventory,
    make_patch_model,
    open_review,
    read_rows,
)


@pytest.fixture(scope="module")
def browser():
    with launch_browser() as browser:
        yield browser


def wait_until_idle(page):
    page.wait_for_selector("body[aria-busy=false]")


def get_position(page, x, y):
    wait_until_idle(page)
    return to_screen_position(page, x, -y)


def drag(page, start, end):
    start, end = get_position(page, *start), get_position(page, *end)
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=3)
    page.mouse.up()
    wait_until_idle(page)


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
    wait_until_idle(page)


def test_mouse_and_keyboard_edits(browser, tmp_path):
    directory = make_inventory(tmp_path, make_patch_model(classes=("Tree", "<b>Oak")))
    with open_review(directory) as client, open_page(browser, client.url, 1000, 700) as page:

        def expect(*boxes):
            assert np.allclose(get_boxes(client), sorted([*CONFIDENT, *boxes]), atol=1.5)

        assert np.abs(get_screen_colour(page, *get_position(page, 490, 90)) - COLOURS[0]).max() < 10
        assert page.is_hidden("#canopy")
        page.mouse.click(*get_position(page, 500, 100))
        press(page, "Delete")
        expect(*UNCERTAIN[1:])

        page.mouse.click(*get_position(page, 620, 220))
        drag(page, (620, 220), (630, 180))
        drag(page, (650, 200), (670, 230))
        resized = (610, 160, 670, 230)
        expect(resized, UNCERTAIN[2])

        press(page, "a")
        drag(page, (430, 300), (480, 360))
        press(page, "2", "ArrowRight", "ArrowRight", "ArrowLeft", "ArrowLeft", "b", "s")
        assert page.inner_text("#crown-text").startswith("<b>Oak, 5.")
        press(page, "Escape")
        drawn = (430, 300, 480, 360)
        expect(drawn, resized, UNCERTAIN[2])

        page.mouse.dblclick(*get_position(page, 750, 60))
        wait_until_idle(page)
        assert len(get_boxes(client)) == 6
        press(page, "Control+z", "Control+z", "Control+y")
        expect(drawn, resized, UNCERTAIN[2])

        press(page, "c")
        assert page.inner_text("#progress-text") == "1 of 3 checked"
        assert page.evaluate("phytolensMap.getView().getCenter()") == pytest.approx([200, -200])
        page.click("#export")
        wait_until_idle(page)
        assert "corrected" in page.inner_text("#status")
        page.click("#finish")
        page.wait_for_selector("text=Review finished")
    labels = [row["label"] for row in read_rows(directory / "corrected" / "crowns.csv")]
    assert sorted(labels) == ["<b>Oak"] + ["Tree"] * 4


def test_cross_origin_page_cannot_read_or_edit(browser, tmp_path):
    (tmp_path / "other.html").write_text("<p>Another page")
    with open_review(make_inventory(tmp_path)) as client:
        page = browser.new_page()
        page.goto((tmp_path / "other.html").as_uri())
        edit = {"run": client.summary["run"], "raster": 0, "box": CONFIDENT[0]}
        outcomes = page.evaluate(
            """async ([url, edit]) => {
              const post = { method: "POST", body: JSON.stringify(edit) };
              const tries = await Promise.allSettled([
                fetch(url + "summary"),
                fetch(url + "delete", { ...post, mode: "no-cors" }),
                fetch(url + "delete", { ...post, headers: { "Content-Type": "application/json" } }),
              ]);
              return tries.map(({ status }) => status);
            }""",
            [client.url, edit],
        )
        page.close()
        assert outcomes == ["rejected"] * 3
        assert CONFIDENT[0] in get_boxes(client)


def test_page_reports_unsaved_edit(browser, tmp_path):
    page = browser.new_page()
    with open_review(make_inventory(tmp_path)) as client:
        page.goto(client.url)
        page.mouse.click(*get_position(page, 500, 100))
    press(page, "Delete")
    assert "has stopped" in page.inner_text("#problem")
    assert "not saved" in page.inner_text("#status")
    page.close()


def test_canopy_layer_is_toggled(browser, tmp_path):
    def get_tint(x, y):
        return np.abs(
            get_screen_colour(page, *get_position(page, x, y)) - draw_forest()[y, x]
        ).max()

    directory = make_inventory(tmp_path, make_patch_model(has_canopy=True))
    with open_review(directory) as client, open_page(browser, client.url, 1000, 700) as page:
        assert get_tint(620, 220) < 10
        page.click("#canopy")
        assert get_tint(620, 220) > 30
        assert get_tint(560, 220) < 10
        assert "Canopy mask" in page.inner_text("#key")
        press(page, "m")
        assert get_tint(620, 220) < 10
