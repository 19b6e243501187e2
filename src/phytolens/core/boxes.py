"""Overlaps of boxes given as xmin, ymin, xmax, ymax."""

import numpy as np


def box_areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def paired_intersections(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The intersection area of each pair of boxes; the arrays broadcast."""
    low = np.maximum(first[..., :2], second[..., :2])
    high = np.minimum(first[..., 2:], second[..., 2:])
    return np.clip(high - low, 0, None).prod(axis=-1)


def paired_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    intersections = paired_intersections(first, second)
    return intersections / np.maximum(box_areas(first) + box_areas(second) - intersections, 1e-12)


def box_intersections(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """An (N, M) matrix."""
    return paired_intersections(first[:, None], second[None])


def box_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """An (N, M) matrix."""
    return paired_iou(first[:, None], second[None])
