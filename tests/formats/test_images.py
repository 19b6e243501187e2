import os
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from phytolens.core.errors import InputError
from phytolens.formats import images
from phytolens.formats.images import find_images, lacks_colour, read_image, read_image_size
from tests.support.photos import build_exif, save, street


def list_names(*inputs):
    return [image.name for image in find_images(inputs)]


def touch(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()


def assert_pixels_close(pixels, expected):
    assert pixels.dtype == np.uint8
    assert pixels.shape == expected.shape
    assert np.abs(pixels.astype(int) - expected).mean() < 3


def test_finds_photos_of_any_name_in_natural_order(tmp_path):
    names = ["a/x.jpg", "Allée 1.JPG", "b/x.jpg", "f2.png", "f10.png", "街道.WebP"]
    touch(tmp_path, *names)
    assert list_names(tmp_path) == names


def test_hidden_and_system_files_are_skipped(tmp_path):
    ignored_names = ["Thumbs.db", "._x.jpg", ".cache/y.jpg", "__MACOSX/y.jpg", "x.jpg.xmp", "a.txt"]
    touch(tmp_path, "x.jpg", "album.jpg/z.png", *ignored_names)
    assert list_names(tmp_path) == ["album.jpg/z.png", "x.jpg"]


@pytest.mark.parametrize("output", ["results", "."])
def test_output_masks_are_skipped(tmp_path, output):
    touch(tmp_path, "x.jpg")
    touch(tmp_path / output, ".phytolens/manifest.json", "masks/x.png")
    assert list_names(tmp_path) == ["x.jpg"]


def test_colliding_names_use_common_ancestor(tmp_path):
    touch(tmp_path, "a/x.jpg", "b/x.jpg", "c/y.jpg")
    assert list_names(tmp_path / "a", tmp_path / "c") == ["x.jpg", "y.jpg"]
    assert list_names(tmp_path / "a", tmp_path / "b") == ["a/x.jpg", "b/x.jpg"]
    assert list_names(tmp_path / "a", tmp_path / "a/x.jpg") == ["x.jpg"]


def test_symlinks_are_followed_without_cycles(tmp_path):
    touch(tmp_path, "elsewhere/x.jpg", "in/y.jpg")
    (tmp_path / "in/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "in/loop").symlink_to(tmp_path / "in")
    assert list_names(tmp_path / "in") == ["linked/x.jpg", "y.jpg"]


def test_non_utf8_name_is_escaped(tmp_path):
    touch(tmp_path, os.fsdecode(b"all\xe9e.jpg"))
    assert list_names(tmp_path)[0].encode() == rb"all\xe9e.jpg"


def test_empty_or_missing_input_is_rejected(tmp_path):
    with pytest.raises(InputError, match="No images in"):
        find_images([tmp_path])
    with pytest.raises(InputError, match="absent does not exist"):
        find_images([tmp_path / "absent"])


def test_image_count_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "MAX_IMAGES", 2)
    touch(tmp_path, "a.jpg", "b.jpg", "c.jpg")
    with pytest.raises(InputError, match="Split the input"):
        find_images([tmp_path])


def test_heic_fails_unless_converted_copy_exists(tmp_path, caplog):
    touch(tmp_path, "a.HEIC", "b.heic", "b.jpg")
    with caplog.at_level("INFO"):
        assert list_names(tmp_path) == ["a.HEIC", "b.jpg"]
    assert "1 HEIC or raw" in caplog.text
    with pytest.raises(InputError, match=r"a\.HEIC: .*Export it as JPEG"):
        read_image(tmp_path / "a.HEIC")


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "avif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(tmp_path, suffix, orientation):
    upright = Image.fromarray(street())
    # Turning by the inverse orientation gives the pixels as a camera stores them.
    upright.getexif()[0x0112] = {6: 8, 8: 6}.get(orientation, orientation)
    stored = np.array(ImageOps.exif_transpose(upright))
    options = {"subsampling": "4:4:4"} if suffix == "avif" else {}
    path = tmp_path / f"x.{suffix}"
    Image.fromarray(stored).save(path, exif=build_exif(orientation), **options)
    assert read_image_size(path) == (160, 120)
    assert_pixels_close(read_image(path), street())
    assert_pixels_close(read_image(path, 80), street(80, 60))


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("P", "png"), ("P", "gif"), ("CMYK", "jpg"), ("CMYK", "tif"), ("RGBA", "png"), ("RGB", "bmp")],
)
def test_colour_modes(tmp_path, mode, suffix):
    image = Image.fromarray(street()).convert(mode, palette=Image.Palette.ADAPTIVE)
    image.save(tmp_path / f"x.{suffix}")
    pixels = read_image(tmp_path / f"x.{suffix}")
    assert_pixels_close(pixels, street())
    assert not lacks_colour(pixels)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("channels", [np.s_[:], np.s_[1]])
def test_16_bit_file_gives_8_bit_pixels(tmp_path, suffix, channels):
    path = tmp_path / f"x.{suffix}"
    cv2.imwrite(str(path), street()[..., ::-1][..., channels].astype(np.uint16) * 257)
    expected = np.broadcast_to(np.atleast_3d(street()[..., channels]), (120, 160, 3))
    assert np.array_equal(read_image(path), expected)
    assert lacks_colour(read_image(path)) == (channels == 1)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("bit_depth", [8, 10, 12, 14])
@pytest.mark.parametrize("orientation", [1, 6])
def test_lower_bit_depth_in_16_bit_file_is_scaled(tmp_path, suffix, bit_depth, orientation):
    path = tmp_path / f"x.{suffix}"
    values = (street() / 255 * (2**bit_depth - 1)).round().astype(np.uint16)
    if orientation == 1:
        cv2.imwrite(str(path), values[..., ::-1])
    elif suffix == "png":
        exif = np.frombuffer(build_exif(orientation).tobytes()[6:], np.uint8)
        cv2.imwriteWithMetadata(
            path, np.rot90(values)[..., ::-1], [cv2.IMAGE_METADATA_EXIF], [exif]
        )
    else:
        cv2.imwrite(str(path), np.rot90(values)[..., ::-1])
        # Reuse the entry of the optional PlanarConfiguration tag (284) for Orientation (274).
        entries = (struct.pack("<HHII", tag, 3, 1, value) for tag, value in [(284, 1), (274, 6)])
        path.write_bytes(path.read_bytes().replace(*entries))
    assert np.array_equal(read_image(path), street())


def test_dark_16_bit_photo_is_not_stretched(tmp_path):
    cv2.imwrite(str(tmp_path / "x.tif"), (street() // 64).astype(np.uint16) * 257)
    assert read_image(tmp_path / "x.tif").max() == 3


@pytest.mark.parametrize("noise_level", [40, 200, 2500])
def test_16_bit_night_frame_stays_dark(tmp_path, noise_level):
    noise = np.random.default_rng(0).uniform(0, noise_level, (120, 160, 3))
    cv2.imwrite(str(tmp_path / "x.tif"), cv2.blur(noise, (2, 2)).astype(np.uint16))
    assert read_image(tmp_path / "x.tif").max() <= 10


def test_transparent_pixels_are_black(tmp_path):
    alpha = np.full((120, 160), 255, np.uint8)
    alpha[:10] = 0
    pixels = read_image(save(tmp_path / "x.png", np.dstack([street(), alpha])))
    assert not pixels[:10].any()
    assert np.array_equal(pixels[10:], street()[10:])


@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize("side", [96, 400, 1200])
def test_reading_at_a_size_equals_resizing(tmp_path, suffix, side):
    path = save(tmp_path / f"x.{suffix}", street(801, 601))
    expected = Image.open(path).resize((side, round(side * 601 / 801)), Image.Resampling.BOX)
    assert_pixels_close(read_image(path, side), np.array(expected))


def test_corrupt_exif_is_ignored(tmp_path):
    for suffix in ("jpg", "png", "webp"):
        path = save(tmp_path / f"x.{suffix}", street(), exif=b"Exif\0\0nonsense at length")
        assert_pixels_close(read_image(path), street())


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "avif"])
@pytest.mark.parametrize("fraction", [0, 0.01, 0.6])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_truncated_file_error_includes_path(tmp_path, suffix, fraction):
    noise = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    path = tmp_path / f"cut.{suffix}"
    Image.fromarray(noise).save(path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * fraction)])
    with pytest.raises(InputError, match=f"cut.{suffix}"):
        read_image(path)


@pytest.mark.parametrize("side", [16_000, 1_000_000])
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_pixel_limit_is_checked_from_header(tmp_path, side):
    path = save(tmp_path / "huge.png", street())
    data = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    path.write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    with pytest.raises(InputError, match=r"huge\.png has over 250 megapixels"):
        read_image(path)
