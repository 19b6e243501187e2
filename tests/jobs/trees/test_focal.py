import pytest
from PIL import Image
from PIL.ExifTags import IFD, Base

from phytolens.formats.photo_metadata import read_metadata
from phytolens.jobs.trees.focal import estimate_focal_length
from tests.support.photos import build_exif

MAIN = 26 / 43.267 * 500  # A 26 mm equivalent on a 400 by 300 photo, whose diagonal is 500.
CANON = {"FocalLength": 18, "FocalPlaneXResolution": 6000 / 22.3 * 25.4}


@pytest.mark.parametrize(
    ("size", "tags", "expected"),
    [
        ((400, 300), {"FocalLengthIn35mmFilm": 26}, MAIN),
        ((400, 300), {"FocalLengthIn35mmFilm": 26, "Orientation": 6}, MAIN),
        ((150, 200), {"FocalLengthIn35mmFilm": 26, "ExifImageWidth": 4032}, MAIN / 2),
        ((400, 225), {"FocalLengthIn35mmFilm": 26}, MAIN),
        ((360, 240), {"FocalLengthIn35mmFilm": 50}, 500),
        ((400, 300), {"FocalLengthIn35mmFilm": 26, "DigitalZoomRatio": 0}, MAIN),
        ((400, 300), {"FocalLengthIn35mmFilm": 26, "DigitalZoomRatio": 2}, 2 * MAIN),
        ((400, 300), {"FocalLengthIn35mmFilm": 52, "DigitalZoomRatio": 2}, 2 * MAIN),
        ((400, 300), {"FocalLengthIn35mmFilm": 26, "DigitalZoomRatio": 2, "Make": "Apple"}, MAIN),
        ((400, 300), {"FocalLengthIn35mmFilm": 70, "DigitalZoomRatio": 1.5}, None),
        ((300, 200), CANON | {"ExifImageWidth": 6000}, 18 / 22.3 * 300),
        ((300, 200), CANON | {"ExifImageWidth": 1500}, None),
        ((400, 300), {"FocalLength": 4.25}, None),
        ((400, 300), {}, None),
    ],
)
def test_upright_resized_and_zoomed_photos(tmp_path, size, tags, expected):
    exif = build_exif()
    for name, value in tags.items():
        (exif if name in ("Orientation", "Make") else exif.get_ifd(IFD.Exif))[Base[name]] = value
    Image.new("RGB", size).save(tmp_path / "a.jpg", exif=exif)
    focal = estimate_focal_length(read_metadata(tmp_path / "a.jpg"))
    assert focal == (expected and pytest.approx(expected, rel=1e-3))
