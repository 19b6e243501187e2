"""Merge the detections of overlapping tiles, so that each object remains once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import shapely

from phytolens.core.boxes import paired_iou
from phytolens.core.objects import Objects, make_polygonal
from phytolens.core.spec import ModelSpec
from phytolens.inference.suppression import apply_nms, find_overlapping_pairs
from phytolens.inference.tiling import Block

CENTRE_TOLERANCE = 0.2
"""How far two tiles may disagree on an object's centre, as a fraction of its size."""
EDGE_PIXELS = 2.0
SAME_OBJECT_IOU = 0.5
_NEARLY_COMPLETE_IOU = 0.85


@dataclass(frozen=True, eq=False)
class TileDetections:
    objects: Objects
    block: Block


def select_near_core(objects: Objects, block: Block) -> Objects:
    """The objects whose centres lie in the block's core, within `CENTRE_TOLERANCE`."""
    return objects[
        contains_points(np.array(block.core), objects.centres, CENTRE_TOLERANCE * objects.sizes)
    ]


def contains_points(
    boxes: np.ndarray, points: np.ndarray, margin: np.ndarray | float = 0.0
) -> np.ndarray:
    """Whether each box, grown by `margin`, contains its point; the arrays broadcast."""
    return ((points >= boxes[..., :2] - margin) & (points < boxes[..., 2:] + margin)).all(axis=-1)


def merge_tile_detections(
    tiles: Sequence[TileDetections], spec: ModelSpec
) -> tuple[Objects, np.ndarray]:
    """Return each object once, and its index in the concatenation of all tiles' objects.

    Neighbouring blocks agree on the objects between them if they pass tiles in the same order.
    Detections below the model's threshold never change those above it.
    """
    objects = Objects.concatenate([tile.objects for tile in tiles])
    if len(tiles) <= 1:
        return objects, np.arange(len(objects))
    tile_indices = np.repeat(np.arange(len(tiles)), [len(tile.objects) for tile in tiles])
    cores = np.array([tile.block.core for tile in tiles])[tile_indices]
    windows = np.array([tile.block.window for tile in tiles])[tile_indices]
    is_weak = objects.scores < spec.threshold
    # The tile whose core contains an object's centre had the most context, so it ranks first.
    order = np.lexsort((-objects.scores, ~contains_points(cores, objects.centres), is_weak))
    objects = _join_fragments(objects, tile_indices, cores, windows, is_weak)
    indices = np.sort(apply_nms(objects.boxes, -np.argsort(order), spec.nms_iou))
    return objects[indices], indices


def _join_fragments(
    objects: Objects,
    tile_indices: np.ndarray,
    cores: np.ndarray,
    windows: np.ndarray,
    is_weak: np.ndarray,
) -> Objects:
    """Give every fragment of an object that no tile contains the union of all its fragments."""
    boxes = objects.boxes
    has_margin = np.abs(windows - cores) > 1
    is_truncated = (has_margin & (np.abs(boxes - windows) <= EDGE_PIXELS)).any(axis=1)
    if not is_truncated.any():
        return objects
    first, second = find_overlapping_pairs(boxes)
    selected = (tile_indices[first] != tile_indices[second]) & (is_weak[first] == is_weak[second])
    selected &= is_truncated[first] | is_truncated[second]
    first, second = first[selected], second[selected]
    low = np.tile(np.maximum(windows[first, :2], windows[second, :2]), 2)
    high = np.tile(np.minimum(windows[first, 2:], windows[second, 2:]), 2)
    ious = paired_iou(boxes[first].clip(low, high), boxes[second].clip(low, high))
    is_same = ious > SAME_OBJECT_IOU

    groups: dict[int, frozenset[int]] = {}
    for pair in zip(first[is_same].tolist(), second[is_same].tolist(), strict=True):
        group = frozenset(pair).union(*(groups.get(member, ()) for member in pair))
        groups.update(dict.fromkeys(group, group))
    boxes = boxes.copy()
    outlines = None if objects.outlines is None else objects.outlines.copy()
    for members in map(sorted, set(groups.values())):
        fragments = objects.boxes[members]
        union = np.concatenate([fragments[:, :2].min(axis=0), fragments[:, 2:].max(axis=0)])
        ious = np.where(is_truncated[members], 0, paired_iou(fragments, union))
        best = ious.argmax() if ious.max() > _NEARLY_COMPLETE_IOU else None
        boxes[members] = union if best is None else fragments[best]
        if outlines is not None:
            shapes = outlines[members]
            outlines[members] = _unite_outlines(shapes) if best is None else shapes[best]
    return replace(objects, boxes=boxes, outlines=outlines)


def _unite_outlines(shapes: np.ndarray) -> shapely.Geometry | None:
    return None if shapely.is_missing(shapes).any() else shapely.union_all(make_polygonal(shapes))
