"""Read a window of a mosaic, and clip detections to its imagery."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import Self

import cv2
import numpy as np
import shapely

from phytolens.core.errors import InputError
from phytolens.core.grid import Window, apply_affine
from phytolens.core.masks import trace_outline
from phytolens.core.objects import Objects, make_polygonal
from phytolens.formats.rasters import create_uniform_image
from phytolens.formats.scaled_raster import ScaledRaster, StripCache
from phytolens.inference.merging import EDGE_PIXELS
from phytolens.inference.mosaic import Mosaic, RasterSource, compute_local_affine
from phytolens.inference.tiling import BLOCK_SIDE

_MAX_OPEN_RASTERS = 16


@dataclass(frozen=True, eq=False)
class Patch:
    """RGB pixels of a window. A `valid_mask` of None is true everywhere."""

    window: Window
    pixels: np.ndarray
    valid_mask: np.ndarray | None

    def crop(self, window: Window) -> Patch:
        window = window.intersection(self.window)
        slices = window.slices_in(self.window)
        valid_mask = None if self.valid_mask is None else self.valid_mask[slices]
        return Patch(window, self.pixels[slices], valid_mask)

    def has_imagery(self) -> bool:
        return not self.window.is_empty and (self.valid_mask is None or bool(self.valid_mask.any()))


@dataclass(frozen=True, eq=False)
class TileData:
    """A window of a mosaic, with each source's contribution."""

    image: Patch
    patches: dict[RasterSource, Patch]
    """In mosaic pixels."""
    unwarped: dict[RasterSource, Patch]
    """In the pixels of each source's `scaled.grid`."""
    errors: dict[int, str]
    """Why a source could not be read, by its index."""

    def find_owners(self, points: np.ndarray) -> np.ndarray:
        """The index of the first source with imagery at each point, or -1."""
        window = self.image.window
        cells = np.floor(points).astype(int).clip(window[:2], np.subtract(window[2:], 1))
        owners = np.full(len(points), -1)
        for source, patch in reversed(self.patches.items()):
            inside = ((cells >= patch.window[:2]) & (cells < patch.window[2:])).all(axis=1)
            if patch.valid_mask is not None:
                columns, rows = (cells[inside] - patch.window[:2]).T
                inside[inside] = patch.valid_mask[rows, columns]
            owners[inside] = source.index
        return owners

    def compute_imaged_areas(self, core: Window) -> dict[RasterSource, shapely.Geometry]:
        """Each source's imagery within `core`, as polygons that do not overlap."""
        areas: dict[RasterSource, shapely.Geometry] = {}
        for source, patch in self.patches.items():
            patch = patch.crop(core)
            if not patch.has_imagery():
                continue
            area = source.footprint.intersection(shapely.box(*core))
            if patch.valid_mask is not None and not patch.valid_mask.all():
                area = make_polygonal(
                    area.intersection(_trace_mask(patch.valid_mask, patch.window))
                )
            earlier = np.array(list(areas.values()), dtype=object)
            for other in earlier[shapely.intersects(earlier, area)]:
                area = area.difference(other)
            areas[source] = make_polygonal(area)
        return areas

    def clip_objects(self, objects: Objects, bounds: np.ndarray) -> tuple[Objects, np.ndarray]:
        """Cut objects at `bounds` and at missing pixels; also return which ones reach either."""
        reach = objects.boxes + EDGE_PIXELS / 2 * np.array([-1, -1, 1, 1])
        at_edge = ((reach[:, :2] <= bounds[:2]) | (reach[:, 2:] >= bounds[2:])).any(axis=1)
        objects = _fit_to_bounds(objects, bounds)
        window, valid_mask = self.image.window, self.image.valid_mask
        if valid_mask is None or not len(objects):
            return objects, at_edge
        around = np.hstack([np.floor(reach[:, :2]), np.ceil(reach[:, 2:])]).astype(int)
        around = around.clip(window[:2] * 2, window[2:] * 2)
        left, top, right, bottom = (around - window[:2] * 2).T
        sums = cv2.integral((~valid_mask).view(np.uint8))
        touches = sums[bottom, right] + sums[top, left] > sums[top, right] + sums[bottom, left]
        crops = [Window(*edges) for edges in around[touches].tolist()]
        missing = np.array(
            [_trace_mask(~valid_mask[crop.slices_in(window)], crop) for crop in crops], dtype=object
        )
        outlines = (
            np.full(len(objects), None) if objects.outlines is None else objects.outlines.copy()
        )
        uncut = make_polygonal(objects[touches].get_outlines())
        outlines[touches] = make_polygonal(shapely.difference(uncut, missing))
        at_edge[touches] |= shapely.dwithin(uncut, missing, EDGE_PIXELS)
        return replace(objects, outlines=outlines), at_edge


class _OpenRaster:
    """A raster's handles and strip cache, which close once no thread refers to this object."""

    def __init__(self, scaled: ScaledRaster, scratch: Path | None, cache_strips: bool) -> None:
        self.fetch = scaled.fetch
        weakref.finalize(self, scaled.raster.close)
        is_wide = BLOCK_SIDE < scaled.grid.width <= StripCache.MAX_WIDTH
        if cache_strips and is_wide and scaled.raster.in_strips:
            strips = StripCache(scaled, scratch)
            self.fetch = strips.fetch
            weakref.finalize(self, strips.close)


class TileReader:
    """Reads windows of mosaics, with missing pixels set to `fill`. Thread-safe.

    `cache_strips=False` suits a caller that reads few windows of a raster stored in strips.
    """

    def __init__(
        self, fill: Sequence[float], scratch: Path | None = None, cache_strips: bool = True
    ) -> None:
        self._fill, self._lock = fill, Lock()
        self._open = lru_cache(_MAX_OPEN_RASTERS)(
            lambda scaled: _OpenRaster(scaled, scratch, cache_strips)
        )

    def read(self, mosaic: Mosaic, window: Window) -> TileData:
        patches, unwarped, errors = {}, {}, {}
        for source in mosaic.find_sources(window):
            target = source.window.intersection(window)
            source_window = to_source_window(source, target, 1)
            if source_window.is_empty:
                continue
            with self._lock:
                handle = self._open(source.scaled)
            try:
                pixels, valid_mask = source.scaled.read(source_window, self._fill, handle.fetch)
            except InputError as error:
                errors[source.index] = str(error)
                continue
            unwarped[source] = patch = Patch(source_window, pixels, valid_mask)
            is_aligned = source.origin is not None
            patches[source] = (
                replace(patch, window=target) if is_aligned else _warp(source, patch, target)
            )
        return TileData(self._composite(list(patches.values()), window), patches, unwarped, errors)

    def _composite(self, patches: list[Patch], window: Window) -> Patch:
        if len(patches) == 1 and patches[0].window == window and patches[0].valid_mask is None:
            return patches[0]
        pixels = create_uniform_image(window.height, window.width, self._fill)
        valid_mask = np.zeros(pixels.shape[:2], bool)
        for patch in reversed(patches):
            slices = patch.window.slices_in(window)
            if patch.valid_mask is None:
                pixels[slices], valid_mask[slices] = patch.pixels, True
            else:
                cv2.copyTo(patch.pixels, patch.valid_mask.view(np.uint8), pixels[slices])
                valid_mask[slices] |= patch.valid_mask
        return Patch(window, pixels, None if valid_mask.all() else valid_mask)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._open.cache_clear()


def to_source_window(source: RasterSource, window: Window, warp_margin: int = 0) -> Window:
    """The part of `source.scaled.grid` that covers a window of the mosaic."""
    if source.origin is None:
        corners = source.mosaic_grid.to_grid(source.scaled.grid, window.corners)
        window = Window.from_points(corners).buffer(warp_margin)
    else:
        window = window.shifted(-source.origin[0], -source.origin[1])
    return window.intersection(source.scaled.grid.window)


def _warp(source: RasterSource, patch: Patch, target: Window) -> Patch:
    matrix = compute_local_affine(
        lambda points: source.mosaic_grid.to_grid(source.scaled.grid, points), target
    )
    # OpenCV's coordinates refer to pixel centres.
    matrix[:, 2] = apply_affine(matrix, np.add(target[:2], 0.5)) - patch.window[:2] - 0.5
    size, inverse = (target.width, target.height), cv2.WARP_INVERSE_MAP
    mask = np.ones(patch.pixels.shape[:2], bool) if patch.valid_mask is None else patch.valid_mask
    mask = cv2.warpAffine(mask.view(np.uint8), matrix, size, flags=inverse | cv2.INTER_NEAREST)
    # Cubic, since a second bilinear resampling would blur the image.
    pixels = cv2.warpAffine(
        patch.pixels, matrix, size, flags=inverse | cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
    )
    return Patch(target, pixels, mask > 0)


def _trace_mask(mask: np.ndarray, window: Window) -> shapely.Geometry:
    return shapely.transform(trace_outline(mask), lambda points: points + window[:2])


def _fit_to_bounds(objects: Objects, bounds: np.ndarray) -> Objects:
    """Scale overhanging objects into `bounds`. Unlike clipping, that keeps outlines star-shaped."""
    boxes = objects.boxes.clip(np.tile(bounds[:2], 2), np.tile(bounds[2:], 2))
    changed = np.flatnonzero((boxes != objects.boxes).any(axis=1))
    if objects.outlines is None or not len(changed):
        return replace(objects, boxes=boxes)
    outlines = objects.outlines.copy()
    points, indices = shapely.get_coordinates(outlines[changed], return_index=True)
    old, new = objects.boxes[changed][indices], boxes[changed][indices]
    scale = (new[:, 2:] - new[:, :2]) / (old[:, 2:] - old[:, :2])
    points = (new[:, :2] + (points - old[:, :2]) * scale).clip(bounds[:2], bounds[2:])
    outlines[changed] = shapely.set_coordinates(outlines[changed], points)
    return replace(objects, boxes=boxes, outlines=outlines)
