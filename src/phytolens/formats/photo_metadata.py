"""A photo's capture time, position and lens data, from EXIF and XMP."""

import math
import re
import struct
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

from phytolens.formats.images import ImageSource, get_upright_size, open_image, read_exif

_MM_PER_RESOLUTION_UNIT = {2: 25.4, 3: 10.0, 4: 1.0, 5: 0.001}


@dataclass(frozen=True)
class PhotoMetadata:
    width: int
    height: int
    """Of the upright photo."""
    time: datetime | None = None
    """The camera's clock at capture, with a time zone only where EXIF gives one."""
    lon: float | None = None
    lat: float | None = None
    make: str = ""
    focal_mm: float | None = None
    focal_35mm: float | None = None
    sensor_px_per_mm: float | None = None
    sensor_long_side_px: float | None = None
    """The longer side as the camera saved it, to which `sensor_px_per_mm` refers."""
    digital_zoom: float | None = None
    panorama: tuple[float, float] | None = None
    """For a photo tagged as equirectangular: the elevation of its top and bottom, in degrees."""


def read_metadata(source: ImageSource) -> PhotoMetadata:
    """Read the header alone. A tag that is missing or invalid gives None."""
    with open_image(source) as image:
        exif = read_exif(image)
        tags = {**exif, **_read_ifd(exif, IFD.Exif)}
        lon, lat = _parse_position(_read_ifd(exif, IFD.GPSInfo))
        resolution = _parse_positive(tags.get(Base.FocalPlaneXResolution))
        unit = _MM_PER_RESOLUTION_UNIT.get(tags.get(Base.FocalPlaneResolutionUnit, 2))
        sides = [
            _parse_positive(tags.get(tag)) for tag in (Base.ExifImageWidth, Base.ExifImageHeight)
        ]
        return PhotoMetadata(
            *get_upright_size(image),
            time=_parse_capture_time(tags),
            lon=lon,
            lat=lat,
            make=str(tags.get(Base.Make, "")).strip(" \0"),
            focal_mm=_parse_positive(tags.get(Base.FocalLength)),
            focal_35mm=_parse_positive(tags.get(Base.FocalLengthIn35mmFilm)),
            sensor_px_per_mm=resolution / unit if resolution and unit else None,
            sensor_long_side_px=max(filter(None, sides), default=None),
            digital_zoom=_parse_positive(tags.get(Base.DigitalZoomRatio)),
            panorama=_parse_panorama_elevations(image.info.get("xmp", b"")),
        )


def _read_ifd(exif: Image.Exif, tag: IFD) -> dict[int, Any]:
    try:
        return exif.get_ifd(tag)
    except SyntaxError, ValueError, OSError, struct.error:
        return {}


def _parse_positive(value: Any) -> float | None:
    try:
        return float(value) if 0 < float(value) < math.inf else None
    except TypeError, ValueError:
        return None


def _parse_capture_time(tags: dict[int, Any]) -> datetime | None:
    # `DateTime` comes last, since editors set it to the time of the edit.
    for time_tag, fraction_tag, zone_tag in (
        (Base.DateTimeOriginal, Base.SubsecTimeOriginal, Base.OffsetTimeOriginal),
        (Base.DateTimeDigitized, Base.SubsecTimeDigitized, Base.OffsetTimeDigitized),
        (Base.DateTime, Base.SubsecTime, Base.OffsetTime),
    ):
        fields = re.findall(r"[0-9]+", str(tags.get(time_tag, "")))[:6]
        fraction = re.match(r"[0-9]+", str(tags.get(fraction_tag, "")))
        zone = re.match(r"[+-][01][0-9]:[0-5][0-9]", str(tags.get(zone_tag, "")))
        try:
            text = "{}-{:0>2}-{:0>2}T{:0>2}:{:0>2}:{:0>2}".format(*fields)
            text += (f".{fraction[0]}" if fraction else "") + (zone[0] if zone else "")
            return datetime.fromisoformat(text)
        except IndexError, ValueError:
            continue
    return None


def _parse_position(gps: dict[int, Any]) -> tuple[float | None, float | None]:
    lon = _parse_degrees(gps.get(GPS.GPSLongitude), gps.get(GPS.GPSLongitudeRef), negative="W")
    lat = _parse_degrees(gps.get(GPS.GPSLatitude), gps.get(GPS.GPSLatitudeRef), negative="S")
    # Cameras without a fix write zeros, 0/0, or the status V (void).
    is_void = str(gps.get(GPS.GPSStatus, "")).upper().startswith("V")
    if not is_void and abs(lon) <= 180 and abs(lat) <= 90 and (lon or lat):
        return round(lon, 8), round(lat, 8)
    return None, None


def _parse_degrees(value: Any, hemisphere: Any, negative: str) -> float:
    try:
        degrees, *rest = map(float, value if isinstance(value, tuple) else (value,))
    except TypeError, ValueError:
        return math.nan
    # Writers of decimal degrees or minutes may fill the later fields with 0/0.
    size = abs(degrees) + sum(part / 60**n for n, part in enumerate(rest, 1) if part > 0)
    return -size if degrees < 0 or negative in str(hemisphere).upper() else size


def _parse_panorama_elevations(xmp: bytes | str) -> tuple[float, float] | None:
    """Parse the Photo Sphere tags, which may be attributes or elements."""
    text = xmp if isinstance(xmp, str) else xmp.decode(errors="replace")
    tags = dict(re.findall(r"""GPano:(\w+)\s*(?:=\s*["']|>)\s*([\w.]+)""", text))
    if tags.get("ProjectionType", "").lower() != "equirectangular":
        return None
    full = _parse_positive(tags.get("FullPanoHeightPixels"))
    height = _parse_positive(tags.get("CroppedAreaImageHeightPixels"))
    top = _parse_positive(tags.get("CroppedAreaTopPixels")) or 0.0
    if not full or not height or top >= full:
        return 90.0, -90.0
    return 90 - 180 * top / full, max(90 - 180 * (top + height) / full, -90.0)
