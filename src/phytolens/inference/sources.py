"""Image sources, and the one rule that brings them to a model's scale."""

import warnings
from collections.abc import Sequence
from os import PathLike

import numpy as np
import rasterio
from PIL import Image, ImageOps
from rasterio.enums import ColorInterp
from rasterio.errors import NotGeoreferencedWarning
from rasterio.io import DatasetReader, DatasetReaderBase

from phytolens.core.errors import InputError, format_option
from phytolens.core.spec import ModelSpec
from phytolens.formats.rasters import Raster, open_raster, wrap_dataset
from phytolens.formats.scaled_raster import ScaledRaster

MIN_GSD = 0.0005
_MAX_ARRAY_BANDS = 16

type ImageSource = str | PathLike[str] | DatasetReader | np.ndarray | Image.Image


def open_source(
    source: ImageSource, bands: str | Sequence[int] | None = None, gsd: float | None = None
) -> Raster:
    """Open a path, a rasterio dataset, a (height, width, bands) array or a PIL image."""
    if isinstance(source, str | PathLike):
        return open_raster(str(source), bands, gsd)
    if isinstance(source, Image.Image):
        upright = ImageOps.exif_transpose(source)
        if not upright.mode.startswith(("I", "F")):
            upright = upright.convert("RGBA" if upright.has_transparency_data else "RGB")
        source = np.atleast_3d(np.asarray(upright))
    if isinstance(source, np.ndarray):
        if source.ndim != 3 or not source.size or source.shape[2] > _MAX_ARRAY_BANDS:
            raise InputError(
                f"Expected an array of shape (height, width, 3), got {source.shape}. "
                "For a bands-first array, pass array.transpose(1, 2, 0)."
            )
        is_masked = np.ma.is_masked(source)
        if source.shape[2] == 3 and source.dtype == np.uint8 and not (bands or is_masked):
            return Raster.from_array(np.asarray(source), gsd)
        source = _create_memory_dataset(source)
    if not isinstance(source, DatasetReaderBase):
        raise InputError(
            "Expected a path, a rasterio dataset, a NumPy array or a PIL image, "
            f"got {type(source).__name__}."
        )
    return wrap_dataset(source, bands, gsd)


def scale_raster(raster: Raster, spec: ModelSpec) -> ScaledRaster:
    """Resample `raster` to the model's GSD, with square pixels on the ground."""
    grid = raster.grid
    sizes: Sequence[float | None] = grid.pixel_size or (None, None)
    if grid.pixel_size is None and grid.is_georeferenced:
        # A world file has no unit. Assume metres for the scale, but not for measurements.
        a, b, _, d, e, _ = grid.transform
        sizes = (float(np.hypot(a, d)), float(np.hypot(b, e)))
    known_sizes = [size for size in sizes if size is not None]
    remedy = "check its CRS" if grid.crs else f"set its GSD in m/pixel with {format_option('gsd')}"
    if known_sizes and spec.max_gsd and max(known_sizes) > 1.01 * spec.max_gsd:
        raise InputError(
            f"{raster.path} has pixels of {max(known_sizes):.3g} m, and the model accepts up to "
            f"{spec.max_gsd:g} m. Use finer imagery; if that size is wrong, {remedy}."
        )
    if known_sizes and min(known_sizes) < MIN_GSD:
        raise InputError(
            f"{raster.path} has pixels of {min(known_sizes):.3g} m, below the minimum of "
            f"{MIN_GSD} m: {remedy}."
        )
    return ScaledRaster.from_scale(
        raster, *(spec.compute_scale(grid.width, grid.height, s) for s in sizes)
    )


def describe_scale_assumption(raster: Raster, spec: ModelSpec) -> str | None:
    """What `scale_raster` assumed about the GSD of `raster`, if anything."""
    grid, option = raster.grid, format_option("gsd")
    if grid.gsd is None and grid.is_georeferenced:
        return f"map coordinates without a CRS have no unit; assign a CRS, or set {option}"
    if grid.gsd is None:
        assumed_gsd = spec.gsd and (spec.source_gsd or spec.gsd)
        scale = f"a GSD of {assumed_gsd:g} m is assumed" if assumed_gsd else "sizes are in pixels"
        return f"no georeference, so {scale}; set the true GSD with {option}"
    if grid.stated_gsd and abs(grid.gsd / grid.stated_gsd - 1) > 0.02:
        return f"georeferenced, so {option} is ignored"
    return None


def _create_memory_dataset(array: np.ndarray) -> DatasetReader:
    """Copy `array` into GDAL, so that bands, depth and alpha follow the rules for files."""
    height, width, count = array.shape
    with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
        dataset = rasterio.open("array", "w+", "MEM", width, height, count, dtype=array.dtype)
    dataset.write(np.asarray(array).transpose(2, 0, 1))
    if count == 4 and array.dtype == np.uint8:
        dataset.colorinterp = [ColorInterp[name] for name in ("red", "green", "blue", "alpha")]
    if np.ma.is_masked(array):
        dataset.write_mask(~np.ma.getmaskarray(array).all(axis=2))
    return dataset
