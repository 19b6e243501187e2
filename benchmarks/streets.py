"""The accuracy of `phytolens streets` at its defaults.

python -m benchmarks.streets DATA ADE20K
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Literal

import cyclopts
import numpy as np
import pandas as pd
from PIL import Image

from recipes.streets_data import (
    CAMVID_CLASS_COUNT,
    CLASSES,
    VEGETATION,
    LabelledPhoto,
    list_photos,
    select_labels,
)

RESAMPLE_COUNT = 2000
COLUMN_CLASSES = {"green_view": VEGETATION, "share_tree": ("tree",), "sky_view": ("sky",)}


def run_streets(photos: list[LabelledPhoto], output: Path, model: str) -> pd.DataFrame:
    """Run the command, and return its table in the order of `photos`."""
    paths = [photo.image_path for photo in photos]
    command = [sys.executable, "-m", "phytolens", "streets", *paths, "-o", output]
    subprocess.run([*command, "--model", model], check=True, capture_output=True)
    return pd.read_csv(output / "streets.csv", index_col=0).loc[[path.name for path in paths]]


def compute_errors(photos: list[LabelledPhoto], table: pd.DataFrame, column: str) -> np.ndarray:
    """Return each photo's error in points, against the share of its labelled pixels."""
    selected = select_labels(COLUMN_CLASSES[column])
    label_maps = (photo.read_labels() for photo in photos)
    expected = [selected[labels[labels > 0]].mean() for labels in label_maps]
    return 100 * (table[column].to_numpy() - expected)


def compute_camvid_ious(photos: list[LabelledPhoto], output: Path) -> np.ndarray:
    """Return the IoU of CamVid's classes. Grass and shrub count as tree, as in its labels."""
    count = CAMVID_CLASS_COUNT
    to_camvid = np.minimum(np.arange(256), count)  # Water, ground and other are always wrong.
    to_camvid[[CLASSES.index(name) for name in VEGETATION]] = CLASSES.index("tree")
    confusion = np.zeros((count + 1, count + 1))
    for photo in photos:
        labels = np.array(Image.open(photo.mask_path))
        predicted = to_camvid[np.array(Image.open(output / "masks" / photo.mask_path.name))]
        np.add.at(confusion, (labels[labels < count], predicted[labels < count]), 1)
    overlap = confusion.diagonal()
    return overlap[:count] / (confusion.sum(0) + confusion.sum(1) - overlap)[:count]


def format_errors(errors: np.ndarray) -> str:
    sizes = np.abs(errors)
    means = np.random.default_rng(0).choice(sizes, (RESAMPLE_COUNT, len(sizes))).mean(axis=1)
    low, high = np.percentile(means, [2.5, 97.5])
    return (
        f"mean error {sizes.mean():.2f} (95%: {low:.1f} to {high:.1f}), "
        f"median {np.median(sizes):.2f}, bias {errors.mean():+.2f}"
    )


def main(
    data_directory: Path,
    ade20k_directory: Path,
    /,
    *,
    model: str = "streets",
    split: Literal["test", "val"] = "test",
    output: Path | None = None,
) -> None:
    """Print the figures of docs/streets.md.

    Parameters
    ----------
    data_directory
        The directory of public data sets.
    ade20k_directory
        The directory that holds `ADEChallengeData2016`.
    split
        Make choices on `val` only.
    output
        A directory in which to keep the command's outputs.
    """
    with tempfile.TemporaryDirectory() as temporary_directory:
        for subset, photos in list_photos(data_directory, ade20k_directory, split).items():
            directory = Path(output or temporary_directory, subset)
            table = run_streets(photos, directory, model)
            print(f"{subset}, {len(photos)} photos")
            if subset == "camvid":
                ious = 100 * compute_camvid_ious(photos, directory)
                by_class = (f"{name} {iou:.1f}" for name, iou in zip(CLASSES, ious, strict=False))
                print(f"  mIoU {np.nanmean(ious):.1f}: {', '.join(by_class)}")
                continue
            for column in COLUMN_CLASSES:
                print(f"  {column}: {format_errors(compute_errors(photos, table, column))}")


if __name__ == "__main__":
    cyclopts.run(main)
