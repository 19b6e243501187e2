"""The size, georeference and pixels of a labelled image, photo or raster."""

import base64
import json
import math
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from phytolens.core.errors import InputError
from phytolens.core.grid import Grid, Window
from phytolens.core.sample import Sample
from phytolens.formats.images import read_image, read_image_size, resize
from phytolens.formats.text import read_text
from phytolens.formats.tiff_tags import TiffTags, read_tiff_tags

_RASTER_SUFFIXES = (".tif", ".tiff", ".vrt", ".jp2", ".img")


class ImageHeader(NamedTuple):
    width: int
    height: int
    grid: Grid | None = None
    """Only for a georeferenced raster."""
    is_height_raster: bool = False


def list_sidecar_names(path: Path) -> list[str]:
    """The files that may hold the georeference of a PNG or a JPEG."""
    stem, suffix = os.path.splitext(path)  # noqa: PTH122
    world_files = (f"{suffix[:2]}{suffix[-1:]}w", f"{suffix}w", ".wld")
    return [f"{path}.aux.xml", *(stem + ending.lower() for ending in world_files)]


def _has_sidecar(path: Path) -> bool:
    return any(map(os.path.exists, list_sidecar_names(path)))


def is_raster(path: Path) -> bool:
    return path.suffix.lower() in _RASTER_SUFFIXES or _has_sidecar(path)


def is_embedded(path: Path) -> bool:
    """A Labelme file may carry the only copy of its image."""
    return path.suffix.lower() == ".json"


def read_embedded_image(path: Path) -> bytes:
    return base64.b64decode(json.loads(read_text(path))["imageData"])


@contextmanager
def _open_photo_file(path: Path) -> Iterator[Path]:
    if not is_embedded(path):
        yield path
        return
    with tempfile.TemporaryDirectory() as directory:
        copy = Path(directory, "imageData")
        copy.write_bytes(read_embedded_image(path))
        try:
            yield copy
        except InputError as error:
            raise InputError(str(error).replace(str(copy), f"{path}: its imageData")) from None


class HeaderReader:
    """Reads many headers. Of TIFF tiles that differ only in their origin, GDAL opens the first."""

    def __init__(self) -> None:
        self._first: dict[tuple[object, ...], tuple[TiffTags, ImageHeader]] = {}

    def __call__(self, path: Path) -> ImageHeader:
        is_tiff = path.suffix.lower() in (".tif", ".tiff")
        is_self_contained = (
            is_tiff and not _has_sidecar(path) and not path.with_suffix(".prj").exists()
        )
        tags = read_tiff_tags(path) if is_self_contained else None
        if tags is None:
            return read_header(path)
        if tags.layout not in self._first:
            self._first[tags.layout] = tags, read_header(path)
        first, header = self._first[tags.layout]
        if tags.origin == first.origin:
            return header
        if header.grid is None:
            return read_header(path)
        a, b, c, d, e, f = header.grid.transform
        x, y = tags.origin[0] + (c - first.origin[0]), tags.origin[1] + (f - first.origin[1])
        grid = replace(header.grid, transform=(a, b, x, d, e, y))
        return header._replace(grid=grid) if 0 < (grid.gsd or 1) < math.inf else read_header(path)


def read_header(path: Path) -> ImageHeader:
    if not is_raster(path):
        with _open_photo_file(path) as photo:
            return ImageHeader(*read_image_size(photo))
    from phytolens.formats.local_gdal import guard_read, list_local_files, open_dataset
    from phytolens.formats.rasters import check_size, read_grid

    parts = list_local_files(path)
    with guard_read(path), open_dataset(path) as dataset:
        check_size(dataset, path, parts)
        grid = read_grid(dataset, path)
        is_height_raster = dataset.count == 1 and dataset.dtypes[0] not in ("uint8", "uint16")
    if grid.is_georeferenced:
        return ImageHeader(grid.width, grid.height, grid, is_height_raster)
    if path.suffix.lower() in _RASTER_SUFFIXES:
        return ImageHeader(grid.width, grid.height)
    return ImageHeader(*read_image_size(path))


def read_pixels(sample: Sample, scale: float = 1.0, window: Window | None = None) -> np.ndarray:
    """Read a labelled image, or a window of it.

    Parameters
    ----------
    sample : Sample
        An image of a dataset from `read_labels`.
    scale : float
        The factor by which to resample.
    window : Window, optional
        Left, top, right and bottom in the sample's own pixels. Defaults to the whole image.

    Returns
    -------
    numpy.ndarray
        Upright (height, width, 3) uint8 RGB. Missing pixels and those outside the image are black.
    """
    return next(read_windows(sample, [window or Window(0, 0, sample.width, sample.height)], scale))


def read_windows(sample: Sample, windows: list[Window], scale: float = 1.0) -> Iterator[np.ndarray]:
    """As `read_pixels` for each window, opening the image once."""
    if sample.bands or is_raster(sample.path):
        from phytolens.formats.rasters import open_raster

        with open_raster(sample.path, sample.bands) as raster:
            for window in windows:
                yield raster.read(window, scale)[0]
        return
    is_whole_image = windows == [Window(0, 0, sample.width, sample.height)]
    long_side = max(1, round(max(sample.width, sample.height) * scale)) if is_whole_image else None
    with _open_photo_file(sample.path) as photo:
        pixels = read_image(photo, long_side)
    for window in windows:
        size = (max(1, round(side * scale)) for side in (window.width, window.height))
        yield resize(pixels if is_whole_image else _crop(pixels, window), *size)


def _crop(pixels: np.ndarray, window: Window) -> np.ndarray:
    frame = Window(0, 0, pixels.shape[1], pixels.shape[0])
    inside = window.intersection(frame)
    part = np.zeros((window.height, window.width, 3), np.uint8)
    if not inside.is_empty:
        part[inside.slices_in(window)] = pixels[inside.slices_in(frame)]
    return part
