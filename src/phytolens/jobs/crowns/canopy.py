"""One raster's canopy mask, written as a GeoTIFF and counted one chunk at a time."""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

import numpy as np
import rasterio
import shapely
from rasterio.errors import NotGeoreferencedWarning

from phytolens.core.class_map import UNKNOWN
from phytolens.core.grid import Window
from phytolens.core.masks import rasterize
from phytolens.inference.mosaic import RasterSource

if TYPE_CHECKING:
    from phytolens.jobs.crowns.inputs import InventoryInputs

MIN_CANOPY_HEIGHT_M = 2.0
MASK_PIXEL_SIZE = 2
"""In model pixels. The network's logits are coarser still."""
_CHUNK_SIDE = 512
_GEOTIFF = {"tiled": True, "compress": "deflate", "zlevel": 1, "bigtiff": "if_safer"}


def name_masks(image_names: Sequence[str]) -> list[str]:
    """canopy/a/b.tif for a/b.png; canopy/a/b.png.tif if another image has the same stem."""
    names = [str(PurePosixPath("canopy", name).with_suffix(".tif")) for name in image_names]
    counts = Counter(name.casefold() for name in names)
    return [
        name if counts[name.casefold()] == 1 else f"canopy/{image_name}.tif"
        for name, image_name in zip(names, image_names, strict=True)
    ]


class CanopyMask:
    """The mask has the raster's CRS and extent, and pixels no finer than the raster's."""

    def __init__(self, path: Path, source: RasterSource, inputs: InventoryInputs) -> None:
        self._path, self._source, self._inputs = path, source, inputs
        grid = source.raster.grid
        size = np.minimum(np.ceil(source.scaled.size / MASK_PIXEL_SIZE), grid.window[2:])
        self.pixel_size = grid.window[2:] / size
        """In the raster's pixels."""
        self.grid = replace(grid.scaled(*(1 / self.pixel_size).tolist()), stated_gsd=None)
        self.chunks = [
            Window(x, y, x + _CHUNK_SIDE, y + _CHUNK_SIDE).intersection(self.grid.window)
            for y in range(0, self.grid.height, _CHUNK_SIDE)
            for x in range(0, self.grid.width, _CHUNK_SIDE)
        ]
        self._dataset: rasterio.io.DatasetWriter | None = None
        self._canopy_count = self._valid_count = 0

    @property
    def cover(self) -> float | None:
        return self._canopy_count / self._valid_count if self._valid_count else None

    def to_mosaic(self, points: np.ndarray) -> np.ndarray:
        return self._source.to_mosaic(points * self.pixel_size)

    def add(self, chunk: Window, mask: np.ndarray, owned_areas: np.ndarray | None) -> None:
        """Apply heights and stands to `mask` in place, then count and write it.

        Only `owned_areas`, polygons in the raster's pixels, are counted; None means everything.
        """
        inputs, grid = self._inputs, self._source.raster.grid
        box = np.tile(self.pixel_size, 2) * chunk

        def rasterize_area(area: shapely.Geometry) -> np.ndarray:
            local = shapely.transform(area, lambda points: points / self.pixel_size - chunk[:2])
            return rasterize(local, chunk.width, chunk.height)

        if inputs.heights:
            rows, columns = np.nonzero(mask == 1)
            centres = (np.column_stack([columns, rows]) + 0.5) * self.pixel_size + box[:2]
            heights = inputs.heights.sample(grid, Window.from_points(box.reshape(2, 2)), centres)
            is_low = heights < MIN_CANOPY_HEIGHT_M
            mask[rows[is_low], columns[is_low]] = 0
        is_counted = mask != UNKNOWN
        if owned_areas is not None:
            is_counted &= np.any([rasterize_area(area) for area in owned_areas], axis=0)
        is_canopy = is_counted & (mask == 1)
        if inputs.stands:
            in_any_stand = np.zeros(mask.shape, bool)
            for index, stand in inputs.stands.find(grid, shapely.box(*box)):
                inside = rasterize_area(stand)
                in_any_stand |= inside
                counts = [np.count_nonzero(inside & part) for part in (is_canopy, is_counted)]
                fractions = np.multiply(counts, self.pixel_size.prod() / stand.area).tolist()
                inputs.stands.add_canopy(index, inputs.mosaic_of[self._source].survey, *fractions)
            mask[~in_any_stand] = UNKNOWN
            is_counted &= in_any_stand
        self._canopy_count += int(np.count_nonzero(is_canopy & is_counted))
        self._valid_count += int(np.count_nonzero(is_counted))
        self._dataset = self._dataset or self._create_dataset()
        self._dataset.write(mask, 1, window=(chunk[1::2], chunk[0::2]))

    def close(self) -> None:
        if self._dataset is not None:
            self._dataset.close()

    def _create_dataset(self) -> rasterio.io.DatasetWriter:
        grid = self.grid
        layout = (grid.width, grid.height, 1, grid.crs, rasterio.Affine(*grid.transform), "uint8")
        with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
            return rasterio.open(self._path, "w", "GTiff", *layout, UNKNOWN, **_GEOTIFF)
