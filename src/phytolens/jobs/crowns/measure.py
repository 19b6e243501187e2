"""From merged detections to measured crowns, without any output files."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import shapely

from phytolens.core.grid import Grid, parse_crs
from phytolens.core.objects import make_polygonal
from phytolens.inference.blocks import Detections
from phytolens.inference.mosaic import RasterSource
from phytolens.jobs.crowns.heights import Heights
from phytolens.jobs.crowns.outlines import get_largest_parts, separate_outlines


@dataclass(frozen=True, eq=False)
class CrownTable:
    """Crowns in a raster's own pixels, with their columns of crowns.csv."""

    outlines: np.ndarray
    centres: np.ndarray
    columns: dict[str, np.ndarray]

    def __len__(self) -> int:
        return len(self.outlines)

    def __getitem__(self, index: np.ndarray) -> CrownTable:
        columns = {name: values[index] for name, values in self.columns.items()}
        return CrownTable(self.outlines[index], self.centres[index], columns)

    def get_map_outlines(self, grid: Grid) -> np.ndarray:
        if not grid.is_georeferenced:
            return self.outlines
        # Map coordinates have coarser rounding, which can make a sliver invalid.
        return get_largest_parts(make_polygonal(grid.shapes_to_map(self.outlines)))


def separate_crowns(detections: Detections, is_own: np.ndarray, threshold: float) -> Detections:
    """The detections in `is_own`, in row-major order, with polygons that overlap no other's."""
    outlines = separate_outlines(detections.objects, is_own, threshold)
    crowns = detections[is_own]
    crowns = replace(crowns, objects=replace(crowns.objects, outlines=outlines))
    order = np.lexsort(crowns.objects.centres.T)
    return crowns[order[shapely.area(outlines[order]) > 0.01]]


def measure_crowns(
    crowns: Detections,
    source: RasterSource,
    classes: Sequence[str],
    pixel_m2: float,
    heights: Heights | None = None,
    min_height: float | None = None,
) -> CrownTable:
    """Measure the crowns that `source` owns. `pixel_m2` is the area of its own pixels there."""
    crowns, grid = crowns[crowns.owners == source.index], source.raster.grid
    objects = source.map_objects(crowns.objects, source.to_raster)
    outlines, centres = objects.get_outlines(), objects.centres
    is_geographic = grid.crs is not None and parse_crs(grid.crs).is_geographic
    x, y = grid.to_map(centres).round(8 if is_geographic else 3).T
    lon, lat = grid.to_lon_lat(centres).round(8).T
    boxes = objects.boxes.clip(0, grid.window[2:] * 2).round(2)
    areas = shapely.area(outlines) * pixel_m2
    tops = heights.measure(grid, outlines) if heights else np.full(len(outlines), np.nan)
    columns = {
        "image_path": np.full(len(outlines), source.name, dtype=object),
        **dict(zip(("xmin", "ymin", "xmax", "ymax"), boxes.T, strict=True)),
        "label": np.array(classes, dtype=object)[objects.classes],
        "score": objects.scores.round(4),
        **({} if crowns.ids is None else {"crown_id": crowns.ids}),
        **{"x": x, "y": y, "lon": lon, "lat": lat},
        "area_m2": areas.round(3),
        "diameter_m": (2 * np.sqrt(areas / np.pi)).round(3),
        "height_m": tops.round(2),
        "at_edge": crowns.at_edge,
    }
    table = CrownTable(outlines, centres, columns)
    return table if min_height is None else table[~(columns["height_m"] < min_height)]
