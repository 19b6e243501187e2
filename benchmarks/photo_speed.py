"""Speed and memory of the photo jobs: python -m benchmarks.photo_speed DATA [--plantcv ENV]

The inputs are public photos, enlarged to 4,000 by 3,000 pixels, with noise added so that they
take as long to decode as a camera's.
"""

import tempfile
from collections.abc import Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
from cyclopts import run

from benchmarks.timing import Cost, measure, measure_phytolens, time_function

Job = Literal["streets", "growth", "trees"]

SOURCES = {
    "streets": "streets/labelme-facade/images/*.jpg",
    "growth": "plants/series/arabidopsis-tray/*.jpg",
    "trees": "trees/street-trees/*.jpg",
}
SMALL_COUNTS = {"streets": 4, "growth": 2, "trees": 2}
"""The photos of the small input. The large one has ten times as many."""
DISTINCT_COUNT = 5
SIZE = (4000, 3000)


def encode_camera_jpeg(source: Path) -> bytes:
    pixels = cv2.resize(cv2.imread(str(source)), SIZE, interpolation=cv2.INTER_CUBIC)
    noise = np.random.default_rng(0).integers(0, 10, (*SIZE[::-1], 1), np.uint8)
    noisy = cv2.add(pixels, np.repeat(noise, 3, axis=2))
    return cv2.imencode(".jpg", noisy, [cv2.IMWRITE_JPEG_QUALITY, 92])[1].tobytes()


def write_photos(jpegs: Sequence[bytes], count: int, directory: Path) -> Path:
    directory.mkdir(exist_ok=True)
    for index in range(count):
        capture_time = datetime(2024, 1, 1, 12) + timedelta(days=index)
        (directory / f"{capture_time:%Y-%m-%d_%H-%M}.jpg").write_bytes(
            jpegs[index * len(jpegs) // count]
        )
    return directory


def print_row(name: str, count: int, cost: Cost, python: str = "") -> None:
    print(
        f"| {name} | {count} | {cost.seconds:.1f} s | {count / cost.seconds:.2f} "
        f"| {cost.megabytes:.0f} MB | {python} |",
        flush=True,
    )


def time_job(job: Job, model: str, photos: Path, count: int) -> None:
    cost = measure_phytolens(job, photos, "--model", model, "-o", f"{photos}-command")
    seconds = time_function(job, photos, model=model, output=f"{photos}-function")
    print_row(f"`{job}`", count, cost, f"{seconds:.1f} s")


def main(
    data: Path,
    *,
    jobs: tuple[Job, ...] = ("streets", "growth", "trees"),
    plantcv: Path | None = None,
    times: int = 10,
    model: str | None = None,
) -> None:
    """Print a table of times.

    Parameters
    ----------
    data
        The directory of public data sets.
    plantcv
        A virtual environment that has PlantCV, to time beside `growth` on its small input.
    times
        How many times larger the large input is.
    model
        A model in place of the bundled one, for a single job.
    """
    print("| Job | Photos | Command | Photos per second | Peak memory | Python function |")
    print("|---|---|---|---|---|---|")
    for job in jobs:
        jpegs = list(map(encode_camera_jpeg, sorted(data.glob(SOURCES[job]))[:DISTINCT_COUNT]))
        with tempfile.TemporaryDirectory() as name:
            scratch, small, large = Path(name), SMALL_COUNTS[job], SMALL_COUNTS[job] * times
            inputs = {n: write_photos(jpegs, n, scratch / f"photos-{n}") for n in (small, large)}
            for count, photos in inputs.items():
                time_job(job, model or job, photos, count)
            if job == "growth" and plantcv:
                script = [plantcv / "bin/python", Path(__file__).with_name("plantcv_tray.py")]
                print_row("PlantCV", small, measure(*script, inputs[small], scratch / "plantcv"))


if __name__ == "__main__":
    run(main)
