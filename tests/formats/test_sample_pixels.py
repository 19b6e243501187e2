import numpy as np
import pytest
import rasterio
from PIL import Image

from phytolens.core.grid import Window
from phytolens.core.sample import Sample
from phytolens.formats.sample_pixels import HeaderReader, read_header, read_pixels
from tests.support.label_sets import NORTH_UP, write_file, write_mosaic, write_photo


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_windows_scale_and_overhang(tmp_path, name):
    pixels = np.random.default_rng(0).integers(1, 255, (40, 60, 3), np.uint8)
    sample = Sample(name, write_file(tmp_path / name, pixels), 60, 40)
    assert np.array_equal(read_pixels(sample), pixels)
    assert np.array_equal(read_pixels(sample, window=Window(5, 10, 25, 40)), pixels[10:, 5:25])
    halved = pixels.reshape(20, 2, 30, 2, 3).mean(axis=(1, 3))
    assert np.abs(read_pixels(sample, 0.5) - halved).max() <= 1
    overhanging = read_pixels(sample, window=Window(50, -10, 70, 10))
    assert np.array_equal(overhanging[11:, :9], pixels[1:10, 50:59])
    assert not overhanging[:10].any()


def test_exif_orientation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (60, 40)).save(tmp_path / "a.jpg", exif=exif)
    assert read_header(tmp_path / "a.jpg")[:2] == (40, 60)
    assert read_pixels(Sample("a.jpg", tmp_path / "a.jpg", 40, 60)).shape == (60, 40, 3)


def test_world_file_gives_a_georeference(tmp_path):
    write_file(tmp_path / "a.pgw", "0.5\n0\n0\n-0.5\n100.25\n199.75\n")
    assert read_header(write_photo(tmp_path / "a.png")).grid.transform == (
        0.5,
        0,
        100,
        0,
        -0.5,
        200,
    )


def test_many_headers_equal_what_gdal_reads(tmp_path):
    read = HeaderReader()
    turns = [rasterio.Affine.identity(), rasterio.Affine.scale(2), rasterio.Affine.rotation(20)]
    for index in range(24):
        shift = rasterio.Affine.translation(index * 1000.5, index * -77)
        crs = ["EPSG:32611", "EPSG:3857"][index % 2]
        path = write_mosaic(
            tmp_path / f"{index}.tif", 8, 6, shift @ NORTH_UP @ turns[index % 3], crs
        )
        if index >= 12:
            with rasterio.open(path, "r+") as raster:
                raster.update_tags(AREA_OR_POINT="Point")
        quick, full = read(path).grid, read_header(path).grid
        assert quick.crs == full.crs
        assert quick.transform == pytest.approx(full.transform, abs=1e-8, rel=0)
