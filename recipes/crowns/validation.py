"""Scores on the held-out images of every set, and the threshold that they give."""

from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from phytolens.core.objects import Objects
from phytolens.inference.model import Model
from phytolens.metrics.neon import MatchCounts, average_over_images, count_matches, pool_counts
from phytolens.metrics.overlaps import compute_box_overlaps
from recipes.crowns.dataset import Record, read_image, read_index, read_lidar_canopy

THRESHOLDS = np.arange(12, 62, 2) / 100
POINT_DISTANCE_M = 6.0
POINT_IMAGE_COUNT = 30
SET_WEIGHTS = {
    "neon-plots": 3.0,
    "neon-crops": 2.0,
    "campo-grande": 2.0,
    "larch": 1.5,
    "naip-boxes": 1.0,
    "argentina": 0.5,
    "california": 1.0,
}


def count_point_matches(
    centres: np.ndarray, points: np.ndarray, max_distance: float
) -> MatchCounts:
    """Match predicted centres to labelled points one to one, within `max_distance`."""
    distances = cdist(centres, np.reshape(points, (-1, 2)))
    rows, columns = linear_sum_assignment(np.where(distances <= max_distance, distances, 1e6))
    return MatchCounts(int((distances[rows, columns] <= max_distance).sum()), *distances.shape)


def validate(model: Model, directory: Path) -> float:
    """Print each set's F1 at the threshold that maximises their weighted mean, and return it."""
    records = [record for record in read_index(directory) if record.validation]
    point_records = [record for record in records if record.source == "california"]
    records = [r for r in records if r.source != "california" and (r.complete or r.heights)]
    records += point_records[:: max(1, len(point_records) // POINT_IMAGE_COUNT)]
    counts, cover_errors = defaultdict(list), []
    for record in records:
        pixels = read_image(directory, record)
        prediction = model.predict(pixels, gsd=record.gsd, threshold=THRESHOLDS[0])
        if record.complete:
            name = record.source if record.source in SET_WEIGHTS else "neon-plots"
            counts[name].append(_count_matches(prediction.get_objects(), record))
        elif prediction.canopy is not None:
            lidar_canopy = read_lidar_canopy(directory, record, pixels.shape)
            cover_errors.append(prediction.canopy.mean() - lidar_canopy.mean())
    curves = {}
    for name, rows in counts.items():
        aggregate = pool_counts if name == "california" else average_over_images
        curves[name] = np.array([aggregate(column).f1 for column in zip(*rows, strict=True)])
    curves["mean"] = np.average(list(curves.values()), 0, [SET_WEIGHTS[name] for name in curves])
    best = np.convolve(np.pad(curves["mean"], 1, "edge"), [1, 2, 1], "valid").argmax()
    print(f"Set, F1 at {THRESHOLDS[best]}, and its own best F1 and threshold")
    for name, curve in curves.items():
        print(f"{name:<14}{curve[best]:.3f}  {curve.max():.3f} at {THRESHOLDS[curve.argmax()]}")
    if cover_errors:
        print(f"Cover error {np.abs(cover_errors).mean():.1%}, bias {np.mean(cover_errors):+.1%}")
    return float(THRESHOLDS[best])


def _count_matches(objects: Objects, record: Record) -> list[MatchCounts]:
    """The counts of one image at each of `THRESHOLDS`."""
    if record.source == "california":
        distance = POINT_DISTANCE_M / record.gsd
        return [
            count_point_matches(
                objects.centres[objects.scores >= threshold], record.points, distance
            )
            for threshold in THRESHOLDS
        ]
    overlaps = compute_box_overlaps(objects, Objects.from_boxes(record.boxes))
    return [count_matches(overlaps.filter_by_score(threshold)) for threshold in THRESHOLDS]
