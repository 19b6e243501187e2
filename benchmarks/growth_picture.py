"""A picture of the report on a drawn series, for the docs: python -m benchmarks.growth_picture"""

import tempfile
from pathlib import Path

from cyclopts import run

import phytolens
from benchmarks.growth import drawn_series
from tests.support.browser import launch_browser, open_page

LAYOUT = "plant_id,water\n1,dry\n2,wet\n3,dry\n4,wet\n5,dry\n6,wet\n"


def main(*, output: Path = Path("docs/images/growth.jpg"), model: str = "growth") -> None:
    with tempfile.TemporaryDirectory() as scratch, launch_browser() as browser:
        layout, results = Path(scratch, "layout.csv"), Path(scratch, "results")
        layout.write_text(LAYOUT)
        photos = drawn_series(Path(scratch, "tray"))
        phytolens.growth(photos, output=results, layout=layout, mm_per_px=0.3, model=model)
        with open_page(browser, (results / "report.html").as_uri(), 1100, 900) as page:
            page.locator(".series").screenshot(path=output, type="jpeg", quality=72)


if __name__ == "__main__":
    run(main)
