"""Solid trees of known size, projected through a pinhole camera into exact masks."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import shapely

from phytolens.core.masks import rasterize


@dataclass(frozen=True)
class DrawnTree:
    """A cylinder under a round crown, which tapers to a point above and to the trunk below."""

    height_m: float = 12.0
    crown_width_m: float = 6.0
    dbh_cm: float = 45.0
    lean_deg: float = 0.0
    """Across the line of sight."""
    domed: bool = False
    """An ellipsoid for a crown, whose near side hides its top."""


@dataclass(frozen=True)
class Viewpoint:
    distance_m: float = 14.0
    """Level, to the near bark at breast height."""
    pitch_deg: float = 15.0
    bearing_deg: float = 0.0
    """Of the tree, to the right of the camera's heading."""
    camera_height_m: float = 1.5
    focal_px: float = 3000.0
    size: tuple[int, int] = (3024, 4032)


def draw_tree(tree: DrawnTree, view: Viewpoint) -> tuple[np.ndarray, np.ndarray]:
    """The masks of the crown and of the trunk that it leaves in view."""
    radius, lean = tree.dbh_cm / 200, math.radians(tree.lean_deg)
    angles = np.linspace(0, 2 * np.pi, 360)

    def build_ring(
        height: float, across: float, along: float, over: float | None = None
    ) -> np.ndarray:
        """Points as (across the line of sight, along it, up)."""
        x = ((over or height) - 1.3) * math.tan(lean) + across * np.cos(angles)
        y = view.distance_m + radius + along * np.sin(angles)
        return np.column_stack([x, y, np.full_like(x, height - view.camera_height_m)])

    crown_base_m = max(0.35 * tree.height_m, 2.5)
    fractions = np.linspace(0, 1, 101)
    radii = np.interp(fractions, [0, 0.25, 1], [0, 1, 0])
    if tree.domed:
        radii = np.sqrt(1 - (2 * fractions - 1) ** 2)
    # A dome stays upright over its leaning trunk, so that its width is its widest ring's.
    middle = (crown_base_m + tree.height_m) / 2 if tree.domed else None
    crown_rings = [
        build_ring(
            crown_base_m + fraction * (tree.height_m - crown_base_m),
            ring_radius,
            ring_radius,
            middle,
        )
        for fraction, ring_radius in zip(fractions, radii * tree.crown_width_m / 2, strict=True)
    ]
    ends = (0, crown_base_m + 0.2 * (tree.height_m - crown_base_m))
    trunk_rings = [build_ring(height, radius / math.cos(lean), radius) for height in ends]
    crown, trunk = (
        _project_silhouette(np.vstack(rings), view) for rings in (crown_rings, trunk_rings)
    )
    return crown, trunk & ~crown


def _project_silhouette(points: np.ndarray, view: Viewpoint) -> np.ndarray:
    across, along, up = points.T
    bearing, pitch = math.radians(view.bearing_deg), math.radians(view.pitch_deg)
    right = across * math.cos(bearing) + along * math.sin(bearing)
    ahead = along * math.cos(bearing) - across * math.sin(bearing)
    depth = ahead * math.cos(pitch) + up * math.sin(pitch)
    above = up * math.cos(pitch) - ahead * math.sin(pitch)
    is_visible = depth > 0.05
    pixels = np.column_stack([right, -above])[is_visible] / depth[is_visible, None] * view.focal_px
    hull = shapely.convex_hull(shapely.linestrings(pixels + np.divide(view.size, 2)))
    return rasterize(hull, *view.size)


def generate_scenes(count: int, domed: bool = False) -> Iterator[tuple[DrawnTree, Viewpoint]]:
    """Whole trees of 5 to 25 m, leaning up to 12°, from 1 to 1.4 heights away and off centre."""
    random = np.random.default_rng(0)
    for _ in range(count):
        height = random.uniform(5, 25)
        width, dbh = height * random.uniform(0.3, 0.55), height * random.uniform(4, 6)
        tree = DrawnTree(height, width, dbh, random.uniform(-12, 12), domed)
        distance, lens = height * random.uniform(1, 1.4), random.uniform(1.2, 1.8)
        pitch = math.degrees(math.atan((height - lens) / distance) - math.atan(lens / distance)) / 2
        yield tree, Viewpoint(distance, pitch + random.uniform(-5, 5), random.uniform(-8, 8), lens)
