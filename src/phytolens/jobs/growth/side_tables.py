"""The layout table and the table of times."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from os import PathLike
from pathlib import PurePosixPath
from typing import Annotated

from annotated_types import Interval

from phytolens.core.errors import InputError, format_option
from phytolens.formats.tables import Row, TableSource, normalise_column_name, read_table
from phytolens.jobs.growth.name_times import DateOrder, infer_date_order, parse_time
from phytolens.jobs.growth.pots import Pots
from phytolens.jobs.growth.series import Series, Timestamp
from phytolens.jobs.photos.batch import abbreviate_names
from phytolens.jobs.photos.photo import Photo

_MAX_MM_PER_PX = 1_000_000
Scale = Annotated[float, Interval(gt=0, le=_MAX_MM_PER_PX)]

_SERIES = ("series", "folder")
_POT = ("plant_id", "pot", "pot_id", "plant")
_SCALE = ("mm_per_px", "mm_per_pixel", "scale")
_IMAGE = ("image_path", "image", "file", "filename", "name")
_TIME = ("time", "timestamp", "datetime", "date", "day")
PotKey = int | tuple[int, int] | None
"""An id, a row and a column, or None for every pot."""


def _find_column(names: Sequence[str], columns: Collection[str]) -> str:
    return next((name for name in names if name in columns), "")


@dataclass
class Layout:
    """The layout's rows, by series and pot. `unused` has those that matched no pot so far."""

    columns: dict[str, str] = field(default_factory=dict)
    """The user's own columns, and their names in the results."""
    rows: dict[tuple[str | None, PotKey], Row] = field(default_factory=dict)
    scale_column: str = ""
    unused: dict[int, Row] = field(default_factory=dict)

    def look_up(
        self, series: Series, pots: Pots, index: int
    ) -> tuple[dict[str, str], float | None]:
        """Return a pot's cells and scale. A row for the pot overrides one for its series."""
        cells: dict[str, str] = {}
        scale = None
        for pot in (None, index + 1, pots.get_cell(index)):
            for name in (None, series.directory, series.name):
                if row := self.rows.get((name, pot)):  # type: ignore[arg-type]
                    cells |= {
                        new: row.get_text(old)
                        for old, new in self.columns.items()
                        if row.get_text(old)
                    }
                    scale = row.parse_number(self.scale_column) or scale
                    self.unused.pop(row.line, None)
        return cells, scale


def read_layout(
    source: TableSource, series: Sequence[Series], reserved_columns: Collection[str]
) -> Layout:
    """Read the layout. An extra column with a reserved name gets the prefix `layout_`."""
    table = read_table(source, (), (*_SERIES, *_POT, *_SCALE, "row", "column"), _SCALE)
    series_column, pot_column, scale_column = (
        _find_column(names, table.columns) for names in (_SERIES, _POT, _SCALE)
    )
    has_cell_columns = {"row", "column"} <= set(table.columns)
    if not (series_column or pot_column or has_cell_columns):
        raise InputError(
            f"{table.path}: no column says which plant a row is for. "
            "Call one series, or plant_id, or give both row and column."
        )
    keys = {series_column, pot_column, scale_column}
    if has_cell_columns and not pot_column:
        keys |= {"row", "column"}
    reserved_keys = set(map(normalise_column_name, reserved_columns))
    layout = Layout(scale_column=scale_column)
    for name in (name for name in table.columns if name not in keys):
        layout.columns[name] = (
            f"layout_{name}" if normalise_column_name(name) in reserved_keys else name
        )
    names = _index_series_names(series)
    for row in table:
        scale = row.parse_number(scale_column)
        if scale is not None and not 0 < scale <= _MAX_MM_PER_PX:
            raise row.build_error(
                f"{scale_column} must be above 0 and at most {_MAX_MM_PER_PX:,}, in mm/pixel."
            )
        pot = _parse_index(row, pot_column) or (_parse_cell(row) if has_cell_columns else None)
        key = _match_series(row, series_column, names), pot
        if key in layout.rows and layout.rows[key].cells != row.cells:
            raise row.build_error(
                f"line {layout.rows[key].line} is for the same pots. Keep one of them."
            )
        layout.rows.setdefault(key, row)
    valid_names = {None, *(item.name for item in series), *(item.directory for item in series)}
    if not valid_names & {name for name, _ in layout.rows}:
        raise InputError(
            f"{table.path} has no row for these photos. "
            f"The series are {abbreviate_names([candidate.name for candidate in series], 8)}."
        )
    layout.unused = {row.line: row for row in layout.rows.values()}
    return layout


def _normalise_path(text: str) -> str:
    return str(PurePosixPath(text.replace("\\", "/"))).casefold()


def _list_path_suffixes(name: str) -> list[str]:
    parts = PurePosixPath(_normalise_path(name)).parts
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _index_series_names(series: Sequence[Series]) -> dict[str, set[str]]:
    """Map each spelling to the series, or directories of series, that it can refer to."""
    exact = {name for candidate in series for name in (candidate.name, candidate.directory)}
    names = defaultdict(set)
    for name in exact:
        for suffix in _list_path_suffixes(name):
            names[suffix].add(name)
    for candidate in series:
        names[candidate.frames[0].photo.path.resolve().parent.name.casefold()].add(
            candidate.directory
        )
    return dict(names) | {_normalise_path(name): {name} for name in exact}


def _match_series(row: Row, column: str, names: dict[str, set[str]]) -> str | None:
    text = row.get_text(column)
    if text in ("", "*"):
        return None
    matches = next(
        (names[key] for key in [*_list_path_suffixes(text), _normalise_path(text)] if key in names),
        set(),
    )
    if len(matches) > 1:
        raise row.build_error(
            f"{text} may be {' or '.join(sorted(matches)[:3])}. Write one of those."
        )
    return matches.copy().pop() if matches else text


def _parse_index(row: Row, column: str) -> int | None:
    if row.get_text(column) in ("", "*"):
        return None
    number = re.fullmatch(
        r"(?:pot|plant)?[\s_#]*([0-9]{1,6})(?:[.,]0+)?", row.get_text(column).lower()
    )
    if not number or int(number[1]) < 1:
        raise row.build_error(
            f"{column} is {row.get_text(column)!r}. Pots count from 1, row by row."
        )
    return int(number[1])


def _parse_cell(row: Row) -> tuple[int, int] | None:
    numbers = [
        ord(text.upper()) - 64 if re.fullmatch("[A-Za-z]", text) else _parse_index(row, name)
        for name in ("row", "column")
        for text in [row.get_text(name)]
    ]
    if numbers[0] and numbers[1]:
        return numbers[0], numbers[1]
    if any(numbers):
        raise row.build_error("give both row and column, or neither.")
    return None


def read_times(
    source: TableSource | Iterable[Timestamp], photos: Sequence[Photo], order: DateOrder | None
) -> dict[int, Timestamp]:
    """Return the time of each listed photo, by the photo's index."""
    if not isinstance(source, str | PathLike) and not hasattr(source, "columns"):
        return _index_times([] if isinstance(source, Mapping) else list(source), photos)
    table = read_table(source, (), (*_IMAGE, *_TIME), ["day"])
    image, time = _find_column(_IMAGE, table.columns), _find_column(_TIME, table.columns)
    if not (image and time):
        raise InputError(f"{table.path} needs a column called image, and one called time or day.")
    columns = ["date", "time"] if {"date", "time"} <= set(table.columns) else [time]
    texts = [" ".join(row.get_text(column) for column in columns).strip() for row in table]
    order = order or infer_date_order(texts)
    indices_by_name = defaultdict(set)
    for photo in photos:
        for suffix in _list_path_suffixes(photo.name) + _list_path_suffixes(
            str(PurePosixPath(photo.name).with_suffix(""))
        ):
            indices_by_name[suffix].add(photo.index)
    indices_by_name.update({_normalise_path(photo.name): {photo.index} for photo in photos})
    times: dict[int, Timestamp] = {}
    for row, text in zip(table, texts, strict=True):
        matches = next(
            (
                indices_by_name[key]
                for key in _list_path_suffixes(row.get_text(image))
                if key in indices_by_name
            ),
            set(),
        )
        if len(matches) > 1:
            raise row.build_error(
                f"several photos are called {row.get_text(image)}. Add its directory."
            )
        for index in matches if text else ():
            timestamp = _parse_timestamp(row, text, order, is_day=time == "day")
            if times.setdefault(index, timestamp) != timestamp:
                raise row.build_error(
                    f"{row.get_text(image)} has another time in an earlier row. Keep one."
                )
    if not times:
        raise InputError(
            f"{table.path} gives none of the photos a time. Expected file names in {image}."
        )
    return times


def _index_times(times: Sequence[Timestamp], photos: Sequence[Photo]) -> dict[int, Timestamp]:
    if len(times) != len(photos) or isinstance(photos[0].source, PathLike):
        raise InputError(
            f"{format_option('times')} takes a table, or one value for each image in memory; "
            f"got {len(times)} values for {len(photos)} photos."
        )
    try:
        return {
            index: time if isinstance(time, datetime) else float(time)
            for index, time in enumerate(times)
            if time == time
        }  # NaN and NaT are missing.
    except TypeError, ValueError:
        raise InputError(f"{format_option('times')} takes datetimes or day numbers.") from None


def _parse_timestamp(row: Row, text: str, order: DateOrder | None, is_day: bool) -> Timestamp:
    try:
        parsed = parse_time(text, order)
    except InputError as error:
        raise row.build_error(str(error)) from None
    timestamp = parsed.time or parsed.day
    if timestamp is None and is_day:
        timestamp = row.parse_number("day")
    elif re.search(r"\d", parsed.rest):
        timestamp = None
    if timestamp is None:
        raise row.build_error(
            f"{text!r} is not a time: write 2024-05-01 14:30, or add a day column."
        )
    return timestamp
