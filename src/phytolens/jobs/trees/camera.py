"""A pinhole camera that may tilt but does not roll."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike


@dataclass(frozen=True)
class Camera:
    """Axes are (right, up, forward), where forward is horizontal and points at the tree."""

    focal: float
    centre: tuple[float, float]
    pitch: float = 0.0
    """Radians above the horizon."""
    bearing: float = 0.0
    """Radians from the camera's heading to the tree, to the right."""

    def _compute_rotation(self) -> np.ndarray:
        """Return the rotation from camera coordinates to these axes."""
        sin_pitch, cos_pitch = math.sin(self.pitch), math.cos(self.pitch)
        sin_bearing, cos_bearing = math.sin(self.bearing), math.cos(self.bearing)
        tilt = np.array([[1, 0, 0], [0, cos_pitch, sin_pitch], [0, -sin_pitch, cos_pitch]])
        return (
            np.array([[cos_bearing, 0, -sin_bearing], [0, 1, 0], [sin_bearing, 0, cos_bearing]])
            @ tilt
        )

    def unproject(self, pixels: ArrayLike) -> np.ndarray:
        """Intersect the rays of (..., 2) `pixels` with the vertical plane at 1 m: (right, up)."""
        offsets = (np.asarray(pixels, float) - self.centre) / (self.focal, -self.focal)
        rays = (
            np.concatenate([offsets, np.ones_like(offsets[..., :1])], -1)
            @ self._compute_rotation().T
        )
        return rays[..., :2] / np.maximum(rays[..., 2:], 1e-6)

    def project(self, right: float, up: float) -> np.ndarray:
        """Return the pixel of a point on that plane."""
        ray = np.array([right, up, 1.0]) @ self._compute_rotation()
        return ray[:2] / max(ray[2], 1e-6) * (self.focal, -self.focal) + self.centre

    def turn_towards(self, pixel: ArrayLike) -> Camera:
        """Return a camera whose forward axis has the bearing of `pixel`."""
        return replace(self, bearing=self.bearing + math.atan(self.unproject(pixel)[0]))

    def solve_pitch(self, pixel: ArrayLike, drop: float, distance: float) -> Camera:
        """Return a camera pitched so that `pixel` is `drop` below the lens, at `distance`."""
        right, up = (np.asarray(pixel, float) - self.centre) / (self.focal, -self.focal)
        horizontal_range = distance * math.hypot(1, self.unproject(pixel)[0])
        sine = (
            -drop
            / math.hypot(drop, horizontal_range)
            * math.hypot(right, up, 1)
            / math.hypot(up, 1)
        )
        return replace(self, pitch=math.asin(max(sine, -1.0)) - math.atan(up))

    def crop(self, corner: ArrayLike, scale: float) -> Camera:
        """Return the camera of a crop that starts at `corner` and is enlarged by `scale`."""
        x, y = (np.asarray(self.centre) - np.asarray(corner)) * scale
        return replace(self, focal=self.focal * scale, centre=(x, y))
