"""The prepared dataset, and the weighted training examples that come from it."""

import json
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import shapely

from phytolens.core.class_map import UNKNOWN, ClassMap
from phytolens.core.objects import Objects, ellipse_rings, unit_circle
from phytolens.core.sample import Example

INDEX_NAME = "index.json"
OUTLINES_NAME = "outlines.json"
POINT_BOXES_NAME = "point-boxes.json"
MODEL_GSD = 0.15
MIN_CANOPY_HEIGHT_M = 2.0
MIN_CANOPY_CROWN_M = 2.0
"""A narrower crown may be a shrub, so its pixels are unlabelled in the canopy mask."""
MAX_OPEN_STAND_COVER = 0.55
"""Above this cover of boxes, the ground between them is often canopy too."""


class Sampling(NamedTuple):
    weight: float
    """The set's relative number of draws."""
    canopy_margin_m: float | None
    """Pixels this far from every crown are not canopy. None: the boxes label no such pixel."""
    enlarged_fraction: float = 0.0
    """The fraction of draws at twice the scale, which stand in for large crowns."""
    reduced_fraction: float = 0.0
    """The fraction of draws at 0.6 times the scale."""


SAMPLING = {
    "neon-benchmark": Sampling(3.0, None, 0.12, 0.05),
    "neon-tiles": Sampling(1.2, 1.0, 0.15, 0.05),
    "neon-crops": Sampling(5.5, 1.0, 0.25, 0.05),
    "neon-other-plots": Sampling(1.0, 1.0, 0.25, 0.05),
    "neon-sites": Sampling(1.6, None, 0.25, 0.05),
    "neon-lidar": Sampling(2.6, None, 0.15, 0.05),
    "idtrees": Sampling(0.7, None, 0.4),
    "larch": Sampling(3.5, 0.8, 0.25, 0.05),
    "naip-boxes": Sampling(1.2, 1.0, 0.0, 0.25),
    "argentina": Sampling(0.5, 0.5, 0.0, 0.4),
    "campo-grande": Sampling(3.0, 0.0, 0.2, 0.1),
    "california": Sampling(2.4, 1.2, 0.0, 0.2),
}


@dataclass
class Record:
    """One image and its labels, in its own pixels."""

    source: str
    image: str
    gsd: float
    validation: bool
    complete: bool = True
    """Every crown is labelled, so the rest is background."""
    boxes: list[list[float]] = field(default_factory=list)
    points: list[list[float]] = field(default_factory=list)
    heights: str = ""
    group: str = ""


def read_index(directory: Path) -> list[Record]:
    return [Record(**row) for row in json.loads((directory / INDEX_NAME).read_text())]


def read_image(directory: Path, record: Record, gsd: float | None = None) -> np.ndarray:
    """The record's RGB pixels, resampled to `gsd` if it is given."""
    pixels = cv2.imread(str(directory / record.image), cv2.IMREAD_COLOR_RGB)
    if gsd is None:
        return pixels
    scale = record.gsd / gsd
    method = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    return cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=method)


def read_lidar_canopy(directory: Path, record: Record, shape: tuple[int, ...]) -> np.ndarray:
    """The boolean mask of heights over 2 m, resampled to `shape`."""
    half_metres = cv2.imread(str(directory / record.heights), cv2.IMREAD_GRAYSCALE)
    canopy = (half_metres > 2 * MIN_CANOPY_HEIGHT_M).astype(np.float32)
    return cv2.resize(canopy, (shape[1], shape[0])) > 0.5


def load_examples(directory: Path, set_weights: Mapping[str, float]) -> list[Example]:
    """Load the training examples, with the model-labelled outlines and boxes made so far.

    `set_weights` replaces the weights of some sets in `SAMPLING`.
    """
    outlines, point_boxes = (
        json.loads(path.read_text()) if path.exists() else {}
        for path in (directory / OUTLINES_NAME, directory / POINT_BOXES_NAME)
    )
    records = [
        replace(record, boxes=point_boxes.get(record.image, record.boxes))
        for record in read_index(directory)
        if not record.validation and (record.source != "california" or record.image in point_boxes)
    ]
    # Large groups and empty images would otherwise take most of a set's draws.
    group_sizes = Counter((record.source, record.group) for record in records)
    weights = [
        (3 + min(len(record.boxes), 30)) ** 0.5 / group_sizes[record.source, record.group] ** 0.4
        for record in records
    ]
    totals: Counter[str] = Counter()
    for record, weight in zip(records, weights, strict=True):
        totals[record.source] += weight

    def load(record: Record, weight: float) -> list[Example]:
        example = _build_example(directory, record, outlines.get(record.image))
        sampling = SAMPLING[record.source]
        fractions = {2.0: sampling.enlarged_fraction, 0.6: sampling.reduced_fraction}
        fractions[1.0] = 1 - sum(fractions.values())
        weight *= set_weights.get(record.source, sampling.weight) / totals[record.source]
        return [
            replace(example, scale=example.scale * factor, weight=weight * fraction)
            for factor, fraction in fractions.items()
            if fraction
        ]

    with ThreadPoolExecutor(4) as pool:
        return [example for variants in pool.map(load, records, weights) for example in variants]


def _build_example(directory: Path, record: Record, rays: list[list[int] | None] | None) -> Example:
    pixels = read_image(directory, record)
    objects = Objects.from_boxes(record.boxes)
    rings = list(ellipse_rings(objects.boxes))
    outlines = np.full(len(objects), None)
    for index, percentages in enumerate(rays or []):
        if percentages:
            low, high = objects.boxes[index].reshape(2, 2)
            offsets = unit_circle(len(percentages)) * np.array(percentages)[:, None] / 100
            rings[index] = (low + high) / 2 + offsets * (high - low) / 2
            outlines[index] = shapely.polygons(rings[index])
    objects = replace(objects, outlines=outlines)
    if record.heights:
        canopy = read_lidar_canopy(directory, record, pixels.shape).astype(np.uint8)
    else:
        canopy = _label_canopy(record, objects, rings, pixels.shape[:2])
    return Example(
        pixels,
        objects[objects.sizes.min(1) * record.gsd >= 0.5],
        ClassMap(canopy),
        None if record.complete else np.zeros(pixels.shape[:2], bool),
        record.image,
        scale=record.gsd / MODEL_GSD,
    )


def _label_canopy(
    record: Record, objects: Objects, rings: list[np.ndarray], shape: tuple[int, ...]
) -> np.ndarray:
    """1 inside crowns, 0 away from them in open stands, and `UNKNOWN` elsewhere."""
    inner, outer = np.zeros((2, *shape), np.uint8)
    for ring, centre, size, outline in zip(
        rings, objects.centres, objects.sizes, objects.outlines, strict=True
    ):
        # An ellipse is a guess at the outline, so its rim is unlabelled.
        factors = (0.75, 1.15) if outline is None else (1.0, 1.0)
        for mask, factor in zip((inner, outer), factors, strict=True):
            if mask is outer or size.mean() * record.gsd >= MIN_CANOPY_CROWN_M:
                points = (centre + (ring - centre) * factor - 0.5).round().astype(np.int32)
                cv2.fillPoly(mask, [points], 1)
    labels = np.full(shape, UNKNOWN, np.uint8)
    margin_m = SAMPLING[record.source].canopy_margin_m
    box_cover = objects.sizes.prod(1).sum() / labels.size
    if record.complete and margin_m is not None and box_cover < MAX_OPEN_STAND_COVER:
        labels[cv2.distanceTransform(1 - outer, cv2.DIST_L2, 3) * record.gsd > margin_m] = 0
    labels[inner == 1] = 1
    return labels
