import pickle

import cv2
import numpy as np
import pytest
import rasterio
from rasterio.enums import ColorInterp, Resampling

from phytolens.core.errors import InputError
from phytolens.core.grid import Window
from phytolens.formats import rasters, scaled_raster
from phytolens.formats.raster_bands import Bands
from phytolens.formats.rasters import open_raster
from phytolens.formats.scaled_raster import ScaledRaster, StripCache
from phytolens.inference.execution import ordered_map
from tests.support.orchards import write_raster

RANDOM = np.random.default_rng(0)
IMAGE = cv2.resize(RANDOM.integers(0, 256, (30, 40, 3), np.uint8), (400, 300))
NEAR_INFRARED = IMAGE[::-1, :, :1].clip(40, None) - 40
RED, GREEN, BLUE = ColorInterp.red, ColorInterp.green, ColorInterp.blue


def read(path, **options):
    with open_raster(path, **options) as raster:
        return raster.read()


def difference(first, second):
    return np.abs(first.astype(int) - second).max()


@pytest.mark.parametrize(
    ("dtype", "gain", "offset"),
    [
        ("uint16", 257, 0),
        ("uint16", 1, 0),
        ("uint16", 16, 0),
        ("uint16", 10_000 / 255, 0),
        ("uint16", 100, 20_000),
        ("int16", 100, -12_000),
        ("float32", 1, 0),
        ("float32", 1 / 255, 0),
        ("float64", 0.0003, 0),
    ],
)
def test_8_bit_image_is_recovered_from_any_range(tmp_path, dtype, gain, offset):
    stored = (IMAGE.astype(float) * gain + offset).astype(dtype)
    pixels, valid = read(write_raster(tmp_path / "a.tif", stored))
    assert difference(pixels, IMAGE) <= (1 if offset == 0 else 255 - IMAGE.max() + 3)
    assert valid.all()


@pytest.mark.parametrize("white", [0.4, 1, 3000, 65535])
def test_16_bit_scaling_is_global_and_ignores_outliers(tmp_path, white):
    image = IMAGE.astype(np.float32) + RANDOM.random(IMAGE.shape, np.float32) - 0.5
    image[:, 200:] /= 3
    stored = image * (white / 255)
    stored[0, 0] = white * 50
    with open_raster(write_raster(tmp_path / "a.tif", stored)) as raster:
        whole, dark = raster.read()[0], raster.read((200, 0, 400, 300))[0]
    assert np.array_equal(dark, whole[:, 200:])
    assert whole.mean() == pytest.approx(image.mean(), rel=0.08)


def test_scaling_samples_sparse_imagery(tmp_path):
    stored = np.zeros((2000, 300, 3), np.uint16)
    stored[100:200] = IMAGE[:100, :300] * np.uint16(12)
    pixels, _ = read(write_raster(tmp_path / "a.tif", stored, nodata=0))
    assert difference(pixels[102:198], IMAGE[2:98, :300]) <= 1


@pytest.mark.parametrize(
    ("bands", "attribute", "value"),
    [
        (IMAGE[..., ::-1], "colorinterp", [BLUE, GREEN, RED]),
        (IMAGE[..., ::-1], "descriptions", ["Blue", "Green", "Red"]),
        (IMAGE, "colorinterp", [ColorInterp.gray, ColorInterp.undefined, ColorInterp.undefined]),
        (np.dstack([IMAGE, NEAR_INFRARED]), "colorinterp", [RED, GREEN, BLUE, ColorInterp.alpha]),
        (
            np.dstack([IMAGE[..., ::-1], NEAR_INFRARED, NEAR_INFRARED]),
            "descriptions",
            ["blue", "green", "red", "red edge", "NIR"],
        ),
    ],
)
def test_band_tags_are_used_and_infrared_is_not_alpha(tmp_path, bands, attribute, value):
    path = write_raster(tmp_path / "a.tif", bands, edit=lambda r: setattr(r, attribute, value))
    pixels, valid = read(path)
    assert np.array_equal(pixels, IMAGE)
    assert valid.all()


def test_false_colour_and_height_rasters_are_rejected(tmp_path):
    names = ["NIR", "Red", "Green"]
    path = write_raster(tmp_path / "a.tif", IMAGE, edit=lambda r: setattr(r, "descriptions", names))
    with pytest.raises(InputError, match="bands="):
        open_raster(path)
    with pytest.raises(InputError, match="chm="):
        open_raster(write_raster(tmp_path / "b.tif", IMAGE[..., 0].astype(np.float32)))


def test_palettes_and_greys_become_rgb(tmp_path):
    indices = IMAGE[..., 0]
    palette = {value: (value, 255 - value, 7, 255) for value in range(256)}
    path = write_raster(tmp_path / "a.tif", indices, edit=lambda r: r.write_colormap(1, palette))
    assert np.array_equal(read(path)[0], np.dstack([indices, 255 - indices, 0 * indices + 7]))
    grey = write_raster(tmp_path / "b.tif", indices)
    assert np.array_equal(read(grey)[0], np.dstack([indices] * 3))
    assert "no colour" in open_raster(grey).notes[0]


def test_window_may_overhang_and_be_scaled(tmp_path):
    raster = pickle.loads(pickle.dumps(open_raster(write_raster(tmp_path / "a.tif", IMAGE))))
    pixels, valid = raster.read((-100, 200, 100, 400), 0.5, fill=(1, 2, 3))
    assert (valid.shape, valid.sum(), valid[:50, 50:].all()) == ((100, 100), 2500, True)
    expected = cv2.resize(IMAGE[200:, :100], (50, 50), interpolation=cv2.INTER_AREA)
    assert np.array_equal(pixels[:49, 51:], expected[:49, 1:])
    assert (pixels[~valid] == (1, 2, 3)).all()


def test_overviews_are_used_with_their_mask(tmp_path):
    alpha = np.full(IMAGE.shape[:2], 255, np.uint8)
    alpha[:, 200:] = 0
    path = write_raster(tmp_path / "a.tif", IMAGE, edit=lambda r: r.write_mask(alpha))
    with rasterio.open(path, "r+") as raster:
        raster.build_overviews([2, 4, 8], Resampling.average)
    scaled = ScaledRaster.from_scale(open_raster(path), 0.2, 0.2)
    pixels, valid = scaled.read(scaled.grid.window, (0, 0, 0))
    assert (scaled.level, pixels.shape, valid.mean()) == (2, (60, 80, 3), 0.5)
    expected = cv2.resize(IMAGE, (80, 60), interpolation=cv2.INTER_AREA)
    assert np.abs(pixels.astype(int) - expected)[:, :39].mean() < 6


@pytest.mark.parametrize("scale", [0.2, 2 / 3, 1, 2.5])
def test_windows_and_chunks_give_the_pixels_of_one_resize(tmp_path, monkeypatch, scale):
    monkeypatch.setattr(rasters, "CHUNK_BYTES", 30_000 if scale <= 1 else 10**7)
    image = IMAGE[:, :390]
    scaled = ScaledRaster.from_scale(
        open_raster(write_raster(tmp_path / "a.tif", image)), scale, scale
    )
    method = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    whole = cv2.resize(image, None, fx=scale, fy=scale, interpolation=method)
    for _ in range(10):
        window = Window.from_points(RANDOM.uniform(0, scaled.size, (2, 2)))
        pixels, _ = scaled.read(window, (0, 0, 0))
        assert difference(pixels, whole[window.slices_in(scaled.grid.window)]) <= 1


@pytest.mark.parametrize("workers", [1, 3])
def test_strips_are_decoded_once_with_bounded_cache(tmp_path, monkeypatch, workers):
    image = np.tile(np.dstack([IMAGE, IMAGE[..., 0] * 0 + 255]), (3, 3, 1))
    image[500:600, 100:700, 3] = 0
    scaled = ScaledRaster.from_scale(open_raster(write_raster(tmp_path / "a.tif", image)), 0.5, 0.5)
    assert scaled.raster.in_strips
    frame = scaled.grid.window
    corners = [(left, top) for top in range(0, 450, 50) for left in range(0, 600, 70)]
    windows = [Window(x, y, x + 70, y + 50).buffer(9).intersection(frame) for x, y in corners]
    expected = [scaled.read(window, (0, 0, 0)) for window in windows]

    decoded, read_bands = [], Bands.read
    monkeypatch.setattr(Bands, "read", lambda *args: decoded.append(args[2]) or read_bands(*args))
    monkeypatch.setattr(scaled_raster, "CHUNK_BYTES", 200_000)
    monkeypatch.setattr(StripCache, "_CACHED_ROWS", 200)
    monkeypatch.setattr(StripCache, "_CACHED_BYTES", 0)
    cache = StripCache(scaled, tmp_path)
    actual = ordered_map(lambda w: scaled.read(w, (0, 0, 0), cache.fetch), windows, workers)
    for (pixels, valid), (true_pixels, true_valid) in zip(actual, expected, strict=True):
        assert np.array_equal(pixels, true_pixels)
        assert np.array_equal(valid, true_valid)
    cache.close()
    assert sum(window.width * window.height for window in decoded) == 900 * 1200


@pytest.mark.parametrize(
    ("side", "layout", "message"),
    [
        (3_000_000, {"blockxsize": 16384, "blockysize": 16384}, "The limits are"),
        (400_000, {"blockxsize": 4096, "blockysize": 4096}, "far too small"),
        (32_768, {"blockxsize": 32_768 // 2, "blockysize": 32_768}, "blocks of over"),
    ],
)
def test_oversized_headers_are_rejected(tmp_path, side, layout, message):
    options = {"dtype": "uint8", "tiled": True, "sparse_ok": True, "compress": "deflate"}
    transform = rasterio.Affine.scale(0.1)
    rasterio.open(
        tmp_path / "a.tif", "w", "GTiff", side, side, 3, None, transform, **options, **layout
    ).close()
    with pytest.raises(InputError, match=message):
        open_raster(tmp_path / "a.tif")
