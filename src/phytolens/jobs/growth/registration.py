"""Image registration: how the camera or the tray moved between two frames."""

from typing import NamedTuple

import cv2
import numpy as np

from phytolens.jobs.growth.masking import Thumbnail

IDENTITY = np.eye(3)
_MIN_SCORE_GAIN = 0.25
_SIMILAR_BACKGROUND, _SAME_BACKGROUND = 0.3, 0.6


class Registration(NamedTuple):
    """A candidate transform, with its similarity scores."""

    transform: np.ndarray
    """A 3×3 matrix, from the later frame's coordinates to the earlier one's."""
    background_correlation: float
    plant_iou: float
    containment: float
    """The fraction of the smaller mask that the other covers, corrected for chance."""

    @property
    def score(self) -> float:
        return self.background_correlation + self.plant_iou

    @property
    def zoom(self) -> float:
        return float(np.linalg.det(self.transform) ** -0.5)

    @property
    def has_same_background(self) -> bool:
        return self.background_correlation > _SAME_BACKGROUND

    @property
    def is_same_scene(self) -> bool:
        return self.background_correlation > _SIMILAR_BACKGROUND or self.containment > 0.2


def register_thumbnails(earlier: Thumbnail, later: Thumbnail) -> Registration:
    """Return the identity, unless another transform scores clearly higher.

    Leaves move by themselves and lamps change, so both plants and background are scored.
    """
    texture, plant_weights = _extract_texture(earlier), _weight_near_plants(earlier.plant)

    def score_transform(transform: np.ndarray) -> Registration:
        warped = later if transform is IDENTITY else later.warp(transform)
        weights = plant_weights * ~_dilate(earlier.plant | warped.plant, 7)
        first, second = texture * weights, _extract_texture(warped) * weights
        # The constant keeps the noise of a bare wall from counting as correlation.
        floor = 0.02 * float((weights * weights).sum()) + 1e-6
        energies = [float((part * part).sum()) + floor for part in (first, second)]
        background_correlation = float((first * second).sum()) / np.sqrt(energies[0] * energies[1])
        small, large = sorted((earlier.plant.mean(), warped.plant.mean()))
        intersection = (earlier.plant & warped.plant).mean()
        containment = (intersection / small - large) / (1.001 - large) if small else 1.0
        iou = intersection / max(small + large - intersection, 1e-9)
        return Registration(transform, background_correlation, iou, containment)

    identity = score_transform(IDENTITY)
    if identity.background_correlation > 0.75:
        return identity
    transforms = [
        _register_by_features(earlier, later),
        _register_by_correlation(texture, _extract_texture(later)),
        _register_by_correlation(earlier.plant.astype(np.float32), later.plant.astype(np.float32)),
    ]
    # If the background is inconclusive the masks must agree; growth is not a zoom.
    min_containment = max(identity.containment + 0.15, 0.6)
    plausible = [
        candidate
        for candidate in (score_transform(matrix) for matrix in transforms if matrix is not None)
        if candidate.has_same_background
        or (candidate.containment > min_containment and abs(candidate.zoom - 1) < 0.03)
    ]
    best = max(plausible, key=lambda candidate: candidate.score, default=identity)
    return best if best.score > identity.score + _MIN_SCORE_GAIN else identity


def compute_displacement(transform: np.ndarray, shape: tuple[int, ...]) -> float:
    """Return how far the frame's centre region moves, as a fraction of its longer side."""
    points = np.array([[1, 1, 3, 3], [1, 3, 1, 3]]) * np.array(shape[1::-1])[:, None] / 4
    shifts = transform[:2, :2] @ points + transform[:2, 2:] - points
    return float(np.hypot(*shifts).mean() / max(shape))


def _dilate(mask: np.ndarray, side: int) -> np.ndarray:
    return cv2.dilate(mask.view(np.uint8), np.ones((side, side), np.uint8)).view(bool)


def _weight_near_plants(plant: np.ndarray) -> np.ndarray:
    """Return weights that favour pots over the bench, which stays when a tray is moved."""
    return np.where(_dilate(plant, max(plant.shape) // 6 | 1), np.float32(1), np.float32(0.3))


def _extract_texture(thumbnail: Thumbnail) -> np.ndarray:
    """Return the band-passed background, normalised for brightness and contrast."""
    grey = thumbnail.grey.astype(np.float32)
    detail = cv2.GaussianBlur(grey, (0, 0), 1.2) - cv2.blur(grey, (11, 11))
    detail[_dilate(thumbnail.plant, 11)] = 0
    return detail / (cv2.blur(np.abs(detail), (31, 31)) + 2)


def _register_by_correlation(earlier: np.ndarray, later: np.ndarray) -> np.ndarray | None:
    if not (earlier.any() and later.any()):
        return None
    max_shift = np.array(earlier.shape) // 3
    padded = np.pad(earlier, np.stack([max_shift, max_shift], axis=1))
    peak = cv2.minMaxLoc(cv2.matchTemplate(padded, later, cv2.TM_CCORR))[3]
    return np.array([[1, 0, peak[0] - max_shift[1]], [0, 1, peak[1] - max_shift[0]], [0, 0, 1.0]])


def _register_by_features(earlier: Thumbnail, later: Thumbnail) -> np.ndarray | None:
    """Estimate a similarity transform from ORB features."""
    if min(earlier.grey.shape) < 64:
        return None
    detector = cv2.ORB.create(1000, fastThreshold=8)
    (first_points, first), (second_points, second) = (
        detector.detectAndCompute(thumbnail.grey, (~_dilate(thumbnail.plant, 7)).view(np.uint8))
        for thumbnail in (earlier, later)
    )
    if first is None or second is None:
        return None
    pairs = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True).match(second, first)
    if len(pairs) < 10:
        return None
    sources = np.array([second_points[pair.queryIdx].pt for pair in pairs], np.float32)
    targets = np.array([first_points[pair.trainIdx].pt for pair in pairs], np.float32)
    transform, inliers = cv2.estimateAffinePartial2D(sources, targets, ransacReprojThreshold=2.5)
    if transform is None or inliers.sum() < 10 or not 0.25 < np.linalg.det(transform[:, :2]) < 4:
        return None
    return np.vstack([transform, [0, 0, 1]])
