"""A tree's height, crown width and trunk diameter, from its masks and its distance."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import cv2
import numpy as np
import shapely

from phytolens.jobs.trees.camera import Camera
from phytolens.jobs.trees.stem import BAND_M, Stem, measure_stem

BREAST_HEIGHT_M = 1.3
CAMERA_HEIGHT_M = 1.5
SLIGHT_TILT_DEG = 10
STEEPEST_SIGHT_DEG = 80
TOP_DEPTH = 0.05
"""A top's curvature is sampled this far below it, as a fraction of the tree's width."""
MIN_TRUNK_PX = 10
"""The minimum trunk width, in model input pixels, for a diameter."""
REFINE_BELOW_PX = 64
"""A trunk narrower than this is segmented again, in a crop of the photo."""
CROP_TRUNK_WIDTHS = 4
UNDERGROWTH_FRACTION = 0.25
"""Of a close view's height, at the bottom, where grass or a hedge may hide the trunk."""

TrunkRefiner = Callable[[np.ndarray, int], tuple[np.ndarray, float]]
"""From a square's corner and side to a finer trunk mask of it, and that mask's `detail_px`."""


@dataclass(frozen=True)
class CaptureGeometry:
    """The camera's distance, focal length and pose for one photo."""

    distance_m: float
    focal_px: float
    """In the masks' pixels."""
    pitch_deg: float | None = None
    camera_height_m: float = CAMERA_HEIGHT_M


@dataclass
class TreeSizes:
    """A tree's measurements. `flags` explain those that are None."""

    height_m: float | None = None
    crown_width_m: float | None = None
    dbh_cm: float | None = None
    dbh_method: str | None = None
    lean_deg: float | None = None
    pitch_deg: float | None = None
    pitch_source: str | None = None
    flags: list[str] = field(default_factory=list)
    lines: dict[str, np.ndarray] = field(default_factory=dict)
    """For each size, by its name, the (2, 2) pixels between which it was measured."""


def measure_tree(
    crown: np.ndarray,
    trunk: np.ndarray,
    geometry: CaptureGeometry,
    detail_px: float = 1.0,
    refine_trunk: TrunkRefiner | None = None,
) -> TreeSizes:
    """Measure boolean masks of the whole frame, whose effective resolution is `detail_px`."""
    view = _TreeView(crown, trunk, detail_px)
    sizes = TreeSizes()
    camera, sizes.pitch_source = _estimate_camera(view, geometry, view.base)
    if _is_close_view_behind_undergrowth(view, camera, geometry.distance_m):
        view.base_cut = True
        camera, sizes.pitch_source = _estimate_camera(view, geometry, view.base)
    stem = _measure_breast_height(view, camera, geometry.distance_m)
    if isinstance(stem, Stem):
        # The distance was taken to the trunk, which may lean away from its base.
        camera, _ = _estimate_camera(view, geometry, stem.ends.mean(0))
        stem = _refine_stem(stem, view, camera, geometry.distance_m, refine_trunk)
    if np.abs(camera.unproject(view.hull)).max() > math.tan(math.radians(STEEPEST_SIGHT_DEG)):
        return TreeSizes(flags=["too_steep"])
    sizes.pitch_deg = math.degrees(camera.pitch)

    axis_m = geometry.distance_m
    if isinstance(stem, Stem):
        axis_m += stem.diameter_m / 2
        sizes.dbh_cm, sizes.lean_deg = 100 * stem.diameter_m, math.degrees(stem.lean)
        sizes.dbh_method = "frame_middle" if view.base_cut else "above_base"
        sizes.lines["dbh_cm"] = stem.ends
    else:
        sizes.flags.append(stem)
    _add_height(sizes, view, camera, geometry.distance_m, axis_m)
    _add_crown_width(sizes, view, camera, axis_m)
    return sizes


class _TreeView:
    """A tree's masks, and where the frame truncates them."""

    def __init__(self, crown: np.ndarray, trunk: np.ndarray, detail_px: float) -> None:
        self.crown, self.trunk, self.detail_px = crown, trunk, detail_px
        self.height, self.width = crown.shape
        self.margin = math.ceil(detail_px)
        tree_mask = crown | trunk
        rows = np.flatnonzero(tree_mask.any(1))
        top, bottom = rows[0], rows[-1] + 1
        self.hull = _find_hull_corners(tree_mask)
        self.base = np.array([np.flatnonzero(tree_mask[bottom - 1]).mean() + 0.5, bottom])
        # An outline that is still wide just below the frame's edge continues beyond it.
        widths = tree_mask.sum(1)
        is_wide_at_top = widths[: 1 + self.height // 25].max() > 0.55 * widths.max()
        self.top_cut = top < self.margin or is_wide_at_top
        # The mask of a near trunk may fade just short of the frame.
        base_width = trunk[max(top, bottom - 1 - self.height // 20) : bottom].sum(1).max()
        self.base_cut = self.height - bottom < max(self.margin, base_width / 4)
        self.stands_on_trunk = bool(trunk[bottom - 1].any())
        self.side_cut = bool(
            tree_mask[:, : self.margin].any() or tree_mask[:, -self.margin :].any()
        )


def _find_hull_corners(mask: np.ndarray) -> np.ndarray:
    """Return the corners of the pixels on a mask's convex hull."""
    contours, _ = cv2.findContours(
        mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
    )
    hull = cv2.convexHull(np.concatenate(contours))
    return (hull + np.array([(0, 0), (0, 1), (1, 0), (1, 1)])).reshape(-1, 2)


def _estimate_camera(
    view: _TreeView, geometry: CaptureGeometry, target: np.ndarray
) -> tuple[Camera, str]:
    """Return the pitched camera, facing the pixel `target`, and the source of its pitch."""
    camera = Camera(geometry.focal_px, (view.width / 2, view.height / 2))
    if geometry.pitch_deg is not None:
        return replace(camera, pitch=math.radians(geometry.pitch_deg)).turn_towards(
            target
        ), "survey"
    tilted = camera.turn_towards(target)
    for _ in range(3):
        tilted = tilted.solve_pitch(
            view.base, geometry.camera_height_m, geometry.distance_m
        ).turn_towards(target)
    if not view.base_cut:
        return tilted, "base"
    # A whole crown near eye level, on a trunk that leaves the frame, has its base close below.
    if view.stands_on_trunk and not view.top_cut and tilted.pitch < math.radians(SLIGHT_TILT_DEG):
        return tilted, "frame_edge"
    return camera.turn_towards(target), "assumed_level"


def _measure_breast_height(view: _TreeView, camera: Camera, distance_m: float) -> Stem | str:
    if view.base_cut:
        # The middle of a frame that holds a tree's top is not at breast height.
        if not view.top_cut:
            return "breast_height_unknown"
        return measure_stem(view.trunk, camera, view.height / 2, distance_m)
    row = _find_row_above_base(view, camera, BREAST_HEIGHT_M / distance_m)
    return measure_stem(view.trunk, camera, row, distance_m)


def _find_row_above_base(view: _TreeView, camera: Camera, rise: float) -> float:
    """Return the row at a height above the base of `rise` times the distance."""
    right, up = camera.unproject(view.base)
    return camera.project(right, up + rise)[1]


def _is_close_view_behind_undergrowth(view: _TreeView, camera: Camera, distance_m: float) -> bool:
    """Return whether the trunk ends low in a frame that cannot contain its breast height."""
    return (
        view.top_cut
        and view.stands_on_trunk
        and view.base[1] > (1 - UNDERGROWTH_FRACTION) * view.height
        and _find_row_above_base(view, camera, (BREAST_HEIGHT_M + BAND_M) / distance_m) < 0
    )


def _refine_stem(
    stem: Stem,
    view: _TreeView,
    camera: Camera,
    distance_m: float,
    refine_trunk: TrunkRefiner | None,
) -> Stem | str:
    """Measure a narrow trunk again in a crop, and reject one that is still a few pixels wide."""
    input_width_px = stem.width_px / view.detail_px
    if refine_trunk and input_width_px < REFINE_BELOW_PX:
        middle = stem.ends.mean(0)
        side = min(round(CROP_TRUNK_WIDTHS * stem.width_px), view.width, view.height)
        corner = np.clip(middle - side / 2, 0, (view.width - side, view.height - side)).astype(int)
        trunk, detail_px = refine_trunk(corner, side)
        scale = len(trunk) / side
        x, y = (middle - corner) * scale
        trunk = _select_components_near(trunk, x, y, stem.width_px * scale / 2)
        refined = measure_stem(trunk, camera.crop(corner, scale), y, distance_m)
        if isinstance(refined, Stem):
            stem, input_width_px = (
                replace(refined, ends=refined.ends / scale + corner),
                refined.width_px / detail_px,
            )
    return stem if input_width_px >= MIN_TRUNK_PX else "trunk_too_thin"


def _select_components_near(
    mask: np.ndarray, x: float, y: float, max_distance: float
) -> np.ndarray:
    """Return the connected components of a mask that come within `max_distance` of a point."""
    _, components = cv2.connectedComponents(mask.astype(np.uint8))
    rows, columns = (
        slice(max(0, int(at - max_distance)), int(at + max_distance) + 1) for at in (y, x)
    )
    return mask & np.isin(components, np.unique(components[rows, columns]))


def _add_height(
    sizes: TreeSizes, view: _TreeView, camera: Camera, bark_m: float, axis_m: float
) -> None:
    cuts = {"top_cut": view.top_cut, "base_cut": view.base_cut}
    sizes.flags += [flag for flag, cut in cuts.items() if cut]
    if any(cuts.values()):
        return
    points = camera.unproject(view.hull)
    top = points[:, 1].argmax()
    if not view.margin < view.hull[top, 0] < view.width - view.margin:
        sizes.flags.append("top_cut")
        return
    # The lowest pixel is the near bark at the ground, and the top stands over the trunk's axis.
    summit = points[top, 1] - _estimate_overshoot(points)
    sizes.height_m = axis_m * summit - bark_m * camera.unproject(view.base)[1]
    sizes.lines["height_m"] = np.array([view.base, view.hull[top]])


def _estimate_overshoot(points: np.ndarray) -> float:
    """Return how far above its summit a line of sight tangent to a rounded top passes."""
    width, top = np.ptp(points[:, 0]), points[:, 1].max()
    depth = TOP_DEPTH * width
    level = shapely.linestrings([(-1e3, top - depth), (1e3, top - depth)])
    chord = shapely.convex_hull(shapely.multipoints(points)).intersection(level).length
    radius = min(chord**2 / (8 * depth), width / 2, np.ptp(points[:, 1]) / 2)  # 0 for a spire.
    # The tangent of slope `top` to a parabola of that radius.
    return min(radius * top**2 / 2, np.ptp(points[:, 1]) / 4)


def _add_crown_width(sizes: TreeSizes, view: _TreeView, camera: Camera, axis_m: float) -> None:
    row_widths = view.crown.sum(1)
    widest_may_be_outside = row_widths[: 1 + view.height // 25].max() > 0.6 * row_widths.max() or (
        view.base_cut and row_widths[-view.margin :].max() > 0.6 * row_widths.max()
    )
    if not row_widths.any() or (view.top_cut and row_widths.sum() < view.trunk.sum()):
        sizes.flags.append("no_crown")
    elif view.side_cut or widest_may_be_outside:
        sizes.flags.append("crown_cut")
    elif sizes.pitch_source == "assumed_level":
        sizes.flags.append("tilt_unknown")
    else:
        # A round crown, like the trunk, is seen by its tangents.
        hull = _find_hull_corners(view.crown)
        bearings = np.arctan(camera.unproject(hull)[:, 0])
        left, right = bearings.min(), bearings.max()
        range_m = axis_m / math.cos((left + right) / 2)
        sizes.crown_width_m = 2 * range_m * math.sin((right - left) / 2)
        up = camera.unproject(hull[[bearings.argmin(), bearings.argmax()]])[:, 1].mean()
        sizes.lines["crown_width_m"] = np.array(
            [camera.project(math.tan(bearing), up) for bearing in (left, right)]
        )
