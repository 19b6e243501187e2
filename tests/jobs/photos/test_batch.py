import numpy as np
import pytest
from PIL import Image

from phytolens.core.errors import InputError, PhytolensWarning
from phytolens.jobs.photos.batch import load_photo_model, map_photos
from phytolens.jobs.photos.photo import Photo, find_photos
from tests.support.photos import build_exif, save, street, write_colour_model


def read_all(images, long_side=None):
    return [photo.read_pixels(long_side) for photo in find_photos(images)]


def test_path_array_and_pil_image_give_same_pixels(tmp_path):
    upright = street()
    path = save(tmp_path / "a.png", np.rot90(upright), exif=build_exif(orientation=6))
    arrays = [upright, upright / 255, upright.astype(np.uint16) * 257, upright.astype(int)]
    for images in [path, str(path), tmp_path, Image.open(path), upright[None], *arrays]:
        np.testing.assert_array_equal(read_all(images), [upright])
    assert [photo.name for photo in find_photos(iter(arrays))] == ["0", "1", "2", "3"]


def test_pil_image_is_not_modified(tmp_path):
    image = Image.open(save(tmp_path / "a.jpg", street(), exif=build_exif(orientation=6)))
    assert read_all(image, 20)[0].shape == (20, 15, 3)
    assert (image.size, image.getexif()[0x0112]) == ((160, 120), 6)


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (np.zeros((3, 20, 20)), r"shape \(3, 20, 20\)"),
        ([street(), "a.jpg"], "only paths"),
        (None, "got NoneType"),
        ([], "at least one"),
    ],
)
def test_invalid_images_are_rejected(images, message):
    with pytest.raises(InputError, match=message):
        find_photos(images)


def test_failure_is_a_warning_unless_all_photos_fail(tmp_path):
    (tmp_path / "a.jpg").touch()
    with pytest.raises(InputError, match=r"a\.jpg"):
        list(map_photos(Photo.read_pixels, find_photos(tmp_path), 1))
    save(tmp_path / "b.jpg", street())
    with pytest.warns(PhytolensWarning, match=r"a\.jpg"):
        results = list(map_photos(Photo.read_pixels, find_photos(tmp_path), 1))
    assert [photo.name for photo, _ in results] == ["b.jpg"]


def test_model_for_another_task_is_rejected(tmp_path):
    with pytest.raises(InputError, match="needs outlines"):
        load_photo_model(write_colour_model(tmp_path / "m.onnx"), "instances")
