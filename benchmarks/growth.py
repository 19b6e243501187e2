"""The accuracy of `phytolens growth` at its defaults.

python -m benchmarks.growth DATA VEGANN --cvppp-directory CVPPP
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Literal

import cv2
import cyclopts
import numpy as np
import pandas as pd
from PIL import Image

from recipes.growth_scenes.sources import list_photos, read_labels, read_rgb
from tests.support.drawn_tray import Tray, logistic, write_series

DAYS = (0, 1, 2, 4, 5, 6, 7, 9, 10, 12, 14, 15, 18, 21)
CAPACITIES = np.array([9000, 14000, 6000, 12000, 0, 16000])
RATES = np.array([0.45, 0.6, 0.35, 0.5, 0.5, 0.4])
MIDPOINTS = np.array([8, 7, 9, 10, 8, 8])
RECOLOUR_HUES_DEG = {"yellow": 55, "brown": 28, "purple": 300}


def run_growth(photo_directory: Path, model: str) -> Path:
    output = photo_directory.with_name(f"{photo_directory.name}-output")
    command = [sys.executable, "-m", "phytolens", "growth", photo_directory, "-o", output]
    subprocess.run([*command, "--model", model], check=True, capture_output=True)
    return output


def drawn_series(directory: Path, habit: str = "rosette") -> Path:
    areas = {day: logistic(day, CAPACITIES, RATES, MIDPOINTS) for day in DAYS}
    return write_series(directory, Tray(2, 3, pitch=300, margin=40, habit=habit), areas)


def count_overlaps(
    pairs: list[tuple[Path, Path]], directory: Path, model: str, hue_deg: int | None = None
) -> np.ndarray:
    """Return each photo's intersection, union and labelled area in pixels.

    KOMATSUNA's photos run as series, and every other photo as a series of its own. With
    `hue_deg`, the labelled pixels get that hue first.
    """
    paths = []
    for index, (image_path, mask_path) in enumerate(pairs):
        series = "series" if mask_path.parent.name == "leaves" else f"photo{index}"
        path = directory / series / image_path.name
        path.parent.mkdir(parents=True, exist_ok=True)
        if hue_deg is None:
            shutil.copyfile(image_path, path)
        else:
            pixels, plant = read_rgb(image_path), read_labels(mask_path) > 0
            hsv = cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV)
            hsv[..., 0] = hue_deg // 2
            pixels[plant] = cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)[plant]
            Image.fromarray(pixels).save(path, quality=95, compress_level=1)
        paths.append(path.relative_to(directory).with_suffix(".png"))
    output, counts = run_growth(directory, model), []
    for path, (_, mask_path) in zip(paths, pairs, strict=True):
        predicted = np.array(Image.open(output / "masks" / path)) > 0
        labelled = read_labels(mask_path) > 0
        counts.append([(predicted & labelled).sum(), (predicted | labelled).sum(), labelled.sum()])
    return np.array(counts)


def format_ious(counts: np.ndarray) -> str:
    intersections, unions, _ = counts[counts[:, 1] > 0].T
    return (
        f"{len(counts)} photos: mean IoU {np.mean(intersections / unions):.3f}, "
        f"pooled IoU {intersections.sum() / unions.sum():.3f}"
    )


def format_fit_errors(output: Path) -> str:
    plants, planted = pd.read_csv(output / "plants.csv"), CAPACITIES > 0
    if len(plants) != len(planted):
        return f"{len(plants)} pots were found, of {len(planted)}"
    fits = plants[["logistic_rate_per_day", "logistic_capacity_px"]].to_numpy()[planted]
    rate, capacity = np.abs(fits / np.column_stack([RATES, CAPACITIES])[planted] - 1).max(axis=0)
    return f"worst error of {planted.sum()} plants: rate {rate:.1%}, capacity {capacity:.1%}"


def main(
    data_directory: Path,
    vegann_directory: Path,
    /,
    *,
    cvppp_directory: Path | None = None,
    model: str = "growth",
    split: Literal["test", "val"] = "test",
    output: Path | None = None,
) -> None:
    """Print the figures of docs/growth-model.md.

    Parameters
    ----------
    data_directory
        The directory of public data sets.
    vegann_directory
        The directory that holds VegAnn's `data/origin`.
    cvppp_directory
        The directory that holds CVPPP's `A1`, which is test data.
    split
        Make choices on `val` only.
    output
        A directory in which to keep the command's outputs.
    """
    data_sets = list_photos(data_directory, vegann_directory, split)
    if cvppp_directory and split == "test":
        data_sets["cvppp"] = [
            (path, path.with_name(path.name.replace("_rgb", "_fg")))
            for path in sorted(cvppp_directory.glob("A1/*_rgb.png"))
        ]
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = output or Path(temporary_directory)
        for name, pairs in data_sets.items():
            print(f"{name}, {format_ious(count_overlaps(pairs, root / name, model))}", flush=True)
        for name in sorted({"komatsuna", "cvppp"} & data_sets.keys()):
            pairs = data_sets[name][:: 8 if name == "cvppp" else 1]
            for colour, hue_deg in RECOLOUR_HUES_DEG.items():
                counts = count_overlaps(pairs, root / f"{name}-{colour}", model, hue_deg)
                recall = np.mean(counts[:, 0] / counts[:, 2])
                print(f"{name}, {len(pairs)} photos in {colour}: {recall:.1%} of the plant kept")
        for habit in ("rosette", "disc"):
            fits = run_growth(drawn_series(root / habit, habit), model)
            print(f"drawn {habit}s: {format_fit_errors(fits)}")


if __name__ == "__main__":
    cyclopts.run(main)
