"""A trunk's diameter, from its two edges."""

import math
from dataclasses import dataclass

import numpy as np

from phytolens.jobs.trees.camera import Camera

BAND_M = 0.2
"""The edges are sampled this far above and below the measurement height."""
MIN_BAND_ROWS = 5
MIN_VALID_FRACTION = 0.4
FORK_WIDTH_RATIO = 0.5
"""A second stem this wide, as a fraction of the first, makes a fork."""
MAX_WIDTH_DEVIATION = 0.15


@dataclass(frozen=True)
class Stem:
    diameter_m: float
    lean: float
    """Radians from vertical, to the right."""
    ends: np.ndarray
    """The (2, 2) pixels of the measured line."""

    @property
    def width_px(self) -> float:
        return math.dist(*self.ends)


def measure_stem(trunk: np.ndarray, camera: Camera, row: float, distance_m: float) -> Stem | str:
    """Measure the trunk around `row` of its mask, or return the flag that explains the failure."""
    height, width = trunk.shape
    if not 0 <= row < height:
        return "breast_height_out_of_frame"
    # The band is symmetric about its row, so that taper cancels.
    half_band = max(MIN_BAND_ROWS, min(BAND_M * camera.focal / distance_m, row, height - row))
    band = np.arange(max(0, round(row - half_band)), min(height, round(row + half_band)))
    rows, edges, forked = find_widest_runs(trunk, band)
    is_truncated = (edges[:, 0] == 0) | (edges[:, 1] == width)
    min_row_count = max(2, MIN_VALID_FRACTION * len(band))
    if len(rows) < min_row_count:
        return "trunk_hidden"
    if np.count_nonzero(~forked) < min_row_count:
        return "trunk_forked"
    is_valid = ~forked & ~is_truncated
    if np.count_nonzero(is_valid) < min_row_count:
        return "trunk_cut"

    pixels = np.stack(np.broadcast_arrays(edges[is_valid], rows[is_valid, None] + 0.5), -1)
    camera = camera.turn_towards(np.median(pixels.mean(1), 0))
    points = camera.unproject(pixels)
    lean = math.atan(_compute_median_slope(points.mean(1)))
    normal = np.array([math.cos(lean), -math.sin(lean)])
    offsets = points @ normal
    # Each edge is a plane through the lens tangent to the cylinder; take their angle.
    half_angles = np.diff(np.arctan(offsets))[:, 0] / 2
    radius_ratios = np.sin(half_angles) * np.hypot(1, offsets.mean(1))
    radius_ratio = float(
        np.median(radius_ratios)
    )  # The radius, over the distance to the trunk's axis.
    if (
        not 0 < radius_ratio < 0.5
        or np.median(np.abs(radius_ratios - radius_ratio)) > MAX_WIDTH_DEVIATION * radius_ratio
    ):
        return "trunk_unclear"
    middle = np.median(points.mean(1), 0)
    half_line = normal * np.median(np.diff(offsets)) / 2
    ends = np.array([camera.project(*(middle + side * half_line)) for side in (-1, 1)])
    return Stem(2 * distance_m * radius_ratio / (1 - radius_ratio), lean, ends)


def measure_median_width(trunk: np.ndarray) -> float | None:
    """Return the median width in pixels of a trunk's lower half."""
    rows = np.flatnonzero(trunk.any(1))
    if not len(rows):
        return None
    lower = rows[len(rows) // 2 :]
    return float(np.median(np.diff(find_widest_runs(trunk, lower[:: 1 + len(lower) // 30])[1])))


def find_widest_runs(
    trunk: np.ndarray, band: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the rows with trunk, the edges of each one's widest run, and whether it is forked."""
    rows, edges, forked = [], [], []
    for row in band:
        runs = np.flatnonzero(np.diff(trunk[row], prepend=False, append=False)).reshape(-1, 2)
        if len(runs):
            widths = runs[:, 1] - runs[:, 0]
            rows.append(row)
            edges.append(runs[widths.argmax()])
            forked.append(np.count_nonzero(widths >= FORK_WIDTH_RATIO * widths.max()) > 1)
    return np.array(rows), np.reshape(edges, (-1, 2)), np.array(forked, bool)


def _compute_median_slope(points: np.ndarray) -> float:
    """Return the median dx/dy of ordered points, which is robust to side branches."""
    half = len(points) // 2
    steps = points[:half] - points[-half:]
    return float(np.median(steps[:, 0] / steps[:, 1]))
