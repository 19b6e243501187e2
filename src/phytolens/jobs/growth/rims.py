"""Remove background pixels from the rim of a mask.

A network rounds off stalks and the gaps between small leaves, which makes seedlings too large and
their growth too slow. The colours on the two sides of the rim say where the edge is.
"""

import cv2
import numpy as np

_NEIGHBOURHOOD = (7, 7)
_STRENGTH = 6.0
"""The logits taken from a pixel that has exactly the ground's colour."""


def trim_rims(pixels: np.ndarray, margin: np.ndarray) -> None:
    """Lower `margin`, the plant's logit margin, on rim pixels that look like the ground."""
    plant, square = (margin > 0).view(np.uint8), np.ones((3, 3), np.uint8)
    core = cv2.erode(plant, square)
    rim = np.nonzero(plant > cv2.erode(core, square))
    colours = pixels.astype(np.float32)
    planes = cv2.merge([colours, np.einsum("yxc,yxc->yx", colours, colours)])

    def compute_local_statistics(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sums = cv2.blur(planes * weights[..., None], _NEIGHBOURHOOD)[rim]
        means = sums / (cv2.blur(weights, _NEIGHBOURHOOD)[rim][:, None] + 1e-6)
        return means[:, :3], np.maximum(means[:, 3] - (means[:, :3] ** 2).sum(axis=1), 0)

    # Pixels at the edge count a little, so that a stalk or a narrow gap has a colour too.
    leaf, leaf_variance = compute_local_statistics(
        np.clip(margin, 0, 4) ** 2 * (core + np.float32(0.05))
    )
    outside = 1 - cv2.dilate(plant, square) + np.float32(0.02) * (1 - plant)
    ground, ground_variance = compute_local_statistics(outside)
    contrast = ((leaf - ground) ** 2).sum(axis=1)
    leaf_fraction = ((colours[rim] - ground) * (leaf - ground)).sum(axis=1) / (contrast + 1e-3)
    confidence = contrast / (contrast + 3 * (leaf_variance + ground_variance) + 200)
    margin[rim] -= _STRENGTH * confidence * np.clip(1 - 2 * leaf_fraction, 0, 1)
