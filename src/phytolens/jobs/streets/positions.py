"""The table of coordinates, headings and viewpoints that comes with downloaded street imagery."""

from collections.abc import Sequence

from phytolens.core.errors import InputError, emit_warning
from phytolens.formats.records import Record
from phytolens.formats.tables import Row, TableSource, read_table
from phytolens.jobs.photos.batch import abbreviate_names
from phytolens.jobs.photos.finder import PhotoFinder
from phytolens.jobs.photos.photo import Photo

_COLUMN_NAMES = {
    "image": ("image", "image_path", "filename", "file"),
    "lon": ("lon", "longitude", "lng"),
    "lat": ("lat", "latitude"),
    "heading_deg": ("heading_deg", "heading", "compass_angle"),
    "viewpoint_id": ("viewpoint_id", "viewpoint", "pano_id"),
}
"""The accepted names of each column, in order of precedence."""


def read_positions(source: TableSource, photos: Sequence[Photo]) -> dict[str, Record]:
    """Return the cells that the table gives each photo, by the photo's `image_path`."""
    all_names = [name for names in _COLUMN_NAMES.values() for name in names]
    table = read_table(source, (), all_names, _COLUMN_NAMES["lon"] + _COLUMN_NAMES["lat"])
    columns = {
        key: next((name for name in names if name in table.columns), "")
        for key, names in _COLUMN_NAMES.items()
    }
    for key in ("image", "lon", "lat"):
        if not columns[key]:
            raise InputError(f"{table.path}: no column called {' or '.join(_COLUMN_NAMES[key])}.")
    finder = PhotoFinder([photo.name for photo in photos])
    positions: dict[str, Record] = {}
    unmatched_names = []
    for row in table:
        name, cells = row.get_text(columns["image"]), _parse_row(row, columns)
        match finder.find_matches(name):
            case []:
                unmatched_names.append(name or f"line {row.line}")
            case [photo_name]:
                if positions.setdefault(photo_name, cells) != cells:
                    raise row.build_error(
                        f"{photo_name} has other values in an earlier row. Keep one."
                    )
            case [first, second, *_]:
                raise row.build_error(
                    f"{name!r} may be {first} or {second}. Write the full image_path."
                )
    unlisted_names = [photo.name for photo in photos if photo.name not in positions]
    if unmatched_names:
        emit_warning(f"Position rows with no photo: {abbreviate_names(unmatched_names)}.")
    if unlisted_names:
        emit_warning(f"Photos with no position row: {abbreviate_names(unlisted_names)}.")
    return positions


def _parse_row(row: Row, columns: dict[str, str]) -> Record:
    """Empty cells are left out, so that EXIF coordinates still apply."""
    lon, lat, heading = (row.parse_number(columns[key]) for key in ("lon", "lat", "heading_deg"))
    if (lon is None) != (lat is None) or abs(lon or 0) > 180 or abs(lat or 0) > 90:
        raise row.build_error(f"lon is {lon} and lat is {lat}. Expected both, in WGS 84 degrees.")
    cells = {
        "lon": lon,
        "lat": lat,
        "heading_deg": None if heading is None else heading % 360,
        "viewpoint_id": row.get_text(columns["viewpoint_id"]) or None,
    }
    return {column: value for column, value in cells.items() if value is not None}
