"""The projection of a photo: the region that holds the image, and the weight of each row."""

from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from phytolens.core.class_map import UNKNOWN

Projection = Literal["auto", "flat", "equirectangular"]
FULL_ELEVATION_RANGE = (90.0, -90.0)
_POLE_HARMONIC_COUNT = 5
_MAX_POLE_DETAIL = 9
"""The mean amplitude, in grey levels, that a pole's row may have in its higher harmonics."""


@dataclass(frozen=True)
class Extent:
    """A rectangle in fractions of the photo's sides, so that it holds at any scale."""

    left: float = 0.0
    top: float = 0.0
    right: float = 1.0
    bottom: float = 1.0

    @classmethod
    def from_mask(cls, mask: np.ndarray) -> Extent:
        """Return the bounding box of a boolean mask."""
        left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
        rows, columns = mask.shape
        return cls(left / columns, top / rows, (left + width) / columns, (top + height) / rows)

    def crop(self, array: np.ndarray) -> np.ndarray:
        """Return a view of this region of `array`, of at least one pixel."""

        def to_slice(start: float, end: float, length: int) -> slice:
            first = min(round(start * length), length - 1)
            return slice(first, max(round(end * length), first + 1))

        rows, columns = array.shape[:2]
        return array[
            to_slice(self.top, self.bottom, rows), to_slice(self.left, self.right, columns)
        ]


@dataclass(frozen=True)
class Panorama:
    """The equirectangular region of a photo, and the elevations of its edges in degrees."""

    extent: Extent
    elevations: tuple[float, float] = FULL_ELEVATION_RANGE

    def compute_row_weights(self, row_count: int) -> np.ndarray:
        """Return weights in proportion to the solid angle of a pixel in each row of the photo."""
        edges = np.linspace(0, 1, row_count + 1)
        elevations = np.interp(edges, (self.extent.top, self.extent.bottom), self.elevations)
        return -np.diff(np.sin(np.radians(elevations)))


def is_two_to_one(pixels: np.ndarray) -> bool:
    """Return whether the aspect ratio is that of a full sphere."""
    return abs(pixels.shape[1] / pixels.shape[0] - 2) <= 0.02


def wraps_horizontally(pixels: np.ndarray) -> bool:
    """Return whether the right edge is continuous with the left one."""
    if pixels.shape[1] < 16:
        return False
    left, near_left, near_right, right = (pixels[:, x].astype(float) for x in (1, 5, -6, -2))
    typical_step = (np.abs(left - near_left).mean() + np.abs(right - near_right).mean()) / 2
    return bool(np.abs(left - right).mean() <= 1.5 * typical_step + 3)


def _has_poles(pixels: np.ndarray) -> bool:
    """A sphere's first and last rows each circle one point, so they hold no fine detail."""
    spectrum = np.fft.rfft(pixels[[0, -1]].astype(float), axis=1)
    spectrum[:, :_POLE_HARMONIC_COUNT] = 0
    return bool(np.abs(np.fft.irfft(spectrum, axis=1)).mean(axis=(1, 2)).max() <= _MAX_POLE_DETAIL)


def detect_panorama(
    pixels: np.ndarray,
    valid_mask: np.ndarray,
    tagged_elevations: tuple[float, float] | None,
    projection: Projection,
) -> Panorama | None:
    """Return the panorama in a photo, or None if it is flat. `valid_mask` excludes its borders."""
    if projection == "flat":
        return None
    content_extent = Extent.from_mask(valid_mask)
    content = content_extent.crop(pixels)
    # Bars around a full panorama are not part of it, whereas bars within one hide its poles.
    is_full = is_two_to_one(content)
    extent = content_extent if is_full else Extent()
    if tagged_elevations:
        return Panorama(extent, tagged_elevations)
    if projection == "equirectangular":
        # A 360-degree strip is assumed to be centred on the horizon.
        limit = 90.0 if is_full else min(90.0, 180 * pixels.shape[0] / pixels.shape[1])
        return Panorama(extent, (limit, -limit))
    # The edges of a fisheye view are continuous too, but only because both are blank.
    has_edges = extent.crop(valid_mask)[:, [0, -1]].mean(axis=0).min() > 0.3
    is_spherical = (is_full or is_two_to_one(pixels)) and has_edges and wraps_horizontally(content)
    return Panorama(extent) if is_spherical and _has_poles(extent.crop(pixels)) else None


def compute_class_fractions(
    indices: np.ndarray, class_count: int, panorama: Panorama | None
) -> np.ndarray:
    """Return each class's fraction of the classified pixels, or of their solid angle."""
    rows, columns = indices.shape
    weights = None if panorama is None else np.repeat(panorama.compute_row_weights(rows), columns)
    totals = np.bincount(indices.ravel(), weights, minlength=UNKNOWN)[:class_count]
    return totals / totals.sum()
