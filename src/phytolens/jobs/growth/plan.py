"""A series' dark frames, its alignment and its pots."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from phytolens.core.errors import format_option
from phytolens.formats.records import Record
from phytolens.jobs.growth.masking import Thumbnail
from phytolens.jobs.growth.pots import Pots, create_single_pot, find_pots
from phytolens.jobs.growth.registration import (
    IDENTITY,
    Registration,
    compute_displacement,
    register_thumbnails,
)
from phytolens.jobs.growth.series import Frame, Series

THUMBNAIL_SIDE = 512
_SAMPLE_COUNT = 30  # Frames used to detect the pots.
_BLACK_LEVEL, _DIM_LEVEL = 20, 60
"""A frame is dark below the first level, and below the second if its series is far brighter."""
_MIN_SHIFT = 0.012
"""The minimum shift that is flagged, as a fraction of the frame's longer side."""
_MIN_ZOOM = 0.03


@dataclass(eq=False, slots=True)
class AlignedFrame:
    """A frame with its alignment and flags."""

    frame: Frame
    to_first: np.ndarray
    """The 3×3 transform from this frame's thumbnail to that of the first lit frame."""
    is_dark: bool = False
    has_moved: bool = False


@dataclass(eq=False)
class SeriesPlan:
    """All that is needed to measure each frame of a series independently."""

    series: Series
    aligned_frames: list[AlignedFrame]
    pots: Pots
    thumbnail_shape: tuple[int, int] = (1, 1)

    def project_pots(self, aligned: AlignedFrame, shape: tuple[int, ...]) -> Pots:
        """Return the pots in the pixels of a frame's mask, whose shape is `shape`."""
        from_first = np.linalg.inv(aligned.to_first)
        centres = self.pots.centres @ from_first[:2, :2].T + from_first[:2, 2]
        return replace(self.pots, centres=centres * shape[::-1] / self.thumbnail_shape[::-1])

    def summarise(self) -> Record:
        """Return the series' entry in run.json."""
        start = self.aligned_frames[0].frame.time
        return {
            "name": self.series.name,
            "kind": self.pots.kind,
            "pots": len(self.pots),
            "grid": self.pots.grid,
            "frames": len(self.aligned_frames),
            "ordered_by": "time" if self.series.is_timed else "name",
            "start": start and start.isoformat(),
        }


def plan_series(
    series: Series, load_mask: Callable[[Frame], Record], grid: tuple[int, int] | None
) -> list[SeriesPlan]:
    """Return one plan, or one for each photo if they show different groups of plants."""
    brightnesses = np.array([load_mask(frame)["light"] for frame in series.frames])
    dark_threshold = np.clip(0.3 * np.percentile(brightnesses, 75), _BLACK_LEVEL, _DIM_LEVEL)
    aligned_frames = [
        AlignedFrame(frame, IDENTITY, bool(brightness < dark_threshold))
        for frame, brightness in zip(series.frames, brightnesses, strict=True)
    ]
    lit = [aligned for aligned in aligned_frames if not aligned.is_dark]
    if not lit:
        pots = find_pots([Thumbnail.create_blank()], grid) if grid else create_single_pot()
        return [SeriesPlan(series, aligned_frames, pots)]
    size = np.array(load_mask(lit[0].frame)["size"])
    width, height = np.maximum(size * min(1, THUMBNAIL_SIDE / size.max()), 1).round().astype(int)
    thumbnails, scene_changes = _register_frames(lit, load_mask, (height, width))
    pots = find_pots(thumbnails, grid)
    if pots.kind == "canopy":
        return [SeriesPlan(series, aligned_frames, pots, (height, width))]
    if not grid and len(pots) > 1 and 2 * len(scene_changes) >= len(lit):
        if any(len(find_pots([thumbnail])) > 1 for thumbnail in thumbnails):
            return _plan_separately(series, load_mask)
        pots = create_single_pot()
    for aligned in scene_changes:
        aligned.has_moved = True
    return [SeriesPlan(series, aligned_frames, pots, (height, width))]


def _plan_separately(series: Series, load_mask: Callable[[Frame], Record]) -> list[SeriesPlan]:
    single_series = [Series(frame.photo.name, [frame], series.name) for frame in series.frames]
    single_series[0].notes = [
        f"The photos of {series.name} show different scenes, so each is a series of its own. "
        f"If they are one series, pass {format_option('grid')}."
    ]
    return [plan for single in single_series for plan in plan_series(single, load_mask, None)]


def _register_frames(
    aligned_frames: list[AlignedFrame], load_mask: Callable[[Frame], Record], shape: tuple[int, int]
) -> tuple[list[Thumbnail], list[AlignedFrame]]:
    """Register each frame. Return a sample of aligned thumbnails, and the scene changes."""
    sampled_indices = set(np.linspace(0, len(aligned_frames) - 1, _SAMPLE_COUNT).astype(int))
    record = load_mask(aligned_frames[0].frame)
    previous, previous_width = Thumbnail.from_record(record, shape), record["size"][0]
    thumbnails, scene_changes, zooms = [previous], [], [1.0]
    for index, aligned in enumerate(aligned_frames[1:], 1):
        record = load_mask(aligned.frame)
        thumbnail, width = Thumbnail.from_record(record, shape), record["size"][0]
        before = aligned_frames[index - 1]
        registration = register_thumbnails(previous, thumbnail)
        aligned.to_first = before.to_first @ registration.transform
        aligned.has_moved = compute_displacement(registration.transform, shape) > _MIN_SHIFT
        if aligned.has_moved and before.has_moved:
            # Returning after one displaced frame is not a second move.
            net = np.linalg.inv(aligned_frames[index - 2].to_first) @ aligned.to_first
            aligned.has_moved = compute_displacement(net, shape) > _MIN_SHIFT
        zooms.append(zooms[-1] * _estimate_zoom(registration, width / previous_width))
        if not registration.is_same_scene:
            scene_changes.append(aligned)
        if index in sampled_indices:
            thumbnails.append(thumbnail.warp(aligned.to_first))
        previous, previous_width = thumbnail, width
    # A zoom changes the areas of all later frames, not only of the first.
    median_zoom = sorted(zooms)[len(zooms) // 2]
    for aligned, zoom in zip(aligned_frames, zooms, strict=True):
        aligned.has_moved |= abs(np.log(zoom / median_zoom)) > _MIN_ZOOM
    return thumbnails, scene_changes


def _estimate_zoom(registration: Registration, size_ratio: float) -> float:
    """Return the change of scale since the previous frame, if the background confirms it."""
    zoom = size_ratio * registration.zoom
    return zoom if registration.has_same_background and abs(zoom - 1) > _MIN_ZOOM else 1.0
