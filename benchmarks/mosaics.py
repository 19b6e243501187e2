"""Mosaics of any size, assembled from the real NEON plots."""

from itertools import product
from pathlib import Path

import numpy as np
import rasterio

from phytolens.formats.rasters import open_raster

PLOT_SIDE = 400
TILE_SIDE = 200
LAYOUTS = {
    "tiles, deflate": {"tiled": True, "compress": "deflate", "zlevel": 1},
    "tiles, JPEG": {"tiled": True, "compress": "jpeg", "photometric": "ycbcr", "jpeg_quality": 90},
    "strips, uncompressed": {},
    "strips, JPEG": {"compress": "jpeg", "photometric": "ycbcr", "jpeg_quality": 90},
}


def list_plot_files(data: Path) -> list[Path]:
    return sorted((data / "crowns" / "neon-benchmark").glob("*/*.tif"))


def write_mosaic(data: Path, path: Path, side: int, layout: str) -> Path:
    """A GeoTIFF of 0.1 m pixels with no overviews: plots drawn at random, and rotated."""
    plots = [open_raster(file).read()[0] for file in list_plot_files(data)]
    plots = [plot for plot in plots if plot.shape[:2] == (PLOT_SIDE, PLOT_SIDE)]
    random = np.random.default_rng(0)
    transform = rasterio.Affine(0.1, 0, 255_000, 0, -0.1, 4_110_000)
    header = ("GTiff", side, side, 3, "EPSG:32611", transform, "uint8")
    with rasterio.open(path, "w", *header, bigtiff="IF_SAFER", **LAYOUTS[layout]) as mosaic:
        for top in range(0, side, PLOT_SIDE):
            indices = random.integers(len(plots), size=-(-side // PLOT_SIDE))
            row = np.hstack([np.rot90(plots[index], random.integers(4)) for index in indices])
            row = row[: side - top, :side].transpose(2, 0, 1)
            mosaic.write(row, window=((top, top + row.shape[1]), (0, side)))
    return path


def split_mosaic(path: Path, directory: Path) -> Path:
    """Write a mosaic as adjoining GeoTIFFs of `TILE_SIDE` pixels."""
    directory.mkdir()
    with rasterio.open(path) as mosaic:
        for top, left in product(*(range(0, side, TILE_SIDE) for side in mosaic.shape)):
            window = rasterio.windows.Window(left, top, TILE_SIDE, TILE_SIDE)
            pixels, transform = mosaic.read(window=window), mosaic.window_transform(window)
            header = ("GTiff", *pixels.shape[::-1], mosaic.crs, transform, "uint8")
            with rasterio.open(directory / f"{top}-{left}.tif", "w", *header) as tile:
                tile.write(pixels)
    return directory
