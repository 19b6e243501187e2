"""Helpers for testing pages in Chromium."""

import shutil
from contextlib import contextmanager

import cv2
import numpy as np
import pytest


@contextmanager
def launch_browser():
    chromium = shutil.which("chromium")
    if chromium is None:
        pytest.skip("needs chromium")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        yield browser
        browser.close()


@contextmanager
def open_page(browser, url, width=1280, height=900):
    """Open a page that must log no error and request nothing outside its own URL."""
    page = browser.new_page(viewport={"width": width, "height": height})
    errors = []
    allowed_prefixes = (url, "data:", "blob:")
    page.on("pageerror", lambda error: errors.append(error.stack))
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on(
        "request",
        lambda request: request.url.startswith(allowed_prefixes) or errors.append(request.url),
    )
    page.goto(url)
    try:
        yield page
    finally:
        page.close()
        assert errors == []


def wait_for_map(page):
    page.evaluate(
        "new Promise(done => { phytolensMap.once('rendercomplete', () => done());"
        " phytolensMap.render(); })"
    )


def to_screen_position(page, x, y):
    """Convert map coordinates to window coordinates."""
    wait_for_map(page)
    column, row = page.evaluate("point => phytolensMap.getPixelFromCoordinate(point)", [x, y])
    corner = page.locator("#map").bounding_box()
    return corner["x"] + column, corner["y"] + row


def get_screen_colour(page, x, y):
    """Return the RGB colour at a window position."""
    png = page.screenshot(clip={"x": x, "y": y, "width": 1, "height": 1})
    return cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_COLOR)[0, 0, ::-1].astype(int)
