"""Map tiles of an inventory's imagery and canopy masks. Level 0 has the raster's own pixels."""

import math
from copy import copy

import numpy as np
import rasterio
from pydantic import NonNegativeInt as Index

from phytolens.core.grid import Window
from phytolens.formats.inventory_reader import InventoryReader
from phytolens.formats.rasters import Raster
from phytolens.reports.imagery import encode_canopy_preview, encode_preview

TILE_SIDE = 512
_MAX_DOWNSAMPLING_LEVELS = 4
"""A tile reads at most 2⁴ times its side in stored pixels, which bounds its latency."""


class TileReader:
    """Keeps one raster open, with its block cache. Use it from a single thread."""

    def __init__(self, inventory: InventoryReader) -> None:
        self._inventory = inventory
        self._current: tuple[int, Raster] | None = None

    def close(self) -> None:
        if self._current:
            self._current[1].close()

    def read_imagery(self, raster: Index, level: Index, column: Index, row: Index) -> bytes:
        """Return a tile in the format of `encode_preview`."""
        if (window := self._get_window(raster, level, column, row)).is_empty:
            return b""
        if not self._current or self._current[0] != raster:
            self.close()
            self._current = (raster, copy(self._inventory.open_raster(raster)))
        return encode_preview(*self._current[1].read(window, 0.5**level), shrink=1, quality=92)

    def read_canopy(self, raster: Index, level: Index, column: Index, row: Index) -> bytes:
        """Return a tile of the canopy mask, which has the same extent but coarser pixels."""
        entry = self._inventory.rasters[raster]
        window = self._get_window(raster, level, column, row)
        if window.is_empty or not entry.canopy_path:
            return b""
        shape = math.ceil(window.height / 2**level), math.ceil(window.width / 2**level)
        with rasterio.open(entry.canopy_path, driver="GTiff") as mask:
            scale = np.tile((mask.width / entry.width, mask.height / entry.height), 2)
            left, top, right, bottom = scale * window
            mask_window = rasterio.windows.Window(left, top, right - left, bottom - top)
            return encode_canopy_preview(mask.read(1, window=mask_window, out_shape=shape) == 1)

    def _get_window(self, index: int, level: int, column: int, row: int) -> Window:
        raster = self._inventory.open_raster(index)
        if level > get_top_level(raster):
            raise ValueError(f"level must be at most {get_top_level(raster)}")
        side = TILE_SIDE << level
        window = Window(column * side, row * side, (column + 1) * side, (row + 1) * side)
        return window.intersection(raster.grid.window)


def get_top_level(raster: Raster) -> int:
    """Return the coarsest level: one that shows the whole raster, if its overviews allow."""
    full_level = math.log2(max(raster.grid.width, raster.grid.height, TILE_SIDE) / TILE_SIDE)
    overview_level = math.log2(raster.grid.width / min(raster.levels)[0])
    return min(math.ceil(full_level) + 1, round(overview_level) + _MAX_DOWNSAMPLING_LEVELS)
