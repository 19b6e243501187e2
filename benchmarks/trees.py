"""Accuracy of `phytolens trees` at its defaults: python -m benchmarks.trees DATA"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from cyclopts import run
from PIL import Image
from scipy.optimize import linear_sum_assignment

from phytolens.core.boxes import box_iou
from phytolens.core.class_map import ClassMap
from phytolens.formats.labels import read_labels
from phytolens.formats.tables import Row, read_table
from phytolens.jobs.trees.separation import TRUNK
from phytolens.jobs.trees.sizes import CaptureGeometry, measure_tree
from phytolens.metrics.confusion import ConfusionMatrix
from tests.support.drawn_trees import draw_tree, generate_scenes

SIZES = ("height_m", "crown_width_m", "dbh_cm")


def run_trees(photos: Path, output: Path, *options: str | Path) -> list[Row]:
    command = [sys.executable, "-m", "phytolens", "trees", photos, "-o", output, *options]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return read_table(output / "trees.csv").rows


def score_tape_measurements(data: Path, work_directory: Path, model: str) -> None:
    for view, sizes in (("whole", SIZES[:2]), ("trunks", SIZES[2:])):
        directory = data / "trees/treevision" / view
        options = ("--survey", directory / "field.csv", "--model", model)
        rows = run_trees(directory / "images", work_directory / view, *options)
        subjects = {
            row.get_text("image_path"): row for row in rows if row.get_text("is_subject") == "true"
        }
        for size in sizes:
            errors = []
            for reference in read_table(directory / "field.csv"):
                subject = subjects.get(reference.get_text("image"))
                predicted = subject and subject.parse_number(size)
                errors.append(predicted / reference.parse_number(size) - 1 if predicted else np.nan)
            mean = np.nan_to_num(np.abs(errors), nan=1.0).mean()
            each = " ".join("none" if np.isnan(error) else f"{error:+.0%}" for error in errors)
            print(f"treevision {size}: mean error {mean:.1%}, a missing value as 100% ({each})")


def score_park_recall(data: Path, work_directory: Path, model: str) -> None:
    directory = data / "trees/park-trees/test"
    rows, samples = (
        run_trees(directory, work_directory / "park", "--model", model),
        read_labels(directory).samples,
    )
    true_positives = 0
    for sample in samples:
        sample_rows = [row for row in rows if row.get_text("image_path") == sample.path.name]
        boxes = [
            [row.parse_number(side) for side in ("xmin", "ymin", "xmax", "ymax")]
            for row in sample_rows
        ]
        is_match = box_iou(np.reshape(boxes, (-1, 4)), sample.objects.boxes) >= 0.5
        true_positives += is_match[linear_sum_assignment(is_match, maximize=True)].sum()
    recall = true_positives / sum(len(sample.objects) for sample in samples)
    print(
        f"park-trees/test: recall {recall:.3f}, with {len(rows) / len(samples):.2f} trees a photo"
    )


def score_trunk_iou(data: Path, work_directory: Path, model: str) -> None:
    directory = data / "trees/trunks/test"
    run_trees(directory / "images", work_directory / "close", "--model", model)
    confusions = []
    for sample in read_labels(directory).samples:
        parts = np.array(Image.open(work_directory / "close/parts" / f"{sample.path.stem}.png"))
        predicted = ClassMap((parts == TRUNK).astype(np.uint8))
        confusions.append(ConfusionMatrix.from_class_maps(predicted, sample.read_class_map(), 2))
    total, each = (
        sum(confusions, ConfusionMatrix.empty(2)),
        [one.class_iou[1] for one in confusions],
    )
    print(f"trunks/test: IoU {total.class_iou[1]:.3f} of all pixels, {np.mean(each):.3f} a photo")


def score_drawn_trees(count: int = 30) -> None:
    for domed in (False, True):
        errors = []
        for tree, view in generate_scenes(count, domed):
            masks = draw_tree(tree, view)
            for pitch in (view.pitch_deg, None):
                geometry = CaptureGeometry(
                    view.distance_m, view.focal_px, pitch, view.camera_height_m
                )
                predicted = measure_tree(*masks, geometry)
                errors.append(
                    [getattr(predicted, size) / getattr(tree, size) - 1 for size in SIZES]
                )
        spans = zip(SIZES, np.min(errors, 0), np.max(errors, 0), strict=True)
        text = ", ".join(f"{size} {low:+.2%} to {high:+.2%}" for size, low, high in spans)
        print(f"{count} drawn trees, {'domed' if domed else 'pointed'}: {text}")


def main(data: Path, model: str = "trees", keep: Path | None = None) -> None:
    """Print each figure. `keep` is a directory for the runs, to look at their reports."""
    score_drawn_trees()
    with tempfile.TemporaryDirectory() as scratch:
        for measure in (score_tape_measurements, score_park_recall, score_trunk_iou):
            measure(data, keep or Path(scratch), model)


if __name__ == "__main__":
    run(main)
