"""Which photos form a series, and when each was taken."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from statistics import median

from phytolens.core.errors import InputError
from phytolens.formats.images import natural_key
from phytolens.jobs.growth.name_times import (
    DateOrder,
    ParsedTime,
    has_counter_after_date,
    infer_date_order,
    parse_time,
    parse_time_of_day,
)
from phytolens.jobs.photos.photo import Photo

_SECONDS_PER_DAY = 86400.0
Timestamp = datetime | float
"""A date and time, or a day of the experiment."""


@dataclass(eq=False, slots=True)
class Frame:
    """A photo in a series, with its candidate times and the chosen one."""

    photo: Photo
    table_time: Timestamp | None = None
    exif_time: Timestamp | None = None
    path_time: Timestamp | None = None
    label: str = ""
    """Its name without the time."""
    has_time_in_name: bool = False
    time: datetime | None = None
    day: float | None = None


@dataclass(eq=False)
class Series:
    """The frames of one camera position, in chronological order."""

    name: str
    frames: list[Frame]
    directory: str = ""
    notes: list[str] = field(default_factory=list)

    @property
    def is_timed(self) -> bool:
        return any(frame.day is not None for frame in self.frames)


def find_series(
    photos: Sequence[Photo],
    inputs: Sequence[Path],
    table_times: Mapping[int, Timestamp],
    order: DateOrder | None,
) -> list[Series]:
    """Group photos by directory, ignoring dates. Without `inputs`, they form one series."""
    frames = [Frame(item, table_times.get(item.index), _read_exif_time(item)) for item in photos]
    if not inputs:
        _sort_frames(series := Series("images", frames))
        return [series]
    root = _find_common_directory(inputs)
    directories: dict[str, list[Frame]] = defaultdict(list)
    for frame in frames:
        directory = _make_absolute(frame.photo.path).parent.relative_to(root).as_posix()
        directories[directory].append(frame)
    order = order or infer_date_order([*directories, *(photo.path.stem for photo in photos)])
    merged: dict[str, list[Frame]] = defaultdict(list)
    for directory, frames in directories.items():
        merged[_strip_separators(_parse_paths(directory, frames, order))] += frames
    series_list = []
    for directory, frames in merged.items():
        series_list += _split_by_name(Series(directory or root.name, frames, directory))
    return sorted(_deduplicate_names(series_list), key=lambda series: natural_key(series.name))


def _make_absolute(path: Path) -> Path:
    # Not `resolve`: a link belongs to the directory that contains it.
    return Path(os.path.abspath(path))  # noqa: PTH100


def _find_common_directory(inputs: Sequence[Path]) -> Path:
    directories = [_make_absolute(path if path.is_dir() else path.parent) for path in inputs]
    try:
        return Path(os.path.commonpath(directories))
    except ValueError:
        raise InputError("The inputs are on different drives. Run them separately.") from None


def _read_exif_time(photo: Photo) -> datetime | None:
    try:
        return photo.read_metadata().time
    except InputError:  # The failure is reported when its pixels are read.
        return None


def _parse_paths(directory: str, frames: list[Frame], order: DateOrder | None) -> str:
    """Set each frame's time from its path. Return the directory without its date."""

    def parse(text: str, with_clock: bool = True) -> ParsedTime:
        try:
            return parse_time(text, order, with_clock)
        except InputError:
            if all(frame.table_time is not None or frame.exif_time for frame in frames):
                return parse_time(text, "dmy")._replace(time=None)
            raise

    has_counter = has_counter_after_date(frame.photo.path.stem for frame in frames)
    for frame in frames:
        parsed = parse(frame.photo.path.stem, with_clock=not has_counter)
        frame.label, frame.path_time = parsed.rest, parsed.time or parsed.day
        frame.has_time_in_name = frame.path_time is not None
    dated = parse(directory)
    values = [
        _to_seconds(frame.path_time if frame.has_time_in_name else frame.exif_time)
        for frame in frames
    ]
    valid = [seconds for seconds in values if seconds is not None]
    if valid and max(valid) - min(valid) > 1.5 * _SECONDS_PER_DAY:  # Such as the day of sowing.
        return directory
    clocks = [parse_time_of_day(frame.label) for frame in frames]
    for frame, clock in zip(frames, clocks, strict=True):
        if frame.has_time_in_name:
            continue
        frame.path_time = dated.time or dated.day
        if dated.time and not dated.has_clock and clock and all(clocks):
            frame.label, frame.path_time = clock[0], datetime.combine(dated.time, clock[1])
    return dated.rest


def _strip_separators(text: str) -> str:
    parts = (re.sub(r"([-_. ])[-_. ]+", r"\1", part).strip("-_. ") for part in text.split("/"))
    return "/".join(filter(None, parts))


def _to_seconds(timestamp: Timestamp | None) -> float | None:
    if isinstance(timestamp, datetime):
        return timestamp.replace(tzinfo=timestamp.tzinfo or UTC).timestamp()
    return None if timestamp is None else timestamp * _SECONDS_PER_DAY


def _split_by_name(combined: Series) -> list[Series]:
    """Split a series whose names, without their times, are interleaved in time."""
    _sort_frames(combined)
    labels: dict[str, list[Frame]] = defaultdict(list)
    for frame in combined.frames:
        labels[_strip_separators(frame.label)].append(frame)
    if not 2 <= len(labels) <= len(combined.frames) / 2 or not _are_interleaved(combined, labels):
        return [combined]
    parts = []
    for label, frames in labels.items():
        name = _strip_separators(f"{combined.directory}/{label}") or combined.name
        parts.append(Series(name, frames, combined.directory))
        _sort_frames(parts[-1])
    parts[0].notes.append(f"{combined.name} holds {len(parts)} series, separated by file name.")
    return parts


def _are_interleaved(combined: Series, labels: dict[str, list[Frame]]) -> bool:
    days = [[frame.day for frame in frames if frame.day is not None] for frames in labels.values()]
    spans = sorted((values[0], values[-1]) for values in days if values)
    if not any(later[0] < earlier[1] for earlier, later in pairwise(spans)):
        return False
    if all(frame.has_time_in_name for frame in combined.frames):
        return True
    # A camera that counts from 1 each day spreads its photos evenly. A round of pots is quick.
    round_interval = median(
        later - earlier for values in days for earlier, later in pairwise(values)
    )
    steps = sorted(later - earlier for earlier, later in pairwise(sorted(sum(days, []))))  # noqa: RUF017
    return steps[len(steps) // 4] < round_interval / len(labels) / 8


def _sort_frames(series: Series) -> None:
    """Set each frame's time and day, and sort by them. Frames without one come last."""
    frames = series.frames
    exif_times = [frame.exif_time for frame in frames]
    path_times = [frame.path_time for frame in frames]
    # A camera without a clock, or an export of all photos at once, leaves one time in all.
    prefers_names = None not in path_times and (
        None in exif_times or _compute_span(exif_times) < _compute_span(path_times) / 100
    )
    first, second = (path_times, exif_times) if prefers_names else (exif_times, path_times)
    timestamps = [
        next((timestamp for timestamp in choices if timestamp is not None), None)
        for choices in zip((frame.table_time for frame in frames), first, second, strict=True)
    ]
    valid = [timestamp for timestamp in timestamps if timestamp is not None]
    dates = [timestamp for timestamp in valid if isinstance(timestamp, datetime)]
    has_dates = 2 * len(dates) >= len(valid)
    has_zones = all(date.tzinfo for date in dates)
    for frame, timestamp in zip(frames, timestamps, strict=True):
        frame.time = frame.day = None
        if isinstance(timestamp, datetime):
            frame.time = timestamp if has_zones else timestamp.replace(tzinfo=None)
            frame.day = (_to_seconds(frame.time) or 0) / _SECONDS_PER_DAY if has_dates else None
        elif not has_dates:
            frame.day = timestamp
    days = [frame.day for frame in frames if frame.day is not None]
    is_usable = 2 * len(days) >= len(frames) and (len(set(days)) > 1 or len(frames) == 1)
    start = min(days) if days and has_dates else 0
    for frame in frames:
        frame.day = frame.day - start if is_usable and frame.day is not None else None
    frames.sort(
        key=lambda frame: (frame.day is None, frame.day or 0, natural_key(frame.photo.name))
    )


def _compute_span(timestamps: Sequence[Timestamp | None]) -> float:
    seconds = [_to_seconds(timestamp) or 0 for timestamp in timestamps]
    return max(seconds) - min(seconds)


def _deduplicate_names(series_list: list[Series]) -> list[Series]:
    """Disambiguate the root directory's series from a subdirectory with the same name."""
    used_names: set[str] = set()
    for series in sorted(series_list, key=lambda series: not series.directory):
        while series.name in used_names:
            series.name = f"./{series.name}"
        used_names.add(series.name)
    return series_list
