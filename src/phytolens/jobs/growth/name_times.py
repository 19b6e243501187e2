"""Parse timestamps in file names, directory names and tables."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, time
from typing import Literal, NamedTuple

from phytolens.core.errors import InputError, format_option

DateOrder = Literal["dmy", "mdy"]

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_YEAR = r"(?P<year>(?:19[89]|20\d)\d)"
_MONTH_NAME = rf"(?<![a-z])(?P<month>{'|'.join(_MONTHS)})[a-z]{{0,6}}"
_SEPARATOR = r"[-_./, ]{0,2}"
_CLOCK = (
    r"(?P<hour>[01]\d|2[0-3]|\d(?=[:.h]\d\d))"
    r"(?:(?P<mark>[-_.:h ]?)(?P<minute>[0-5]\d)m?"
    r"(?:(?:(?P=mark)|(?<=m))(?P<second>[0-5]\d)s?(?P<fraction>\.\d{1,6}|\d{3})?)?"
    r"(?:\s?(?P<half>[ap])m\b)?(?P<zone>z\b|\+[01]\d:?[0-5]\d|-[01]\d:[0-5]\d)?)?"
)
_THEN_CLOCK = rf"(?:(?:[-_.T@/ ]{{0,3}}|[_ ]at[_ ]){_CLOCK})?(?!\d)"
_YEAR_LAST = rf"(?P<first>\d\d?)(?P<gap>[-_./])(?P<other>\d\d?)(?P=gap){_YEAR}"
_DATES = [
    re.compile(rf"(?<!\d){date}{_THEN_CLOCK}", re.IGNORECASE | re.ASCII)
    for date in (
        rf"{_YEAR}(?P<gap>[-_./ ])(?P<month>\d\d?)(?P=gap)(?P<day>\d\d?)(?!\d)",
        rf"{_YEAR}(?P<month>\d\d)(?P<day>\d\d)",
        rf"{_YEAR_LAST}(?!\d)",
        rf"{_YEAR}{_SEPARATOR}{_MONTH_NAME}{_SEPARATOR}(?P<day>\d\d?)(?!\d)",
        rf"(?P<day>\d\d?){_SEPARATOR}{_MONTH_NAME}{_SEPARATOR}{_YEAR}",
        rf"{_MONTH_NAME}{_SEPARATOR}(?P<day>\d\d?)[-_., ]{{1,2}}{_YEAR}",
        r"(?P<year>[123]\d)(?P<month>\d\d)(?P<day>\d\d)(?=[-_T]\d{6}(?!\d))",
    )
]
_UNIX = re.compile(r"(?<!\d)(1\d{9})(\d{3}|\.\d{1,6})?(?!\d)", re.ASCII)
_CLOCK_ALONE = re.compile(rf"(?<!\d){_CLOCK}(?!\d)", re.IGNORECASE | re.ASCII)
_DAY_NUMBER = re.compile(
    r"(?<![a-z])(?:da[ysgp]|dat|dpi)[-_ ]?(\d{1,4})(?!\d)"
    r"|(?<![a-z\d])(\d{1,4})[-_ ]?(?:da[sgp]|dpi)\b",
    re.IGNORECASE | re.ASCII,
)


class ParsedTime(NamedTuple):
    """The time in a text, and the `rest` of the text."""

    rest: str
    time: datetime | None = None
    has_clock: bool = False
    day: float | None = None
    """A day of the experiment, as in `day03`."""


def parse_time(text: str, order: DateOrder | None = None, with_clock: bool = True) -> ParsedTime:
    """Parse the first date, Unix time or day number in `text`."""
    for pattern in _DATES:
        for match in pattern.finditer(text):
            timestamp = _build_datetime(match, order)
            if timestamp and match["hour"] and not with_clock:
                rest = text[: match.start()] + text[match.start("hour") :]
                return ParsedTime(rest, datetime.combine(timestamp, time()))
            if timestamp:
                return ParsedTime(_remove_match(match), timestamp, match["hour"] is not None)
    if unix := _UNIX.search(text):
        seconds = float(f"{unix[1]}.{(unix[2] or '0').lstrip('.')}")
        return ParsedTime(_remove_match(unix), datetime.fromtimestamp(seconds, UTC), True)
    if numbered := _DAY_NUMBER.search(text):
        return ParsedTime(_remove_match(numbered), day=float(numbered[1] or numbered[2]))
    return ParsedTime(text)


def has_counter_after_date(names: Iterable[str]) -> bool:
    """Return whether the last digits of names such as `20240501_0001` are a counter."""
    numbers = set()
    for name in names:
        match = next(filter(None, (pattern.search(name) for pattern in _DATES)), None)
        start = match and (match.start("hour") if match["hour"] else match.end())
        digits = start and re.match(r"[-_. ]?(\d\d|\d{4})(?![-_.:h]?\d)", name[start:], re.ASCII)
        if not match or not digits:
            return False
        if not match["hour"]:
            return True
        numbers.add(int(digits[1]))
    # Hourly photos have a midnight too.
    return len(numbers) > 1 and numbers == set(range(1, len(numbers) + 1))


def parse_time_of_day(name: str) -> tuple[str, time] | None:
    """Return the rest of a name such as `08-30` or `cam_083000`, and its time of day."""
    match = _CLOCK_ALONE.search(name)
    if not match or not match["minute"]:
        return None
    # Four bare digits are more often a counter.
    is_round = match[0] == name and int(match["minute"]) % 5 == 0
    if not (match["mark"] or match["second"] or is_round):
        return None
    return _remove_match(match), _build_time(match)


def infer_date_order(texts: Iterable[str]) -> DateOrder | None:
    """Return the order of day and month, if a date such as 25-04-2024 determines it."""
    for text in texts:
        match = _DATES[2].search(text)
        if match and int(match["other"]) > 12:
            return "mdy"
        if match and int(match["first"]) > 12:
            return "dmy"
    return None


def _remove_match(match: re.Match[str]) -> str:
    return match.string[: match.start()] + match.string[match.end() :]


def _build_datetime(match: re.Match[str], order: DateOrder | None) -> datetime | None:
    fields = match.groupdict()
    if "first" in fields:
        first, other = int(fields["first"]), int(fields["other"])
        # Only countries that put the day first write dates with dots.
        if not order and fields["gap"] != "." and first != other and max(first, other) <= 12:
            raise InputError(
                f"{match.string}: its date may start with the day or with the month. "
                f"Pass {format_option('date_order', 'dmy')} "
                f"or {format_option('date_order', 'mdy')}."
            )
        day, month = (other, first) if order == "mdy" else (first, other)
    else:
        name = fields["month"].lower()
        day, month = int(fields["day"]), _MONTHS.index(name) + 1 if name in _MONTHS else int(name)
    year = int(fields["year"])
    try:
        return datetime.combine(
            datetime(year + 2000 * (year < 100), month, day), _build_time(match)
        )
    except ValueError:
        return None


def _build_time(match: re.Match[str]) -> time:
    hour, minute, second = (int(match[field] or 0) for field in ("hour", "minute", "second"))
    if match["half"]:
        hour = hour % 12 + 12 * (match["half"].lower() == "p")
    fraction, zone = (match["fraction"] or "0").lstrip("."), (match["zone"] or "").upper()
    return time.fromisoformat(f"{hour:02}:{minute:02}:{second:02}.{fraction}{zone}")
