"""Mosaics: adjoining rasters on one pixel grid at the model's scale."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count

import numpy as np
import shapely

from phytolens.core.grid import Grid, Window
from phytolens.core.objects import Objects
from phytolens.core.spec import ModelSpec
from phytolens.formats.rasters import Raster
from phytolens.formats.scaled_raster import ScaledRaster
from phytolens.inference.tiling import Block, Tiling, get_margin

_MAX_TILE_OVERLAP = 0.5
"""Rasters that share more than this fraction of the smaller one are separate surveys."""
_ALIGNMENT_TOLERANCE = 0.05  # Mosaic pixels.


@dataclass(frozen=True, eq=False)
class RasterSource:
    """One raster of a mosaic."""

    index: int
    """Position among all rasters of the run. Where rasters overlap, the lowest index wins."""
    name: str
    scaled: ScaledRaster
    mosaic_grid: Grid
    origin: tuple[int, int] | None = (0, 0)
    """Position of `scaled.grid` in the mosaic, or None if it must be warped."""

    @property
    def raster(self) -> Raster:
        return self.scaled.raster

    @cached_property
    def footprint(self) -> shapely.Polygon:
        """The raster's extent in mosaic pixels."""
        if self.origin is None:
            return shapely.Polygon(
                self.scaled.grid.to_grid(self.mosaic_grid, _sample_boundary(self.scaled))
            )
        return shapely.box(*self.scaled.box + self.origin * 2)

    @cached_property
    def window(self) -> Window:
        return Window.from_points(np.reshape(self.footprint.bounds, (2, 2)).round(6))

    def to_raster(self, points: np.ndarray) -> np.ndarray:
        """Convert mosaic pixel coordinates to the raster's own."""
        if self.origin is None:
            return self.mosaic_grid.to_grid(self.raster.grid, points)
        return (points - (self.scaled.box[:2] + self.origin)) / self.scaled.scale

    def to_mosaic(self, points: np.ndarray) -> np.ndarray:
        """The inverse of `to_raster`."""
        if self.origin is None:
            return self.raster.grid.to_grid(self.mosaic_grid, points)
        return points * self.scaled.scale + (self.scaled.box[:2] + self.origin)

    def map_objects(self, objects: Objects, convert: Callable[..., np.ndarray]) -> Objects:
        """Apply `to_raster` or `to_mosaic` to boxes and outlines."""
        if self.origin is None:
            # Bound the inscribed ellipse, so that rotation does not grow a round object's box.
            centres = convert(objects.centres)
            axes = [convert(objects.centres + objects.sizes * axis / 2) for axis in np.eye(2)]
            radii = np.hypot(axes[0] - centres, axes[1] - centres)
            boxes = np.hstack([centres - radii, centres + radii])
        else:
            boxes = convert(objects.boxes.reshape(-1, 2)).reshape(-1, 4)
        outlines = objects.outlines
        outlines = None if outlines is None else shapely.transform(outlines, convert)
        return replace(objects, boxes=boxes, outlines=outlines)


@dataclass(frozen=True, eq=False)
class Mosaic:
    """Rasters that are predicted as one image, so that an object on a border is found once."""

    sources: tuple[RasterSource, ...]
    box: np.ndarray
    """The exact bounds of all sources."""
    tiling: Tiling
    survey: int = 0
    """Mosaics that cover the same ground, such as two years, have different numbers."""

    @classmethod
    def from_sources(
        cls, sources: Sequence[RasterSource], spec: ModelSpec, survey: int = 0
    ) -> Mosaic:
        corners = np.reshape([source.footprint.bounds for source in sources], (-1, 2)).round(6)
        box = np.concatenate([corners.min(axis=0), corners.max(axis=0)])
        return cls(
            tuple(sources), box, Tiling.from_window(Window.from_points(corners), spec), survey
        )

    @classmethod
    def from_raster(cls, scaled: ScaledRaster, spec: ModelSpec) -> Mosaic:
        source = RasterSource(0, scaled.raster.path.name, scaled, scaled.grid)
        return cls.from_sources([source], spec)

    @property
    def index(self) -> int:
        return self.sources[0].index

    @cached_property
    def window(self) -> Window:
        return Window.from_points(self.box.reshape(2, 2))

    def find_sources(self, window: Window) -> list[RasterSource]:
        """The sources whose windows intersect `window`, in order."""
        indices = np.sort(self._tree.query(shapely.box(*window))) if self.sources[1:] else [0]
        candidates = (self.sources[index] for index in indices)
        return [source for source in candidates if source.window.intersects(window)]

    def list_blocks(self) -> list[Block]:
        """The blocks whose cores intersect a source, in row-major order."""
        blocks = {
            block
            for source in self.sources
            for block in self.tiling.find_blocks(source.window)
            if block.core.intersects(source.window)
        }
        return sorted(blocks)

    @cached_property
    def _tree(self) -> shapely.STRtree:
        return shapely.STRtree([shapely.box(*source.window) for source in self.sources])


def build_mosaics(rasters: Sequence[tuple[str, ScaledRaster]], spec: ModelSpec) -> list[Mosaic]:
    """Group named rasters into mosaics. Each mosaic takes the grid of its first raster."""
    surveys, roots = _group_rasters([scaled for _, scaled in rasters], get_margin(spec))
    groups = defaultdict(list)
    for index, ((name, scaled), root) in enumerate(zip(rasters, roots, strict=True)):
        source = RasterSource(index, name, scaled, rasters[root][1].grid)
        groups[root].append(source if index == root else _align_source(source))
    return [Mosaic.from_sources(group, spec, surveys[root]) for root, group in groups.items()]


def compute_local_affine(convert: Callable[[np.ndarray], np.ndarray], window: Window) -> np.ndarray:
    """The 2×3 matrix that approximates `convert` within `window`."""
    origin, right, _, below = convert(window.corners)
    linear = np.column_stack([(right - origin) / window.width, (below - origin) / window.height])
    return np.column_stack([linear, origin - linear @ (window.left, window.top)])


def _align_source(source: RasterSource) -> RasterSource:
    """Resample straight onto the mosaic's grid where the source is offset by whole pixels."""
    scaled, grid = source.scaled, source.raster.grid
    corners = grid.to_grid(source.mosaic_grid, grid.window.corners)
    ratios = np.array(scaled.ratios, float)
    offset = np.round(corners[0] / ratios).astype(int)
    expected = offset * ratios + grid.window.corners * scaled.scale
    if not np.abs(corners - expected).max() < _ALIGNMENT_TOLERANCE:
        return replace(source, origin=None)
    cells, phase = np.divmod(offset, [ratio.denominator for ratio in scaled.ratios])
    origin = cells * [ratio.numerator for ratio in scaled.ratios]
    scaled = replace(scaled, phase=tuple(phase.tolist()))
    return replace(source, scaled=scaled, origin=tuple(origin.tolist()))


def _sample_boundary(scaled: ScaledRaster, margin: float = 0) -> np.ndarray:
    """Points on a raster's boundary, dense enough to follow it into another projection."""
    frame = shapely.box(-margin, -margin, *(scaled.size + margin))
    return shapely.get_coordinates(shapely.segmentize(frame, frame.length / 32))


def _group_rasters(rasters: Sequence[ScaledRaster], margin: int) -> tuple[list[int], list[int]]:
    """Each raster's survey number, and the index of the first raster of its mosaic."""
    surveys, parents = [0] * len(rasters), list(range(len(rasters)))

    def find_root(index: int) -> int:
        while parents[index] != index:
            parents[index] = index = parents[parents[index]]
        return index

    indices_by_crs = defaultdict(list)
    for index, scaled in enumerate(rasters if len(rasters) > 1 else ()):
        if scaled.raster.grid.is_georeferenced:
            indices_by_crs["earth" if scaled.grid.is_on_earth else scaled.grid.crs].append(index)
    for crs, indices in indices_by_crs.items():
        convert = Grid.to_lon_lat if crs == "earth" else Grid.to_map
        exact, buffered = (
            np.array(
                [
                    shapely.Polygon(convert(rasters[i].grid, _sample_boundary(rasters[i], pad)))
                    for i in indices
                ]
            )
            for pad in (0, margin / 2)
        )
        tree, areas = shapely.STRtree(exact), shapely.area(exact)
        for position, index in enumerate(indices):
            nearby = tree.query(buffered[position], "intersects")
            nearby = nearby[nearby < position]
            overlaps = shapely.area(shapely.intersection(exact[nearby], exact[position]))
            is_repeat = overlaps > _MAX_TILE_OVERLAP * np.minimum(areas[nearby], areas[position])
            used = {surveys[indices[other]] for other in nearby[is_repeat]}
            surveys[index] = next(survey for survey in count() if survey not in used)
            for other in (indices[other] for other in nearby):
                if surveys[other] == surveys[index]:
                    first, second = sorted((find_root(other), find_root(index)))
                    parents[second] = first
    return surveys, [find_root(index) for index in range(len(rasters))]
