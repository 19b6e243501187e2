"""Rasters of any size and kind, read a window at a time as 8-bit RGB."""

import math
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any, Self

import cv2
import numpy as np
from PIL import ExifTags
from pyproj.exceptions import ProjError
from rasterio.io import DatasetReader

from phytolens.core.errors import InputError
from phytolens.core.grid import IDENTITY, Grid, Window, parse_crs
from phytolens.formats.images import get_upright_size, open_image, read_exif, read_image, resize
from phytolens.formats.local_gdal import guard_read, list_local_files, open_dataset
from phytolens.formats.raster_bands import Bands, parse_bands, select_bands
from phytolens.formats.text import read_text

_READABLE = ".tif .tiff .vrt .jp2 .img .png .jpg .jpeg .webp .bmp"
_UNSUPPORTED = ".ecw .sid .heic"  # Listed so that they give an error.
RASTER_SUFFIXES = frozenset(f"{_READABLE} {_UNSUPPORTED}".split())
MAX_SIDE = 2_000_000
MAX_PIXELS = 200 * 10**9
MAX_BANDS = 512
MAX_STORED_BLOCK_BYTES = 1 << 30
CHUNK_BYTES = 12 << 20
_MAX_PIXELS_PER_BYTE = 100_000
# Glints and deep shadows reach the nodata value too, but only in areas narrower than this.
_MIN_NODATA_SIDE = 5
_BLANK_SIDES = {0: 31, 255: 61}
"""The minimum width of a missing area of pure black or white. Sunlit roofs reach white too."""

_SHARED_DATASET_LOCK = threading.Lock()  # A GDAL dataset is not thread-safe.

Coverage = np.ndarray | None
"""uint8, 0 where a pixel is wholly missing; None where none is."""


@dataclass(frozen=True, eq=False)
class Raster:
    """Created by `open_raster`. Thread-safe and picklable."""

    path: Path
    grid: Grid
    bands: Bands
    dtype: str
    levels: tuple[tuple[int, int], ...]
    """The width and height of the raster, and then of its overviews."""
    in_strips: bool
    files: tuple[Path, ...]
    """Every file that the pixels and the georeference come from."""
    notes: tuple[str, ...] = ()
    is_rotated_photo: bool = False
    """A photo with an EXIF orientation, which is decoded whole."""
    in_memory: np.ndarray | DatasetReader | None = None
    """RGB pixels, or a dataset that the caller owns, to read instead of `path`."""
    _datasets: dict[tuple[int, int], DatasetReader] = field(default_factory=dict, init=False)

    @classmethod
    def from_array(cls, pixels: np.ndarray, gsd: float | None = None) -> Raster:
        """Wrap (height, width, 3) uint8 RGB without a copy."""
        height, width = pixels.shape[:2]
        grid, levels = Grid(width, height, stated_gsd=gsd), ((width, height),)
        return cls(
            Path("array"), grid, Bands((1, 2, 3)), "uint8", levels, False, (), in_memory=pixels
        )

    @property
    def gsd(self) -> float | None:
        return self.grid.gsd

    def read(
        self,
        window: Sequence[int] | None = None,
        scale: float = 1.0,
        fill: Sequence[float] = (0, 0, 0),
    ) -> tuple[np.ndarray, np.ndarray]:
        """RGB, `scale` times the window's size, and a mask of the valid pixels.

        `window` is left, top, right and bottom in the raster's own pixels, and may overhang it.
        """
        requested = self.grid.window if window is None else Window(*map(int, window))
        width, height = (
            max(1, round(side * scale)) for side in (requested.width, requested.height)
        )
        pixels = np.zeros((height, width, 3), np.uint8)
        coverage = np.zeros((height, width), np.uint8)
        inside = requested.intersection(self.grid.window)
        offsets = np.subtract(inside, requested[:2] * 2)
        target = _round_window(offsets * ((width / requested.width, height / requested.height) * 2))
        if not target.is_empty:
            level = self.select_level(scale)
            level_scale = np.divide(self.levels[level], self.levels[0])
            source = _round_window(np.multiply(inside, np.tile(level_scale, 2)))
            slices = target.slices_in(Window(0, 0, width, height))
            pixels[slices], part = self.read_resampled(level, source, target.width, target.height)
            coverage[slices] = 255 if part is None else part
        valid = self.fill_missing(pixels, coverage, fill)
        return pixels, np.ones((height, width), bool) if valid is None else valid

    def select_level(self, scale: float) -> int:
        """The coarsest overview that is still fine enough; 0 is the raster itself."""
        widths = [width for width, _ in self.levels]
        sufficient = [width for width in widths if width >= 0.99 * scale * widths[0]]
        return widths.index(min(sufficient, default=widths[0]))

    @property
    def bytes_per_pixel(self) -> int:
        """Peak bytes per pixel during conversion."""
        return 3 if self.dtype == "uint8" else 3 * (np.dtype(self.dtype).itemsize + 4)

    def read_resampled(
        self, level: int, source: Window, width: int, height: int, steps: Sequence[int] = (1, 1)
    ) -> tuple[np.ndarray, Coverage]:
        """`source`, in the pixels of `level`, resampled to `width` and `height` a chunk at a time.

        Chunks meet at multiples of `steps` output pixels.
        """
        x_step, y_step = source.width / width, source.height / height
        budget = CHUNK_BYTES / self.bytes_per_pixel
        columns = (
            width if self.in_strips else _floor_to_multiple(math.sqrt(budget) / x_step, steps[0])
        )
        rows = _floor_to_multiple(budget / (min(columns, width) * x_step) / y_step, steps[1])
        if columns >= width and rows >= height:
            return self._read_chunk(level, source, width, height)
        frame = Window(0, 0, width, height)
        pixels, coverage = np.empty((height, width, 3), np.uint8), None
        for top in range(0, height, rows):
            for left in range(0, width, columns):
                part = Window(left, top, left + columns, top + rows).intersection(frame)
                origin = _round_window(np.multiply(part, (x_step, y_step) * 2) + source[:2] * 2)
                slices = part.slices_in(frame)
                pixels[slices], covered = self._read_chunk(level, origin, part.width, part.height)
                if covered is not None:
                    if coverage is None:
                        coverage = np.full((height, width), 255, np.uint8)
                    coverage[slices] = covered
        return pixels, coverage

    def fill_missing(
        self, pixels: np.ndarray, coverage: Coverage, fill: Sequence[float]
    ) -> np.ndarray | None:
        """Set missing pixels to `fill`. Return the valid mask, or None if all are valid."""
        missing = None if coverage is None else cv2.compare(coverage, 0, cv2.CMP_EQ)
        colour, min_side = self.bands.get_nodata_colour(self.dtype), 1
        if self.bands.nodata is not None and not self.dtype.startswith("float"):
            min_side = _MIN_NODATA_SIDE
        elif missing is None and not self.bands.marks_missing:
            missing = _find_blank_areas(pixels)
        if colour is not None:
            blank = cv2.inRange(pixels, colour, colour)
            missing = blank if missing is None else missing | blank
        if missing is not None and min_side > 1 and cv2.countNonZero(missing):
            missing = cv2.morphologyEx(
                missing, cv2.MORPH_OPEN, np.ones((min_side, min_side), np.uint8)
            )
        if missing is None or not cv2.countNonZero(missing):
            return None
        _repair_edges(pixels, missing)
        cv2.copyTo(create_uniform_image(pixels.shape[0], pixels.shape[1], fill), missing, pixels)
        return missing == 0

    def _read_chunk(
        self, level: int, source: Window, width: int, height: int
    ) -> tuple[np.ndarray, Coverage]:
        frame = Window(0, 0, *self.levels[level])
        left, top = min(source.left, frame.right - 1), min(source.top, frame.bottom - 1)
        source = Window(left, top, max(source.right, left + 1, 1), max(source.bottom, top + 1, 1))
        inside = source.intersection(frame)
        array = self.in_memory
        if self.is_rotated_photo:
            array = _read_upright_photo(self.path, self.path.stat().st_mtime_ns)
        if isinstance(array, np.ndarray):
            pixels, coverage = array[inside.slices_in(frame)], None
            # `fill_missing` writes to the result, so it must not be a view.
            pixels = pixels.copy() if pixels.shape[:2] == (height, width) else pixels
        else:
            with self._borrow_dataset(level) as dataset:
                pixels, coverage = self.bands.read(dataset, inside)

        def pad_and_resize(image: np.ndarray) -> np.ndarray:
            if inside != source:
                left, top, right, bottom = np.abs(np.subtract(source, inside)).tolist()
                image = cv2.copyMakeBorder(image, top, bottom, left, right, cv2.BORDER_REPLICATE)
            return resize(image, width, height)

        return pad_and_resize(pixels), None if coverage is None else pad_and_resize(coverage)

    @contextmanager
    def _borrow_dataset(self, level: int) -> Iterator[DatasetReader]:
        if self.in_memory is not None:
            with _SHARED_DATASET_LOCK:
                yield self.in_memory
            return
        # One handle per thread, kept open: a reopened PNG or JPEG decodes from its start.
        key = (threading.get_ident(), level)
        with guard_read(self.path):
            dataset = self._datasets.pop(key, None)
            if dataset is None:
                overview = {"overview_level": level - 1} if level else {}
                dataset = open_dataset(self.path, **overview)
            try:
                yield dataset
            finally:
                self._datasets[key] = dataset

    def close(self) -> None:
        """Close the files that no thread is reading. A later read opens them again."""
        for key in list(self._datasets):
            if (dataset := self._datasets.pop(key, None)) is not None:
                dataset.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_datasets": {}}


def open_raster(
    path: str | Path, bands: str | Sequence[int] | None = None, gsd: float | None = None
) -> Raster:
    """Read a raster's header and select its bands. `gsd` applies only without a CRS."""
    path = Path(path).absolute()
    parts = list_local_files(path)
    with guard_read(path), open_dataset(path) as dataset:
        check_size(dataset, path, parts)
        grid = replace(read_grid(dataset, path), stated_gsd=gsd)
        selection, notes = select_bands(dataset, path, parse_bands(bands))
        if dataset.gcps[0] and not grid.is_georeferenced:
            notes.append("control points are not used; apply them with gdalwarp")
        files = dict.fromkeys([*parts, *map(Path, dataset.files), path.with_suffix(".prj")])
        dtype, levels = dataset.dtypes[selection.rgb[0] - 1], _read_levels(dataset, path)
    raster = Raster(path, grid, selection, dtype, levels, any(parts.values()), (*files,), (*notes,))
    # A georeference refers to the pixels as they are stored.
    if size := None if grid.is_georeferenced else _get_rotated_size(path):
        grid = replace(grid, width=size[0], height=size[1])
        return replace(raster, grid=grid, levels=(size,), in_strips=False, is_rotated_photo=True)
    return raster


def wrap_dataset(
    dataset: DatasetReader, bands: str | Sequence[int] | None = None, gsd: float | None = None
) -> Raster:
    """Read from an open rasterio dataset. The caller keeps it open, and closes it."""
    path = Path(dataset.name)
    if dataset.closed:
        raise InputError(f"The dataset {path} is closed. Pass an open dataset, or its path.")
    if type(dataset) is DatasetReader and not dataset.options and path.is_file():
        return open_raster(path, bands, gsd)  # Each thread gets a handle, and overviews are used.
    grid = replace(read_grid(dataset, path), stated_gsd=gsd)
    selection, notes = select_bands(dataset, path, parse_bands(bands))
    dtype, levels = dataset.dtypes[selection.rgb[0] - 1], ((dataset.width, dataset.height),)
    return Raster(path, grid, selection, dtype, levels, False, (), (*notes,), in_memory=dataset)


def read_grid(dataset: DatasetReader, path: Path) -> Grid:
    transform = tuple(dataset.transform)[:6]
    if transform == IDENTITY:
        return Grid(dataset.width, dataset.height)
    if not np.isfinite(transform).all() or dataset.transform.is_degenerate:
        raise InputError(f"{path} has a georeference with no pixel size. Export it again.")
    crs = dataset.crs.to_wkt() if dataset.crs else None
    try:
        if crs is None and path.with_suffix(".prj").is_file():
            crs = parse_crs(read_text(path.with_suffix(".prj"))).to_wkt()
        grid = Grid(dataset.width, dataset.height, transform, crs)
        is_valid = grid.gsd is None or 0 < grid.gsd < math.inf
    except ProjError:
        is_valid = False
    if not is_valid:
        raise InputError(
            f"{path} has a CRS that is unknown or does not fit its coordinates. "
            "Assign the correct one, with `gdal_edit -a_srs` for example."
        )
    return grid


def check_size(dataset: DatasetReader, path: Path, files: Iterable[Path]) -> None:
    """Reject, from the header alone, a raster that exceeds the time or memory limits."""
    width, height = dataset.width, dataset.height
    description = f"{path} declares {width:,} × {height:,} pixels in {dataset.count} bands"
    if max(width, height) > MAX_SIDE or width * height > MAX_PIXELS or dataset.count > MAX_BANDS:
        raise InputError(
            f"{description}. The limits are {MAX_SIDE:,} pixels a side, "
            f"{MAX_PIXELS // 10**9} gigapixels and {MAX_BANDS} bands. Split it into tiles."
        )
    stored_bytes = sum(file.stat().st_size for file in files)
    if width * height > max(4 * 10**9, _MAX_PIXELS_PER_BYTE * stored_bytes):
        raise InputError(f"{description}, and is far too small for them. Copy it again.")
    block_bytes = math.prod(dataset.block_shapes[0]) * np.dtype(dataset.dtypes[0]).itemsize
    if block_bytes * dataset.count > MAX_STORED_BLOCK_BYTES:
        raise InputError(
            f"{description}, stored in blocks of over {MAX_STORED_BLOCK_BYTES >> 30} GB. "
            "Save it in tiles, with `gdal_translate -co TILED=YES` for example."
        )


def create_uniform_image(height: int, width: int, colour: Sequence[float]) -> np.ndarray:
    row = np.tile(np.round(colour).astype(np.uint8), (1, width, 1))
    return np.repeat(row, height, axis=0)


def _repair_edges(pixels: np.ndarray, missing: np.ndarray) -> None:
    """Resampling blends missing pixels into their neighbours; copy a valid colour over those."""
    blended = cv2.dilate(missing, None)
    rows, columns = np.divmod(np.flatnonzero(blended > missing), missing.shape[1])
    for y_step, x_step in product((-1, 1, 0), repeat=2):
        row = (rows + y_step).clip(0, missing.shape[0] - 1)
        column = (columns + x_step).clip(0, missing.shape[1] - 1)
        is_valid = blended[row, column] == 0
        pixels[rows[is_valid], columns[is_valid]] = pixels[row[is_valid], column[is_valid]]


def _get_rotated_size(path: Path) -> tuple[int, int] | None:
    try:
        with open_image(path) as image:
            is_rotated = read_exif(image).get(ExifTags.Base.Orientation) in range(2, 9)
            return get_upright_size(image) if is_rotated else None
    except InputError:
        return None  # Not a photo, but a raster that only GDAL reads.


@lru_cache(maxsize=2)
def _read_upright_photo(path: Path, mtime_ns: int) -> np.ndarray:
    return read_image(path)


def _read_levels(dataset: DatasetReader, path: Path) -> tuple[tuple[int, int], ...]:
    levels = [(dataset.width, dataset.height)]
    for index in range(len(dataset.overviews(1))):
        with open_dataset(path, overview_level=index) as overview:
            # Overviews are sometimes built without the mask.
            if overview.mask_flag_enums != dataset.mask_flag_enums:
                break
            levels.append((overview.width, overview.height))
    return tuple(levels)


def _round_window(edges: np.ndarray) -> Window:
    return Window(*np.floor(edges + 0.5).astype(int).tolist())


def _floor_to_multiple(limit: float, step: int) -> int:
    return max(1, int(limit // step)) * step


def _find_blank_areas(pixels: np.ndarray) -> np.ndarray | None:
    """Borders, and the gaps in a VRT, are often left black or white without a nodata tag."""
    mask = None
    for level, side in _BLANK_SIDES.items():
        if (pixels[:: side // 2, :: side // 2] == level).all(axis=2).any():
            blank = cv2.inRange(pixels, (level,) * 3, (level,) * 3)
            blank = cv2.morphologyEx(blank, cv2.MORPH_OPEN, np.ones((side, side), np.uint8))
            mask = blank if mask is None else mask | blank
    return mask
