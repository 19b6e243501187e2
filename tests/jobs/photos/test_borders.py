import cv2
import numpy as np
import pytest

from phytolens.formats.images import read_image
from phytolens.jobs.photos.borders import find_valid_area
from tests.support.photos import crop_to_circle, street

BLANKS = [(0, 0, 0), (255, 255, 255), (128, 128, 128)]


def compress_jpeg(pixels):
    return cv2.imdecode(cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 85])[1], 1)


def assert_valid_area(pixels, expected, tolerance=0.012):
    assert np.mean(find_valid_area(compress_jpeg(pixels)) != expected) < tolerance


def add_bars(pixels, bars, colour):
    inside = cv2.copyMakeBorder(np.ones(pixels.shape[:2], np.uint8), *bars, cv2.BORDER_CONSTANT)
    return cv2.copyMakeBorder(pixels, *bars, cv2.BORDER_CONSTANT, value=colour), inside > 0


@pytest.mark.parametrize("colour", BLANKS)
@pytest.mark.parametrize("bars", [(43, 43, 0, 0), (0, 0, 61, 50), (21, 30, 45, 18)])
def test_bars(colour, bars):
    assert_valid_area(*add_bars(street(480, 360), bars, colour))


def test_single_black_bar():
    assert_valid_area(*add_bars(street(480, 360), (0, 50, 0, 90), (0, 0, 0)))


@pytest.mark.parametrize("colour", BLANKS)
@pytest.mark.parametrize(("width", "radius"), [(360, 0.5), (360, 0.4), (540, 0.48), (540, 0.65)])
def test_fisheye_views(colour, width, radius):
    assert_valid_area(*crop_to_circle(street(width, 360), colour, radius))


def test_fisheye_includes_dark_rim_and_excludes_caption():
    pixels = street(540, 360)
    pixels[120:220, :200] = 3
    pixels, inside = crop_to_circle(pixels, (8, 8, 8))
    cv2.putText(pixels, "12:00", (20, 340), cv2.FONT_HERSHEY_SIMPLEX, 0.7, (255, 255, 255), 2)
    assert_valid_area(pixels, inside)


def test_the_wavy_margin_of_a_stitched_panorama():
    rows, columns = np.mgrid[:300, :760]
    inside = np.abs(rows - 150) < 120 + 20 * np.sin(columns / 50)
    assert_valid_area(street(760, 300) * inside[..., None], inside, tolerance=0.03)


def test_overexposed_sky_is_not_a_border():
    pixels = street(480, 360)
    pixels[:90] = 255
    assert find_valid_area(pixels).all()
    pixels[20:90, :100] = 60
    assert_valid_area(*add_bars(pixels, (40, 40, 0, 0), (255, 255, 255)))


def test_gradual_black_is_not_a_border():
    rows, columns = np.mgrid[:360, :480]
    light = np.exp(-(((rows - 300) / 110) ** 2) - ((columns - 200) / 260) ** 2)
    assert find_valid_area((street(480, 360) * light[..., None]).astype(np.uint8)).all()


@pytest.mark.parametrize("shape", [(1, 1), (2, 300), (300, 2), (90, 120)])
def test_only_black_frame_is_entirely_invalid(shape):
    assert not find_valid_area(np.full((*shape, 3), 2, np.uint8)).any()
    assert find_valid_area(np.full((*shape, 3), (40, 150, 50), np.uint8)).all()


@pytest.mark.slow
def test_real_photos_have_only_added_borders(public_data):
    streets = public_data / "streets"
    photos = sorted(streets.glob("camvid/train/*.jpg"))[::6]
    for photo in photos + sorted(public_data.glob("trees/park-trees/train/*.jpg"))[::4]:
        pixels = read_image(photo, 768)
        assert find_valid_area(pixels).mean() > 0.99, photo
        assert_valid_area(*crop_to_circle(pixels), tolerance=0.02)
        assert_valid_area(*add_bars(pixels, (70, 70, 0, 0), (0, 0, 0)), tolerance=0.02)
