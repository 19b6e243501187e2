"""YOLO's anchors, by k-means on the training boxes."""

import numpy as np

from phytolens.core.boxes import box_iou

MAX_ROUNDS = 300


def cluster_anchors(sizes: np.ndarray, count: int = 9) -> np.ndarray:
    """`count` widths and heights, smallest first, with 1 - IoU as the distance.

    It starts from quantiles of area, so it needs no seed and takes fewer boxes than anchors.
    """
    boxes = np.pad(sizes[np.argsort(sizes.prod(1), kind="stable")], ((0, 0), (2, 0)))
    centres = boxes[((np.arange(count) + 0.5) * len(boxes) / count).astype(int)].astype(float)
    nearest = np.full(len(boxes), -1)
    for _ in range(MAX_ROUNDS):
        before, nearest = nearest, box_iou(boxes, centres).argmax(1)
        if np.array_equal(before, nearest):
            break
        for index in np.unique(nearest):
            centres[index] = boxes[nearest == index].mean(0)
    return centres[np.argsort(centres[:, 2] * centres[:, 3]), 2:]
