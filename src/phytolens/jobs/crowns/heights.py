"""Each crown's height, from a canopy height model or from a surface and a terrain model."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import shapely

from phytolens.core.errors import InputError, emit_warning, format_option
from phytolens.core.grid import Grid, Window, apply_affine
from phytolens.formats.surfaces import Surface, open_surface
from phytolens.inference.mosaic import compute_local_affine

MAX_TREE_HEIGHT_M = 130
SPIKE_GAP_M = 3.0
SPIKE_AREA_M2 = 2.0
_MAX_FIRST_PERCENTILE_M = 45
_MAX_MEDIAN_M = 85
_MAX_MINIMUM_M = 12
_LARGE_AREA_M2 = 100_000
_SAMPLE_SIDE = 256


class Heights:
    """`top` holds heights, or with `terrain`, the elevations of the canopy.

    `trusted` says that the user has confirmed the values by stating their unit.
    """

    def __init__(
        self, top: Surface, terrain: Surface | None = None, *, trusted: bool = False
    ) -> None:
        self._top, self._terrain, self._trusted = top, terrain, trusted
        self.surfaces = [top] if terrain is None else [top, terrain]

    @classmethod
    def open(
        cls, chm: Path | None, dsm: Path | None, dtm: Path | None, unit: str | None = None
    ) -> Heights | None:
        surfaces = [open_surface(path, unit) for path in (chm, dsm, dtm) if path is not None]
        return cls(*surfaces, trusted=unit is not None) if surfaces else None

    def validate(self, grids: Sequence[Grid]) -> None:
        """Raise if the surfaces cannot give heights for these rasters; warn of lesser problems."""
        top = self._top
        for surface in self.surfaces:
            if not any(_find_overlap(surface, grid) for grid in grids):
                raise InputError(
                    f"{surface.path} does not overlap the imagery. "
                    "Check that both are georeferenced, and that it is the right file."
                )
        windows = list(filter(None, (_find_overlap(top, grid) for grid in grids)))
        corners = np.concatenate([window.corners for window in windows])
        self._check_values(_bound_points(corners, top.grid, _SAMPLE_SIDE) or top.grid.window)
        if outside := len(grids) - len(windows):
            emit_warning(f"{outside} of the rasters lie outside {top.path.name}: no heights there.")

    def measure(self, grid: Grid, outlines: np.ndarray) -> np.ndarray:
        """The highest cell under each outline, leaving out spikes; NaN where none is known."""
        heights = np.full(len(outlines), np.nan)
        top = self._top
        if not len(outlines) or not _find_overlap(top, grid):
            return heights
        shapes = shapely.transform(outlines, lambda points: _convert_pixels(grid, top.grid, points))
        crowns, cells = _find_cells(shapes, top.grid)
        if not len(cells):
            return heights
        values = self._read_cells(cells)
        is_valid = values <= MAX_TREE_HEIGHT_M
        spike_cells = max(1, round(SPIKE_AREA_M2 / (top.grid.gsd or 1) ** 2))
        measured, tops = _compute_tops(crowns[is_valid], values[is_valid], spike_cells)
        heights[measured] = np.maximum(tops, 0)
        return heights

    def sample(self, grid: Grid, window: Window, pixels: np.ndarray) -> np.ndarray:
        """The height of the cell under each of (N, 2) `pixels` within `window`; NaN if unknown."""
        heights, top = np.full(len(pixels), np.nan), self._top.grid
        if _find_overlap(self._top, grid):
            matrix = compute_local_affine(lambda points: _convert_pixels(grid, top, points), window)
            cells = np.floor(apply_affine(matrix, pixels)).astype(int)
            if (on_grid := ((cells >= 0) & (cells < top.window[2:])).all(axis=1)).any():
                heights[on_grid] = self._read_cells(cells[on_grid])
        return heights

    def _read_cells(self, cells: np.ndarray) -> np.ndarray:
        window = Window.from_points([cells.min(axis=0), cells.max(axis=0) + 1])
        values = self._top.read(window)[cells[:, 1] - window.top, cells[:, 0] - window.left]
        return self._subtract_terrain(values, cells + 0.5)

    def close(self) -> None:
        for surface in self.surfaces:
            surface.close()

    def _subtract_terrain(
        self, values: np.ndarray, cells: np.ndarray, max_side: int | None = None
    ) -> np.ndarray:
        if self._terrain is None:
            return values
        points = _convert_pixels(self._top.grid, self._terrain.grid, cells)
        return values - _interpolate(self._terrain, points, max_side)

    def _check_values(self, window: Window) -> None:
        top, terrain = self._top, self._terrain
        sample = top.read(window, _SAMPLE_SIDE)
        rows, columns = np.indices(sample.shape).reshape(2, -1) + 0.5
        spacing = np.divide((window.width, window.height), sample.shape[::-1])
        cells = np.column_stack([columns, rows]) * spacing + window[:2]
        values = self._subtract_terrain(sample.ravel(), cells, 2 * _SAMPLE_SIDE)
        values = values[np.isfinite(values)]
        if not len(values):
            emit_warning(f"{top.path.name} has no heights near the imagery.")
            return
        low, median, high = np.percentile(values, [1, 50, 99])
        too_high = low > _MAX_FIRST_PERCENTILE_M or median > _MAX_MEDIAN_M
        too_high |= np.mean(values > MAX_TREE_HEIGHT_M) > 0.05
        # Low elevations resemble tall trees, but every large canopy has a gap.
        lowest, cell_m = values.min(), top.grid.gsd or np.inf
        is_wide = cell_m <= 5 and len(values) * spacing.prod() * cell_m**2 > _LARGE_AREA_M2
        too_high |= is_wide and lowest > _MAX_MINIMUM_M and high > low + 2 and not self._trusted
        span = f"from {low:.0f} to {high:.0f} m"
        dsm, dtm = format_option("dsm"), format_option("dtm")
        if terrain is None and (too_high or median < -3):
            raise InputError(
                f"{top.path} has values {span}, which are elevations and not tree heights. Pass it "
                f"as {dsm}, with the terrain as {dtm}. If they are heights, state their "
                f"unit with {format_option('height_unit')}."
            )
        if terrain is not None and (too_high or -low > max(2, 2 * high)):
            raise InputError(
                f"{top.path} minus {terrain.path} gives heights {span}. Check that {dsm} and {dtm} "
                "are not swapped, and that they have the same vertical datum and unit."
            )
        if lowest > _MAX_MINIMUM_M and not self._trusted:
            emit_warning(f"{top.path.name} has no value under {lowest:.0f} m, as if of elevations.")


def _convert_pixels(source: Grid, target: Grid, pixels: np.ndarray) -> np.ndarray:
    """Two images without a georeference are assumed to have the same extent."""
    if source.is_georeferenced and target.is_georeferenced:
        return source.to_grid(target, pixels)
    stretch = np.divide(target.window[2:], source.window[2:])
    same_shape = abs(stretch[0] / stretch[1] - 1) < 0.05
    if source.is_georeferenced or target.is_georeferenced or not same_shape:
        return np.full(np.shape(pixels), np.inf)
    return pixels * stretch


def _find_overlap(surface: Surface, grid: Grid) -> Window | None:
    with np.errstate(invalid="ignore"):
        corners = _convert_pixels(grid, surface.grid, grid.window.corners)
    return _bound_points(corners, surface.grid) if np.isfinite(corners).all() else None


def _bound_points(points: np.ndarray, grid: Grid, margin: int = 0) -> Window | None:
    window = Window.from_points(points).buffer(margin).intersection(grid.window)
    return None if window.is_empty else window


def _find_cells(shapes: np.ndarray, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of a shape's index and a cell whose centre it holds, or else the cell under it."""
    bounds = shapely.bounds(shapes)
    low = np.floor(bounds[:, :2]).astype(int)
    sizes = np.ceil(bounds[:, 2:]).astype(int) - low
    counts = sizes.prod(axis=1)
    owner = np.repeat(np.arange(len(shapes)), counts)
    position = np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]
    cells = low[owner] + np.column_stack(np.divmod(position, sizes[owner, 0])[::-1])
    shapely.prepare(shapes)
    under = shapely.contains_xy(shapes[owner], *(cells + 0.5).T)
    small = np.setdiff1d(np.arange(len(shapes)), owner[under])
    middles = np.floor((bounds[small, :2] + bounds[small, 2:]) / 2).astype(int)
    owner, cells = np.concatenate([owner[under], small]), np.concatenate([cells[under], middles])
    on_grid = ((cells >= 0) & (cells < grid.window[2:])).all(axis=1)
    return owner[on_grid], cells[on_grid]


def _compute_tops(
    crowns: np.ndarray, values: np.ndarray, spike_cells: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each crown's highest value, excluding a few cells that a gap separates from the rest."""
    order = np.lexsort((-values, crowns))
    crowns, values = crowns[order], values[order]
    measured, starts, counts = np.unique(crowns, return_index=True, return_counts=True)
    above = np.arange(len(values)) - np.repeat(starts, counts)
    is_candidate = (above > 0) & (above <= np.repeat(np.minimum(spike_cells, counts // 4), counts))
    after_gap = is_candidate & (np.roll(values, 1) - values > SPIKE_GAP_M)
    np.maximum.at(starts, np.searchsorted(measured, crowns[after_gap]), np.flatnonzero(after_gap))
    return measured, values[starts]


def _interpolate(surface: Surface, points: np.ndarray, max_side: int | None) -> np.ndarray:
    """Bilinear values, which follow a slope between a coarse terrain's cells. Gaps are left out."""
    values = np.full(len(points), np.nan)
    on_grid = ((points >= 0) & (points <= surface.grid.window[2:])).all(axis=1)
    window = _bound_points(points[on_grid], surface.grid, 1) if on_grid.any() else None
    if window is None:
        return values
    cells = surface.read(window, max_side)
    size = np.array(cells.shape[::-1])
    position = (points[on_grid] - window[:2]) * (size / (window.width, window.height)) - 0.5
    corner = np.floor(position).astype(int)
    total, weights = np.zeros((2, len(position)))
    for step in np.ndindex(2, 2):
        columns, rows = (corner + step).clip(0, size - 1).T
        weight = (1 - np.abs(corner + step - position)).prod(axis=1) * np.isfinite(
            cells[rows, columns]
        )
        total += weight * np.nan_to_num(cells[rows, columns])
        weights += weight
    values[on_grid] = total / np.where(weights > 0, weights, np.nan)
    return values
