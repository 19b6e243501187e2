"""Mean green view and sky view by district or street segment, over viewpoints."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
from scipy.special import stdtrit

from phytolens.core.errors import InputError, emit_warning, format_option
from phytolens.core.grid import reproject
from phytolens.formats.tables import TableWriter
from phytolens.formats.vectors import list_layer_names, read_layer
from phytolens.jobs.streets.measure import DIGITS

MAX_SEGMENT_DISTANCE_M = 25
_VIEWS = ("green_view", "sky_view")
_WGS_84, _MERCATOR = "EPSG:4326", "EPSG:3857"


class Areas:
    """A layer of polygons or of lines."""

    def __init__(self, path: str | Path, layer_name: str | None) -> None:
        names = list_layer_names(path)
        if layer_name not in names and (layer_name or len(names) != 1):
            raise InputError(
                f"{path} has the layers {', '.join(names) or 'none'}. "
                f"Name one with {format_option('areas_layer')}."
            )
        self._layer = read_layer(path, layer=layer_name or names[0])
        dimensions = set(shapely.get_dimensions(self._layer.shapes).tolist()) - {-1}
        if dimensions not in ({1}, {2}):
            raise InputError(f"{path} must hold either polygons or lines.")
        if self._layer.crs is None:
            raise InputError(f"{path} has no CRS. Assign its CRS in a GIS.")
        if not np.isfinite(shapely.get_coordinates(self._layer.shapes)).all():
            raise InputError(f"{path} has a vertex that is NaN or infinite. Repair the layer.")
        self._has_lines = dimensions == {1}

    def write_summary(self, path: Path, photos: pd.DataFrame) -> None:
        """Write a row for each area, from the rows of streets.csv in `photos`."""
        viewpoints = _average_viewpoints(photos)
        point_indices, area_indices = self._assign_points(viewpoints[["lon", "lat"]].to_numpy())
        members = viewpoints.iloc[point_indices]
        if (
            omitted_count := len(photos)
            - viewpoints.photo_count.iloc[np.unique(point_indices)].sum()
        ):
            emit_warning(
                f"{omitted_count:,} of {len(photos):,} photos are left out of areas.csv: "
                "they are blank, have no position, or lie in no area."
            )
        groups, index = members.groupby(area_indices), range(len(self._layer))
        summary = {
            "viewpoint_count": groups.size().reindex(index, fill_value=0),
            "photo_count": groups.photo_count.sum().reindex(index, fill_value=0),
        }
        for view in _VIEWS:
            mean, margin = (
                groups[view].mean(),
                stdtrit(groups.size() - 1, 0.975) * groups[view].sem(),
            )
            for suffix, values in (("", mean), ("_low", mean - margin), ("_high", mean + margin)):
                summary[view + suffix] = values.clip(0, 1).round(DIGITS).reindex(index)
        columns = self._get_attributes(summary) | {
            name: values.to_numpy() for name, values in summary.items()
        }
        with TableWriter(path, columns) as writer:
            writer.write_columns(columns)

    def _get_attributes(self, summary: Mapping[str, object]) -> dict[str, np.ndarray]:
        attributes = {
            f"area_{name}" if name in summary else name: values
            for name, values in self._layer.columns.items()
        }
        return {"area_id": np.arange(1, len(self._layer) + 1)} | attributes

    def _assign_points(self, coordinates: np.ndarray) -> np.ndarray:
        """Pair each point with the polygons that cover it, or with the nearest line in range."""
        shapes, crs = self._layer.shapes, self._layer.crs
        if not self._has_lines:
            points = shapely.points(reproject(coordinates, _WGS_84, crs))
            return shapely.STRtree(shapes).query(points, "intersects")
        lines = shapely.transform(shapes, lambda vertices: reproject(vertices, crs, _MERCATOR))
        points = shapely.points(reproject(coordinates, _WGS_84, _MERCATOR))
        pairs, distances = shapely.STRtree(lines).query_nearest(
            points, return_distance=True, all_matches=False
        )
        # Mercator is conformal, with a scale factor of 1 / cos(latitude).
        distances_m = distances * np.cos(np.radians(coordinates[pairs[0], 1]))
        return pairs[:, distances_m <= MAX_SEGMENT_DISTANCE_M]


def _average_viewpoints(photos: pd.DataFrame) -> pd.DataFrame:
    """Photos with one `viewpoint_id`, or else with equal coordinates, are one viewpoint."""
    located = photos[photos.valid_share > 0].dropna(subset=["lon", "lat"])
    keys = located.viewpoint_id.fillna(located.lon.astype(str) + " " + located.lat.astype(str))
    groups = located.groupby(keys)
    viewpoints = groups[["lon", "lat"]].first().join(groups[list(_VIEWS)].mean())
    return viewpoints.assign(photo_count=groups.size())
