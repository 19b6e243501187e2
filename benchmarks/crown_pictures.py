"""Pictures of the demo's report and review, for the docs: python -m benchmarks.crown_pictures"""

import tempfile
from pathlib import Path

from cyclopts import run

import phytolens
from benchmarks.review_client import start_review_process
from phytolens.jobs.demo.scene import GSD, draw_scene
from tests.support.browser import launch_browser, open_page, to_screen_position, wait_for_map

JPEG = {"type": "jpeg", "quality": 72}


def main(*, output: Path = Path("docs/images"), model: str = "crowns") -> None:
    scene = draw_scene()
    middle = (scene.grid.width / 2, scene.grid.height / 2)
    x, y = min(scene.trees.centres - middle, key=lambda step: step @ step) * (GSD, -GSD)
    with tempfile.TemporaryDirectory() as scratch, launch_browser() as browser:
        folder = phytolens.demo(output=scratch, model=model).output
        with open_page(browser, (folder / "report.html").as_uri(), 1100, 900) as page:
            page.mouse.click(*to_screen_position(page, x, y))
            wait_for_map(page)
            page.screenshot(path=output / "report.jpg", **JPEG)
        with (
            start_review_process(folder) as (client, _),
            open_page(browser, client.url, 1100, 740) as page,
        ):
            area = client.get("next")
            crowns = client.get("crowns", raster=0, box=area["box"])["crowns"]
            left, top, right, bottom = min(crowns, key=lambda crown: crown["score"])["box"]
            page.wait_for_selector("body[aria-busy=false]")
            page.mouse.click(*to_screen_position(page, (left + right) / 2, -(top + bottom) / 2))
            wait_for_map(page)
            page.screenshot(path=output / "review.jpg", **JPEG)


if __name__ == "__main__":
    run(main)
