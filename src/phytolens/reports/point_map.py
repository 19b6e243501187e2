"""A map of where photos were taken, coloured by a value, for the photo jobs' reports."""

import math
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple, TypeGuard

from markupsafe import Markup

from phytolens.reports.pages import render_page

MAX_POINTS = 100_000


class MapPoint(NamedTuple):
    """A photo's position in WGS 84, and the value that colours it."""

    lon: float
    lat: float
    name: str
    value: float | None = None


def render_point_map(points: Iterable[MapPoint], label: str, percent: bool = False) -> Markup:
    """Return the map and its scripts (one for each page), or nothing if no point has a position.

    `label` names the value. With `percent`, values are fractions from 0 to 1.
    """
    located = (point for point in points if _is_finite(point.lon) and _is_finite(point.lat))
    rows = [
        [round(lon, 7), round(lat, 7), name, round(float(value), 4) if _is_finite(value) else None]
        for lon, lat, name, value in islice(located, MAX_POINTS)
    ]
    if not rows:
        return Markup()
    settings = {"points": rows, "label": label, "percent": percent}
    left_out = sum(1 for _ in located)
    pieces = render_page("point_map.html", settings=settings, left_out=left_out)
    return Markup(b"".join(pieces).decode())


def _is_finite(value: float | None) -> TypeGuard[float]:
    return value is not None and math.isfinite(value)
