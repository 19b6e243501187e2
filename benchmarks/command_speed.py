"""Each command on an input and on one ten times as large: python -m benchmarks.command_speed DATA

The photo jobs have benchmarks.photo_speed, and `train` has benchmarks.fine_tuning.
"""

import itertools
import tempfile
from pathlib import Path
from typing import Any

from cyclopts import run

from benchmarks.check_speed import draw_set
from benchmarks.mosaics import write_mosaic
from benchmarks.timing import measure_phytolens, time_function

MOSAIC_SIDES = (4000, 12_650)
SET_SIZES = (200, 2000)


def print_row(name: str, size: str, *arguments: Any, **options: Any) -> None:
    """An `output` gets a new name for each call, so that no work is reused."""

    def get_options(suffix: str) -> dict[str, Any]:
        return options | ({"output": f"{options['output']}{suffix}"} if "output" in options else {})

    flags = [(f"--{k}",) if v is True else (f"--{k}", v) for k, v in get_options("").items()]
    cost = measure_phytolens(name, *arguments, *itertools.chain(*flags))
    seconds = time_function(name, *arguments, **get_options("-function"))
    cells = (f"{cost.seconds:.1f} s", f"{seconds:.1f} s", f"{cost.megabytes:.0f} MB")
    print(f"| `{name}` | {size} | {' | '.join(cells)} |", flush=True)


def main(data: Path) -> None:
    print("| Command | Input | Start to exit | Python function | Peak memory |")
    print("|---|---|---|---|---|")
    cost = measure_phytolens("--help", repeats=3)
    print(f"| `--help` | | {cost.seconds:.2f} s | | {cost.megabytes:.0f} MB |")
    print_row("models", "")
    for side, count in zip(MOSAIC_SIDES, SET_SIZES, strict=True):
        with tempfile.TemporaryDirectory() as name:
            directory = Path(name)
            mosaic = write_mosaic(data, directory / "mosaic.tif", side, "tiles, JPEG")
            pixels, labels, images = (
                f"{side**2 / 1e6:.0f} megapixels",
                directory / "set",
                directory / "images",
            )
            draw_set(labels, "coco polygons", count)
            files = f"{count:,} images"
            if side == MOSAIC_SIDES[0]:
                print_row("demo", "", output=directory / "demo")
            print_row("crowns", pixels, mosaic, output=directory / "crowns")
            print_row("review", f"{pixels}, `--export`", directory / "crowns", export=True)
            print_row("check", files, labels, output=directory / "check")
            print_row("convert", files, labels, "yolo", output=directory / "yolo")
            print_row("predict", files, "crowns", images, output=directory / "predicted")
            print_row("evaluate", f"{files}, from a file", directory / "yolo", labels)


if __name__ == "__main__":
    run(main)
