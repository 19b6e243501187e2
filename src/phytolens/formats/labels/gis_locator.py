"""Assignment of a vector layer's features to images, in pixel coordinates."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely

from phytolens.core.errors import InputError, format_option
from phytolens.core.grid import Grid, parse_crs, reproject
from phytolens.core.sample import Fault
from phytolens.formats.labels.builder import LabelSetBuilder
from phytolens.formats.labels.faults import LabelFile
from phytolens.formats.labels.layout import parse_directory
from phytolens.formats.sample_pixels import is_raster
from phytolens.formats.tables import normalise_column_name
from phytolens.formats.vectors import Layer

type _Match = tuple[Path, np.ndarray, np.ndarray]
"""An image, the indices of its features, and their geometries in its pixels."""

_NOT_IMAGERY = re.compile(r"(^|[\W_])(chm|dsm|dtm|dem)([\W_]|$)", re.IGNORECASE)


def get_text_column(layer: Layer, *names: str) -> list[str] | None:
    """Return the first of the columns `names` that the layer has, as strings."""
    columns = {normalise_column_name(name): values for name, values in layer.columns.items()}
    values = next(
        (columns[key] for key in map(normalise_column_name, names) if key in columns), None
    )
    return None if values is None else [_format_cell(value) for value in values.tolist()]


def _format_cell(value: object) -> str:
    if isinstance(value, float):  # An integer column with nulls is read as floats.
        return "" if np.isnan(value) else str(value).removesuffix(".0")
    return "" if value is None else str(value).strip()


@dataclass(eq=False)
class FeatureLocator:
    builder: LabelSetBuilder
    has_polygons: bool = False

    def locate(self, file: LabelFile, layer: Layer) -> Iterator[_Match]:
        """Match features to images by their `image_path` column, or else by location."""
        pending = (shapely.get_dimensions(layer.shapes) == 2) & ~shapely.is_empty(layer.shapes)
        for index in np.flatnonzero(~pending):
            self.builder.add_fault(file, int(index) + 1, "it has no area; dropped.")
        if not pending.any():
            return
        self.has_polygons = True
        if not np.isfinite(shapely.get_coordinates(layer.shapes)).all():
            raise InputError("a coordinate is not a number. Repair the layer in a GIS.")
        crs = _get_plausible_crs(layer)
        matches: dict[Path, list[tuple[np.ndarray, np.ndarray]]] = defaultdict(list)
        for image, indices in self._match_by_name(file, layer, pending):
            inside, shapes = _project_to_pixels(layer.shapes[indices], crs, self._get_grid(image))
            pending[indices[inside]] = False
            matches[image].append((indices[inside], shapes))
        if pending.any():
            for image, indices, shapes in self._match_by_location(file, layer, crs, pending.copy()):
                pending[indices] = False
                matches[image].append((indices, shapes))
        if pending.any() and not self.builder.source.is_single_image:
            first = ", ".join(str(index + 1) for index in np.flatnonzero(pending)[:10])
            message = f"features outside every image: {pending.sum():,} (first {first}); dropped."
            self.builder.faults.append(Fault(file.path, message))
        image_counts = np.zeros(len(layer), int)
        for image, parts in matches.items():
            indices, shapes = map(np.concatenate, zip(*parts, strict=True))
            if len(indices):
                extent = shapely.box(*self._get_grid(image).window)
                image_counts[indices] += shapely.contains(extent, shapely.centroid(shapes))
                yield image, indices, shapes
        if (image_counts > 1).sum() > (image_counts > 0).sum() / 2:
            message = f"images overlap and share labels. Choose one with {format_option('images')}."
            self.builder.add_fault(file, None, message)

    def _match_by_name(
        self, file: LabelFile, layer: Layer, pending: np.ndarray
    ) -> Iterator[tuple[Path, np.ndarray]]:
        by_name = defaultdict(list)
        for index, name in enumerate(get_text_column(layer, "image_path") or ()):
            if name and pending[index]:
                by_name[name].append(index)
        for name, indices in by_name.items():
            if image := self.builder.source.find_image(file.path, name):
                yield image, np.array(indices)

    def _match_by_location(
        self, file: LabelFile, layer: Layer, crs: str | None, pending: np.ndarray
    ) -> Iterator[_Match]:
        images, has_paths = self._list_imagery(), any(get_text_column(layer, "image_path") or ())
        georeferenced = [image for image in images if is_raster(image)]
        georeferenced = [image for image in georeferenced if self._get_grid(image).is_georeferenced]
        if not georeferenced and len(images) == 1 and not has_paths:
            georeferenced = images
        elif crs is None and any(self._get_grid(image).crs for image in georeferenced):
            self.builder.add_fault(file, None, "the layer has no CRS; the images' is assumed.")
        elif crs is None and has_paths:
            return
        indices = np.flatnonzero(pending)
        tree = shapely.STRtree(layer.shapes[indices])
        for image in georeferenced:
            grid = self._get_grid(image)
            candidates = indices
            if grid.is_georeferenced:
                boundary = shapely.segmentize(shapely.box(*grid.window), max(grid.window) / 8)
                points = reproject(grid.to_map(shapely.get_coordinates(boundary)), grid.crs, crs)
                if not np.isfinite(points).all():
                    continue
                candidates = indices[np.sort(tree.query(shapely.multipoints(points)))]
            inside, shapes = _project_to_pixels(layer.shapes[candidates], crs, grid)
            yield image, candidates[inside], shapes

    def _list_imagery(self) -> list[Path]:
        source = self.builder.source
        if source.images is not None:
            images = source.primary_images
        else:
            images = source.primary_images or source.sibling_images
        if source.is_single_image or source.references:
            return images
        return [
            image
            for image in images
            if not _NOT_IMAGERY.search(f"{image.parent.name} {image.stem}")
            and not (
                image.parent != source.root and parse_directory(image.parent.name).role == "labels"
            )
            and not (is_raster(image) and self.builder.get_header(image).is_height_raster)
        ]

    def _get_grid(self, image: Path) -> Grid:
        header = self.builder.get_header(image)
        return header.grid or Grid(header.width, header.height)


def _get_plausible_crs(layer: Layer) -> str | None:
    """Discard an undefined CRS, and GeoJSON's default of WGS 84 if coordinates exceed degrees."""
    if layer.crs is None or "undefined" in parse_crs(layer.crs).name.lower():
        return None
    beyond_degrees = (np.abs(shapely.total_bounds(layer.shapes)) > (360, 90) * 2).any()
    return None if beyond_degrees and parse_crs(layer.crs).is_geographic else layer.crs


def _project_to_pixels(
    shapes: np.ndarray, crs: str | None, grid: Grid
) -> tuple[np.ndarray, np.ndarray]:
    """Return a mask of the shapes that overlap the raster, and those shapes in its pixels."""

    def convert(points: np.ndarray) -> np.ndarray:
        if grid.is_georeferenced:
            # Rounding keeps an edge on the image border exactly on it.
            return np.nan_to_num(grid.to_pixels(reproject(points, crs, grid.crs))).round(4)
        # QGIS shows a plain image below the x axis.
        return points * (1, -1) if np.median(points[:, 1]) < 0 else points

    if not len(shapes):
        return np.zeros(0, bool), shapes
    shapes = shapely.transform(shapes, convert)
    left, top, right, bottom = shapely.bounds(shapes).T
    inside = (right > 0) & (bottom > 0) & (left < grid.width) & (top < grid.height)
    return inside, shapes[inside]
