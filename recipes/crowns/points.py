"""Model-labelled boxes for the trees that are labelled as points."""

import json
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from phytolens.core.objects import Objects
from phytolens.inference.execution import ordered_map
from phytolens.inference.model import Model
from recipes.crowns.dataset import POINT_BOXES_NAME, Record, read_image, read_index

MIN_SCORE = 0.12
MAX_OFFSET = 0.35
"""A point lies within this fraction of its crown's width from the centre, plus `TOLERANCE_M`."""
TOLERANCE_M = 1.2
DEFAULT_WIDTH_M = 4.0
"""The width for a point that matches no detection: a missed tree is usually small."""
MAX_WIDTH_PER_SPACING = 2.0
"""A crown is at most this many times as wide as the distance to the nearest other point."""


def label_point_boxes(model: Model, directory: Path, image_step: int) -> None:
    """Write a box for each point in every `image_step`-th training image of California."""
    records = [r for r in read_index(directory) if r.source == "california" and not r.validation]

    def label(record: Record) -> tuple[str, list[list[float]]]:
        pixels = read_image(directory, record)
        detections = model.predict(pixels, gsd=record.gsd, threshold=MIN_SCORE).get_objects()
        points = np.reshape(record.points, (-1, 2))
        boxes = fit_boxes(points * record.gsd, detections.transformed(record.gsd)) / record.gsd
        return record.image, boxes.clip(0, len(pixels)).round(1).tolist()

    point_boxes = dict(ordered_map(label, records[::image_step], model.workers))
    (directory / POINT_BOXES_NAME).write_text(json.dumps(point_boxes))


def fit_boxes(points: np.ndarray, detections: Objects) -> np.ndarray:
    """(N, 4) boxes for (N, 2) points, from the detections that match one to one, in metres."""
    centres, sizes = points.copy(), np.full_like(points, DEFAULT_WIDTH_M)
    offsets = cdist(points, detections.centres) / (
        MAX_OFFSET * detections.sizes.mean(1) + TOLERANCE_M
    )
    gains = np.where(offsets < 1, detections.scores * (1 - offsets**2 / 2), 0)
    rows, columns = linear_sum_assignment(gains, maximize=True)
    rows, columns = (indices[gains[rows, columns] > 0] for indices in (rows, columns))
    centres[rows], sizes[rows] = detections.centres[columns], detections.sizes[columns]
    spacing = KDTree(points).query(points, k=[2])[0]
    sizes = np.minimum(sizes, np.maximum(MAX_WIDTH_PER_SPACING * spacing, DEFAULT_WIDTH_M))
    centres = centres.clip(points - sizes / 4, points + sizes / 4)
    return np.hstack([centres - sizes / 2, centres + sizes / 2])
