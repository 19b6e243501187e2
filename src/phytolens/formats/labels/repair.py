"""Validation, repair and clipping of labelled geometry."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import ArrayLike
from shapely import Geometry

from phytolens.core.errors import InputError
from phytolens.core.objects import Objects, make_polygonal

type Outline = Geometry | np.ndarray
"""A polygonal geometry, or the (N, 2) points of one ring."""

MAX_COORDINATE = 1e9
OVERHANG_TOLERANCE_PX = 0.5
"""A label may overhang its image by this much without a fault."""


def parse_points(values: ArrayLike) -> np.ndarray:
    """Convert a list of pairs, or a flat list, to (N, 2) points."""
    points = np.asarray(values, dtype=np.float64)
    if points.size % 2 or points.ndim > 2 or (points.ndim == 2 and points.shape[1] != 2):
        raise InputError("its points are not pairs of x and y. Correct them.")
    if points.size and not np.abs(points).max() < MAX_COORDINATE:
        raise InputError(f"a coordinate is NaN or exceeds {MAX_COORDINATE:g}. Correct it.")
    return points.reshape(-1, 2)


def to_polygons(outlines: Sequence[Outline | None]) -> np.ndarray:
    """Convert outlines to an array of geometries. Under 3 points give an empty polygon."""
    shapes = np.full(len(outlines), None)
    rings = {}
    for index, outline in enumerate(outlines):
        if not isinstance(outline, np.ndarray):
            shapes[index] = outline
        elif len(outline) < 3:
            shapes[index] = shapely.Polygon()
        else:
            rings[index] = outline
    if rings:
        ring_indices = np.repeat(np.arange(len(rings)), [len(ring) for ring in rings.values()])
        points = np.concatenate(list(rings.values()))
        shapes[list(rings)] = shapely.polygons(shapely.linearrings(points, indices=ring_indices))
    return shapes


def merge_parts(parts: Iterable[Outline]) -> Outline:
    """Return the union of the parts of one instance."""
    parts = list(parts)
    if len(parts) == 1:
        return parts[0]
    return make_polygonal(shapely.union_all(make_polygonal(to_polygons(parts))))


class RepairResult(NamedTuple):
    objects: Objects
    keep_mask: np.ndarray
    overhangs: np.ndarray
    messages: list[tuple[int, str]]


def repair_objects(
    objects: Objects, image_sizes: np.ndarray, image_indices: np.ndarray
) -> RepairResult:
    """Repair and clip the objects of many images, with a message for each change.

    `image_sizes` and `image_indices` have a row for each object. A NaN box is replaced by the
    bounds of the outline.
    """
    assert objects.outlines is not None
    boxes, outlines = objects.boxes.copy(), objects.outlines.copy()
    swapped = (boxes[:, :2] > boxes[:, 2:]).any(axis=1)
    boxes = np.sort(boxes.reshape(-1, 2, 2), axis=1).reshape(-1, 4)

    raw_areas = shapely.area(outlines)
    outlines = make_polygonal(outlines)
    # Zero-width bridges between the parts of one ring do not change the area and are not reported.
    self_intersecting = np.abs(shapely.area(outlines) - raw_areas) > 1e-6 * raw_areas + 1e-6
    outlines[shapely.is_empty(outlines)] = None

    limits = np.tile(image_sizes, 2)
    bounds = shapely.bounds(outlines)
    outlined = ~shapely.is_missing(outlines)
    follows_outline = np.isnan(boxes[:, 0]) | ((bounds < 0) | (bounds > limits)).any(axis=1)
    boxes[follows_outline] = bounds[follows_outline]
    zero_area = ~(boxes[:, 2:] > boxes[:, :2]).all(axis=1)
    overhang = np.abs(np.clip(boxes, 0, limits) - boxes).max(axis=1, initial=0)

    needs_clipping = outlined & follows_outline & (overhang > 0)
    extents = shapely.box(0, 0, *image_sizes[needs_clipping].T)
    outlines[needs_clipping] = make_polygonal(
        shapely.intersection(outlines[needs_clipping], extents)
    )
    boxes[needs_clipping] = shapely.bounds(outlines[needs_clipping])
    boxes = np.clip(boxes, 0, limits)
    keep_mask = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
    overhangs = overhang > OVERHANG_TOLERANCE_PX

    rows = np.c_[image_indices, objects.classes, objects.scores, boxes, shapely.area(outlines)]
    findings = {
        "its corners were swapped; reordered.": swapped & keep_mask,
        "its outline crosses itself; repaired.": self_intersecting & keep_mask,
        "it has no area; dropped.": zero_area,
        "it lies outside the image; dropped.": ~keep_mask & ~zero_area,
        "it extends outside the image; clipped.": keep_mask & overhangs,
        "it duplicates an earlier object; both are kept.": keep_mask
        & _find_duplicates(np.nan_to_num(rows)),
    }
    messages = [(int(i), text) for text, mask in findings.items() for i in np.flatnonzero(mask)]
    repaired = Objects(boxes, objects.scores, objects.classes, outlines)
    return RepairResult(repaired, keep_mask, overhangs, messages)


def _find_duplicates(rows: np.ndarray) -> np.ndarray:
    order = np.lexsort(rows.T)
    is_duplicate = np.zeros(len(rows), bool)
    is_duplicate[order[1:]] = (rows[order[1:]] == rows[order[:-1]]).all(axis=1)
    return is_duplicate
