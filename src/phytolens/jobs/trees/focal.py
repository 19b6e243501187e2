"""A photo's focal length in pixels, from its EXIF tags."""

import math

from phytolens.formats.photo_metadata import PhotoMetadata

FILM_DIAGONAL_MM = math.hypot(36, 24)
MAIN_LENS_MM = (22, 30)
"""The 35 mm equivalents of phones' main cameras."""
LARGE_SENSORS_MM = ((13, 13.4), (17.2, 18.8), (22, 24), (27.8, 28.8), (35.5, 37), (43.6, 44.2))
SMALL_SENSOR_MM = (4, 10)
SMALL_SENSOR_PX_PER_MM = 330


def estimate_focal_length(photo: PhotoMetadata) -> float | None:
    """Return the focal length in the photo's current pixels, or None if the tags are ambiguous."""
    long_side, short_side = max(photo.width, photo.height), min(photo.width, photo.height)
    if photo.focal_35mm:
        equivalent = _apply_digital_zoom(photo.focal_35mm, photo.digital_zoom or 1.0, photo.make)
        # A wide format such as 16:9 is cropped from a 4:3 sensor, to whose diagonal the tag refers.
        full_short_side = 0.75 * long_side if long_side > 1.55 * short_side else short_side
        return equivalent and equivalent * math.hypot(long_side, full_short_side) / FILM_DIAGONAL_MM
    if photo.focal_mm and photo.sensor_px_per_mm:
        sensor_mm = (photo.sensor_long_side_px or long_side) / photo.sensor_px_per_mm
        if _is_plausible_sensor(sensor_mm, photo.sensor_px_per_mm):
            return photo.focal_mm * long_side / sensor_mm
    return None


def _apply_digital_zoom(equivalent: float, zoom: float, make: str) -> float | None:
    """Some makers include digital zoom in the 35 mm equivalent, and others do not."""
    if zoom < 1.02 or make.casefold().startswith("apple"):
        return equivalent
    if equivalent / zoom < MAIN_LENS_MM[0]:
        return equivalent * zoom
    return equivalent if equivalent / zoom <= MAIN_LENS_MM[1] else None


def _is_plausible_sensor(long_side_mm: float, px_per_mm: float) -> bool:
    """An editor that shrinks a photo may update its size tags and not its sensor's resolution."""
    if (
        px_per_mm >= SMALL_SENSOR_PX_PER_MM
        and SMALL_SENSOR_MM[0] <= long_side_mm <= SMALL_SENSOR_MM[1]
    ):
        return True
    return any(low <= long_side_mm <= high for low, high in LARGE_SENSORS_MM)
