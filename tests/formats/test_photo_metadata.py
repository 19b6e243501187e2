from datetime import datetime

import numpy as np
import pytest
from PIL.ExifTags import GPS, IFD, Base
from PIL.TiffImagePlugin import IFDRational

from phytolens.formats.photo_metadata import PhotoMetadata, read_metadata
from tests.support.photos import build_exif, build_panorama_xmp, save, street


def read_saved_metadata(tmp_path, suffix="jpg", **options):
    return read_metadata(save(tmp_path / f"x.{suffix}", street(), **options))


def test_a_photo_without_tags(tmp_path):
    assert read_saved_metadata(tmp_path) == PhotoMetadata(160, 120)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_positions_in_every_hemisphere(tmp_path, suffix):
    for position in np.random.default_rng(0).uniform((-180, -90), (180, 90), (8, 2)):
        actual = read_saved_metadata(tmp_path, suffix, exif=build_exif(position=position).tobytes())
        assert (actual.lon, actual.lat) == pytest.approx(position, abs=1e-7)


@pytest.mark.parametrize("value", [(0, 0, 0), (IFDRational(0, 0),) * 3, (200, 0, 0)])
def test_missing_gps_fix_gives_no_position(tmp_path, value):
    exif = build_exif(position=(1, 1))
    exif.get_ifd(IFD.GPSInfo).update({GPS.GPSLongitude: value, GPS.GPSLatitude: value})
    actual = read_saved_metadata(tmp_path, exif=exif)
    assert (actual.lon, actual.lat) == (None, None)


@pytest.mark.parametrize(("status", "expected"), [("A", 7.0), ("V", None)])
def test_void_gps_status_gives_no_position(tmp_path, status, expected):
    exif = build_exif(position=(7, 50))
    exif.get_ifd(IFD.GPSInfo)[GPS.GPSStatus] = status
    assert read_saved_metadata(tmp_path, exif=exif).lon == expected


def test_capture_time_with_its_fraction_and_zone(tmp_path):
    exif = build_exif(time="2024:05:06 07:08:09")
    exif[Base.DateTime] = "2025:01:01 00:00:00"
    assert read_saved_metadata(tmp_path, exif=exif).time == datetime(2024, 5, 6, 7, 8, 9)
    exif.get_ifd(IFD.Exif).update(
        {Base.SubsecTimeOriginal: "25", Base.OffsetTimeOriginal: "-03:30"}
    )
    assert (
        read_saved_metadata(tmp_path, exif=exif).time.isoformat()
        == "2024-05-06T07:08:09.250000-03:30"
    )


@pytest.mark.parametrize("time", ["0000:00:00 00:00:00", "    :  :     :  :  ", "soon"])
def test_an_unset_clock_gives_no_time(tmp_path, time):
    assert read_saved_metadata(tmp_path, exif=build_exif(time=time)).time is None


def test_lens_tags_and_upright_size(tmp_path):
    exif = build_exif(orientation=6)
    exif[Base.Make] = "Canon "
    exif.get_ifd(IFD.Exif).update(
        {
            Base.FocalLength: 4.5,
            Base.FocalLengthIn35mmFilm: 0,
            Base.FocalPlaneXResolution: 2540.0,
            Base.FocalPlaneResolutionUnit: 2,
            Base.ExifImageWidth: 4000,
            Base.ExifImageHeight: 3000,
        }
    )
    assert read_saved_metadata(tmp_path, exif=exif) == PhotoMetadata(
        120, 160, make="Canon", focal_mm=4.5, sensor_px_per_mm=100, sensor_long_side_px=4000
    )


CROP = {"FullPanoHeightPixels": 1800, "CroppedAreaImageHeightPixels": 900}


@pytest.mark.parametrize(
    ("xmp", "elevations"),
    [
        (build_panorama_xmp(), (90, -90)),
        (b"<GPano:ProjectionType>equirectangular</GPano:ProjectionType>", (90, -90)),
        (build_panorama_xmp(**CROP, CroppedAreaTopPixels=300), (60, -30)),
        (build_panorama_xmp(ProjectionType="cylindrical"), None),
    ],
)
def test_panorama_tags(tmp_path, xmp, elevations):
    assert read_saved_metadata(tmp_path, xmp=xmp).panorama == elevations
