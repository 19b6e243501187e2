"""Rasters of heights or elevations, read in metres."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from rasterio.io import DatasetReader

from phytolens.core.errors import InputError, emit_warning, format_option
from phytolens.core.grid import Grid, Window, parse_crs
from phytolens.formats.local_gdal import guard_read, list_local_files, open_dataset
from phytolens.formats.rasters import check_size, read_grid

MIN_CELL_M = 0.25
"""Finer surfaces are read at about this size, which is enough to find a tree's top."""
_FOOT_M = 0.3048
_UNITS = {"cm": 0.01, "dm": 0.1, "mm": 0.001, "centim": 0.01, "decim": 0.1, "millim": 0.001}
_UNITS |= dict.fromkeys(("ft", "us"), _FOOT_M) | {"m": 1.0}
_MIN_ELEVATION_M, _MAX_ELEVATION_M = -500, 9000


@dataclass(frozen=True, eq=False)
class Surface:
    """Created by `open_surface`. Not thread-safe."""

    path: Path
    grid: Grid
    """The grid of the cells that `read` returns."""
    files: tuple[Path, ...]
    _dataset: DatasetReader
    _step: int
    _unit: float

    def read(self, window: Window, max_side: int | None = None) -> np.ndarray:
        """Metres in a window within the grid, NaN where unknown; subsampled to `max_side`."""
        dataset, step = self._dataset, self._step
        area = tuple((start * step, end * step) for start, end in (window[1::2], window[0::2]))
        shape = tuple(min(side, max_side or side) for side in (window.height, window.width))
        with guard_read(self.path):
            cells = dataset.read(1, window=area, out_shape=shape, masked=True)
            # GDAL's own mask ignores an alpha band that is not 8-bit or 16-bit.
            if dataset.colorinterp[-1].name == "alpha":
                cells[dataset.read(dataset.count, window=area, out_shape=shape) == 0] = np.ma.masked
        with np.errstate(over="ignore", invalid="ignore"):
            values = cells.astype(np.float32).filled(np.nan)
            metres = (values * dataset.scales[0] + dataset.offsets[0]) * self._unit
        # Values such as -9999 mark gaps even without a nodata tag.
        metres[~((metres > _MIN_ELEVATION_M) & (metres < _MAX_ELEVATION_M))] = np.nan
        return metres

    def close(self) -> None:
        self._dataset.close()


def open_surface(path: str | Path, unit: str | None = None) -> Surface:
    """`unit` overrides the file's own; without either, values are metres."""
    path = Path(path).absolute()
    files = list_local_files(path)
    with guard_read(path):
        dataset = open_dataset(path)
        check_size(dataset, path, files)
        if dataset.count >= 3:
            raise InputError(f"{path} has {dataset.count} bands. Heights must be a single band.")
        grid = read_grid(dataset, path)
        step = max(1, min(math.floor(MIN_CELL_M / (grid.gsd or 1)), grid.width, grid.height))
        cells = grid.scaled(1 / step, 1 / step)
        cells = Grid(grid.width // step, grid.height // step, cells.transform, grid.crs)
        axes = parse_crs(grid.crs).axis_info if grid.crs else []
        name = (unit or dataset.units[0] or "").strip().lower()
        name = "ft" if "foot" in name or "feet" in name else name
        unit_m = next((size for start, size in _UNITS.items() if name.startswith(start)), None)
        if unit_m is None and len(axes) == 3:
            unit_m = axes[2].unit_conversion_factor
        if unit_m is None and any("foot" in axis.unit_name for axis in axes):
            emit_warning(
                f"{path.name} has a CRS in feet and no unit for its values, which are assumed to "
                f"be metres. If they are feet, pass {format_option('height_unit', 'ft')}."
            )
        parts = (*files, *map(Path, dataset.files))
        return Surface(path, cells, parts, dataset, step, unit_m or 1.0)
