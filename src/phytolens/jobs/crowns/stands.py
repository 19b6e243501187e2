"""Stands: where to predict, which one a crown is in, and each one's totals."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from phytolens.core.errors import InputError, emit_warning
from phytolens.core.grid import Grid, reproject
from phytolens.core.objects import make_polygonal
from phytolens.formats.vectors import convert_column, read_layer, select_layer
from phytolens.inference.mosaic import RasterSource
from phytolens.jobs.crowns.measure import CrownTable

TOTALS = (
    *("area_ha", "imaged_share", "imaged_ha", "crown_count", "trees_per_ha", "canopy_cover"),
    *("mean_diameter_m", "mean_height_m", "max_height_m", "crown_cover"),
)
_HECTARE_M2 = 10_000
_MAX_LISTED_NAMES = 20


@dataclass
class _Totals:
    """Fractions refer to the stand's area, so they need no GSD."""

    images: dict[str, None] = field(default_factory=dict)
    area_m2: float = math.nan
    imaged_fraction: float = 0.0
    crown_fraction: float = 0.0
    canopy_fraction: float = 0.0
    mask_fraction: float = 0.0
    crown_count: int = 0
    diameter_sum: float = 0.0
    height_count: int = 0
    height_sum: float = 0.0
    max_height: float = math.nan


@dataclass(frozen=True, eq=False)
class _ProjectedStands:
    """The stands near one raster, in its pixels."""

    indices: np.ndarray
    shapes: np.ndarray
    tree: shapely.STRtree


class Stands:
    def __init__(self, path: Path, layer_name: str | None = None) -> None:
        self.path = path
        layer = read_layer(path, layer=select_layer(path, layer_name, "stands_layer"))
        self.crs = layer.crs
        if not np.isfinite(shapely.get_coordinates(layer.shapes)).all():
            raise InputError(f"{path} has a vertex that is NaN or infinite. Repair the layer.")
        self.shapes = make_polygonal(
            np.where(shapely.is_missing(layer.shapes), shapely.Polygon(), layer.shapes)
        )
        if not (shapely.area(self.shapes) > 0).any():
            raise InputError(f"{path} holds no polygons. Pass the stands as a layer of polygons.")
        attributes = {name: convert_column(values) for name, values in layer.columns.items()}
        id_column = next((name for name in attributes if name.lower() == "stand_id"), None)
        self.ids = attributes.pop(id_column) if id_column else list(range(1, len(layer) + 1))
        reserved = ("image_path", *TOTALS)
        self._attributes = {
            f"stand_{k}" if k.lower() in reserved else k: v for k, v in attributes.items()
        }
        self.columns = ["image_path", "stand_id", *self._attributes, *TOTALS]
        self._tree = shapely.STRtree(self.shapes)
        self._totals: dict[int, dict[int, _Totals]] = defaultdict(lambda: defaultdict(_Totals))
        self._project = lru_cache(maxsize=128)(self._project_uncached)

    @property
    def files(self) -> list[Path]:
        sidecars = (".dbf", ".prj", ".cpg") if self.path.suffix.lower() == ".shp" else ()
        return [self.path, Path(f"{self.path}-wal"), *map(self.path.with_suffix, sidecars)]

    def validate(self, grids: Sequence[Grid]) -> None:
        outside = sum(not len(self._project(grid).indices) for grid in grids)
        if outside == len(grids):
            raise InputError(
                f"No stand in {self.path} overlaps the imagery. "
                "Check that both are georeferenced, and that the layer declares the right CRS."
            )
        if outside:
            emit_warning(f"{outside} of the rasters lie outside every stand.")
        if self.crs is None and any(grid.crs for grid in grids):
            emit_warning(f"{self.path.name} names no CRS, and is assumed to have the imagery's.")

    def find(self, grid: Grid, area: shapely.Geometry) -> list[tuple[int, shapely.Geometry]]:
        """The index and polygon of each stand that intersects `area`, all in `grid`'s pixels."""
        projected = self._project(grid)
        nearby = np.sort(projected.tree.query(area, "intersects"))
        return list(zip(projected.indices[nearby].tolist(), projected.shapes[nearby], strict=True))

    def add_crowns(
        self, source: RasterSource, survey: int, imaged: shapely.Geometry, crowns: CrownTable
    ) -> tuple[np.ndarray, float, float]:
        """Add one block's imaged area and crowns, in the raster's pixels, to the stands' totals.

        Returns each crown's first stand or -1, and the imaged and the crown area within any stand.
        """
        grid, outlines, columns = source.raster.grid, crowns.outlines, crowns.columns
        bounds = shapely.box(*shapely.total_bounds([imaged, *outlines]))
        stands = self.find(grid, bounds)
        first = np.full(len(outlines), -1)
        for index, stand in stands:
            imaged_area, crown_area = _measure_overlaps(stand, imaged, outlines)
            inside = shapely.intersects_xy(stand, *crowns.centres.T)
            first[inside & (first < 0)] = index
            if not (imaged_area or crown_area):
                continue
            totals = self._totals[index][survey]
            if not totals.images:
                totals.area_m2 = _measure_m2(stand, grid)
            totals.images[source.name] = None
            totals.imaged_fraction += imaged_area / stand.area
            totals.crown_fraction += crown_area / stand.area
            totals.crown_count += int(inside.sum())
            totals.diameter_sum += float(columns["diameter_m"][inside].sum())
            heights = columns["height_m"][inside & np.isfinite(columns["height_m"])]
            totals.height_count += len(heights)
            totals.height_sum += float(heights.sum())
            totals.max_height = float(np.fmax.reduce(heights, initial=totals.max_height))
        union = shapely.union_all([stand.intersection(bounds) for _, stand in stands])
        return first, *_measure_overlaps(make_polygonal(union), imaged, outlines)

    def add_canopy(self, index: int, survey: int, canopy: float, valid: float) -> None:
        """Add a chunk's canopy and valid pixels, as fractions of the stand's area."""
        if valid:
            self._totals[index][survey].canopy_fraction += canopy
            self._totals[index][survey].mask_fraction += valid

    def iter_rows(self) -> Iterator[tuple[dict[str, Any], shapely.Geometry]]:
        """Each row of stands.csv with its polygon: one for each survey that covers the stand."""
        for index, shape in enumerate(self.shapes):
            attributes = {name: values[index] for name, values in self._attributes.items()}
            surveys = self._totals.get(index) or {0: _Totals(area_m2=self._compute_area_m2(shape))}
            for _, totals in sorted(surveys.items()):
                names = list(totals.images)
                names[_MAX_LISTED_NAMES:] = ["…"] * (len(names) > _MAX_LISTED_NAMES)
                keys = {"image_path": "; ".join(names), "stand_id": self.ids[index]}
                yield keys | attributes | _compute_statistics(totals), shape

    def _compute_area_m2(self, shape: shapely.Geometry) -> float:
        if self.crs is None or shape.is_empty:
            return math.nan
        left, bottom, right, _ = shape.bounds
        unit = (right - left) / 1000
        grid = Grid(1, 1, (unit, 0.0, left, 0.0, unit, bottom), self.crs)
        return _measure_m2(grid.shapes_to_pixels(shape), grid)

    def _project_uncached(self, grid: Grid) -> _ProjectedStands:
        frame = shapely.box(*grid.window)
        points = shapely.get_coordinates(
            frame.buffer(40 / (grid.gsd or 0.1), join_style="mitre").segmentize(frame.length / 32)
        )
        boundary = reproject(grid.to_map(points), grid.crs, self.crs)
        # An image without a georeference cannot be placed in the layer's CRS.
        can_project = np.isfinite(boundary).all() and (self.crs is None or grid.is_georeferenced)
        indices = np.sort(self._tree.query(shapely.Polygon(boundary) if can_project else None))
        shapes = make_polygonal(
            shapely.transform(
                self.shapes[indices], lambda xy: grid.to_pixels(reproject(xy, self.crs, grid.crs))
            )
        )
        if not shapely.intersects(shapes, frame).any():
            indices, shapes = indices[:0], shapes[:0]
        shapely.prepare(shapes)
        return _ProjectedStands(indices, shapes, shapely.STRtree(shapes))


def _measure_overlaps(
    stand: shapely.Geometry, imaged: shapely.Geometry, outlines: np.ndarray
) -> tuple[float, float]:
    """The areas that a stand shares with the imagery and with the crowns."""
    shapely.prepare(stand)
    overlapping = outlines[shapely.intersects(stand, outlines)]
    crossing = ~shapely.covers(stand, overlapping)
    overlapping[crossing] = shapely.intersection(overlapping[crossing], stand)
    return stand.intersection(imaged).area, float(shapely.area(overlapping).sum())


def _measure_m2(shape: shapely.Geometry, grid: Grid) -> float:
    return shape.area * grid.pixel_area_at(shapely.get_coordinates(shape.centroid)[0])


def _compute_statistics(totals: _Totals) -> dict[str, Any]:
    def divide(numerator: float, denominator: float, digits: int) -> float | None:
        return round(numerator / denominator, digits) if denominator else None

    hectares = totals.area_m2 / _HECTARE_M2
    fraction = min(totals.imaged_fraction, 1.0)
    return {
        "area_ha": round(hectares, 5),
        "imaged_share": round(fraction, 4),
        "imaged_ha": round(hectares * fraction, 5),
        "crown_count": totals.crown_count if totals.images else None,
        "trees_per_ha": divide(totals.crown_count, hectares * fraction if fraction else 0, 2),
        "canopy_cover": divide(totals.canopy_fraction, totals.mask_fraction, 4),
        "mean_diameter_m": divide(totals.diameter_sum, totals.crown_count, 2),
        "mean_height_m": divide(totals.height_sum, totals.height_count, 2),
        "max_height_m": round(totals.max_height, 2),
        "crown_cover": divide(min(totals.crown_fraction, fraction), fraction, 4),
    }
