"""Snap the sides of a trunk mask to the image's edges.

A network's edge may lie a few pixels off the bark, which is a tenth of a narrow trunk. Leaves and
furrows make edges too, but they cancel when averaged along the trunk.
"""

import cv2
import numpy as np

from phytolens.jobs.trees.stem import find_widest_runs

SEARCH_RADIUS = 0.12
"""The maximum displacement of a side, in trunk widths."""
AVERAGING_LENGTH = 1.0
"""The length of trunk that is averaged, in trunk widths."""


def snap_to_edges(trunk: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Refine `trunk`, a boolean mask of `pixels`. Only each row's widest run changes."""
    rows, edges, _ = find_widest_runs(trunk, np.arange(len(trunk)))
    if not len(rows):
        return trunk
    width = float(np.median(np.diff(edges)))
    offsets = np.arange(-round(SEARCH_RADIUS * width), round(SEARCH_RADIUS * width) + 1)
    kernel_size = (1, round(AVERAGING_LENGTH * width) | 1)
    # Column x holds the gradient from pixel x - 1 to pixel x.
    blurred = cv2.GaussianBlur(pixels.astype(np.float32), (0, 0), 1)
    gradients = np.diff(blurred, axis=1, prepend=blurred[:, :1], append=blurred[:, -1:])
    sides = cv2.blur(edges.astype(np.float32), (1, kernel_size[1] // 2 | 1)).round().astype(int)
    snapped_sides = []
    for side in sides.T:
        columns = np.clip(side[:, None] + offsets, 0, trunk.shape[1])
        strength = np.linalg.norm(cv2.blur(gradients[rows[:, None], columns], kernel_size), axis=2)
        # Without a gradient in range, the Gaussian prior keeps the side unchanged.
        best = (
            (strength + 1e-3) * np.exp(-((offsets / (SEARCH_RADIUS * width + 1)) ** 2) / 2)
        ).argmax(1)
        snapped_sides.append(np.take_along_axis(columns, best[:, None], 1)[:, 0])
    is_at_border = (edges == 0) | (edges == trunk.shape[1])
    result = trunk.copy()
    for row, old, new in zip(
        rows, edges, np.where(is_at_border, edges, np.transpose(snapped_sides)), strict=True
    ):
        result[row, slice(*old)] = False
        result[row, slice(*new)] = True
    return result
