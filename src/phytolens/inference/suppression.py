"""Non-maximum suppression."""

import numpy as np
import shapely

from phytolens.core.boxes import paired_intersections, paired_iou

DENSE_LIMIT = 256  # Up to this many boxes, comparing all pairs is faster than a spatial index.


def find_overlapping_pairs(boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sorted indices (first, second) of the boxes that share area, with first < second."""
    if len(boxes) <= DENSE_LIMIT:
        left, top, right, bottom = boxes.T
        starts_before = (left[:, None] < right) & (top[:, None] < bottom)
        first, second = np.nonzero(starts_before & starts_before.T)
    else:
        # A box's diagonal has its bounds, and is cheaper to build than its polygon.
        diagonals = shapely.linestrings(boxes.reshape(-1, 2, 2))
        first, second = shapely.STRtree(diagonals).query(diagonals)
    is_ordered = first < second
    first, second = first[is_ordered], second[is_ordered]
    indices = np.flatnonzero(paired_intersections(boxes[first], boxes[second]) > 0)
    indices = indices[np.lexsort((second[indices], first[indices]))]
    return first[indices], second[indices]


def apply_nms(boxes: np.ndarray, scores: np.ndarray, iou: float) -> np.ndarray:
    """Indices left by greedy, class-agnostic NMS, best first. Position breaks ties, not order."""
    order = np.lexsort((*boxes.T, -scores))
    ranked = boxes[order]
    better, worse = find_overlapping_pairs(ranked)
    conflicts = paired_iou(ranked[better], ranked[worse]) > iou
    keep = [True] * len(order)
    for winner, loser in zip(better[conflicts].tolist(), worse[conflicts].tolist(), strict=True):
        if keep[winner]:
            keep[loser] = False
    return order[np.array(keep, bool)]
