"""Pots without a plant, found by template matching against those with one."""

import cv2
import numpy as np

from phytolens.jobs.growth.masking import Thumbnail

_WORKING_PITCH = 48
"""Pots are compared at this size in pixels, at which rims show and crumbs of soil do not."""


def find_bare_pots(thumbnail: Thumbnail, planted: np.ndarray, spacing: float | None) -> np.ndarray:
    """Return the centres of bare pots, given the plants' centres and their median `spacing`."""
    background = _inpaint_plants(thumbnail)
    pitch = _estimate_period(background)
    # Netting repeats too, but more finely than a single plant's pot.
    min_pitch = spacing / 4.5 if spacing else max(background.shape) / 9
    if pitch is None or pitch < min_pitch or (spacing and pitch > 0.8 * spacing):
        pitch = spacing
    if pitch is None or pitch < 12:
        return np.empty((0, 2))
    scale, half = _WORKING_PITCH / pitch, _WORKING_PITCH // 2
    small = cv2.resize(background, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    small = cv2.GaussianBlur(small, (0, 0), 1)
    padded = np.pad(small, half, mode="edge")
    positions = np.clip((planted * scale).astype(int), 0, np.array(small.shape[::-1]) - 1)

    def crop_patch(position: np.ndarray) -> np.ndarray:
        return padded[
            position[1] : position[1] + 2 * half + 1, position[0] : position[0] + 2 * half + 1
        ]

    def match_template(template: np.ndarray) -> np.ndarray:
        return cv2.matchTemplate(padded, template, cv2.TM_CCOEFF_NORMED)

    # Plants stand off centre, so align their pots before taking the median template.
    middle = positions[np.hypot(*(positions - np.array(small.shape[::-1]) / 2).T).argmin()]
    first = match_template(crop_patch(middle))
    aligned = np.array([_find_peak_near(first, position, half // 2) for position in positions])
    aligned += np.median(positions - aligned, axis=0).astype(int)
    aligned = np.clip(aligned, 0, np.array(small.shape[::-1]) - 1)
    template = np.median([crop_patch(position) for position in aligned], axis=0).astype(np.float32)
    scores = match_template(template)
    median_score = np.median([scores[y, x] for x, y in aligned])
    if template.std() < 3 or median_score < 0.55:
        return np.empty((0, 2))
    peaks = scores == cv2.dilate(scores, np.ones((half * 3 // 2 | 1,) * 2, np.uint8))
    contrast = np.sqrt(
        np.maximum(_compute_local_mean(small**2, half) - _compute_local_mean(small, half) ** 2, 0)
    )
    peaks &= (scores > 0.72 * median_score) & (contrast > 0.4 * template.std())
    centres = list(aligned)
    for y, x in sorted(np.argwhere(peaks), key=lambda peak: -scores[tuple(peak)]):
        is_inside = min(x, y, small.shape[1] - x, small.shape[0] - y) > 0.6 * half
        if is_inside and np.hypot(*(np.array(centres) - (x, y)).T).min() > 1.6 * half:
            centres.append(np.array([x, y]))
    return (np.reshape(centres[len(aligned) :], (-1, 2)) + 0.5) / scale


def _compute_local_mean(image: np.ndarray, half: int) -> np.ndarray:
    return cv2.blur(image, (2 * half + 1, 2 * half + 1))


def _find_peak_near(scores: np.ndarray, position: np.ndarray, radius: int) -> np.ndarray:
    left, top = np.maximum(position - radius, 0)
    window = scores[top : position[1] + radius + 1, left : position[0] + radius + 1]
    return np.array(cv2.minMaxLoc(window)[3]) + np.array([left, top])


def _inpaint_plants(thumbnail: Thumbnail) -> np.ndarray:
    hidden = cv2.dilate(thumbnail.plant.view(np.uint8), np.ones((5, 5), np.uint8))
    return cv2.inpaint(thumbnail.grey, hidden, 3, cv2.INPAINT_TELEA).astype(np.float32)


def _estimate_period(background: np.ndarray) -> float | None:
    """Return the shortest shift with a strong autocorrelation peak."""
    side = max(background.shape)
    detail = cv2.GaussianBlur(background, (0, 0), side / 200) - _compute_local_mean(
        background, side // 24
    )
    radius = np.array(background.shape) * 11 // 20
    padded = np.pad(detail, np.stack([radius, radius], axis=1))
    correlation = cv2.matchTemplate(padded, detail, cv2.TM_CCORR)
    correlation /= correlation.max() + 1e-6
    window = np.ones((side // 25 | 1,) * 2, np.uint8)
    # A pipe or a bench's edge matches itself along a ridge, and pots only at a point.
    heights = correlation - cv2.morphologyEx(correlation, cv2.MORPH_OPEN, window[:1])
    heights = np.minimum(
        heights, correlation - cv2.morphologyEx(correlation, cv2.MORPH_OPEN, window[:, :1])
    )
    peaks = np.argwhere((correlation == cv2.dilate(correlation, window)) & (heights > 0.05))
    distances, strengths = np.hypot(*(peaks - radius).T), correlation[tuple(peaks.T)]
    strengths[distances < side / 30] = 0
    strong = strengths > max(0.25, 0.6 * strengths.max(initial=0))
    return float(distances[strong].min()) if strong.any() else None
