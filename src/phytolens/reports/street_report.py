"""The report of `streets`: a map, a ranking, and overlays across the range of green view."""

import io
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
from PIL import Image

from phytolens.core.class_map import ClassMap
from phytolens.formats.records import Record
from phytolens.reports import charts
from phytolens.reports.drawing import Colour, draw_overlay, get_colour
from phytolens.reports.pages import encode_jpeg, format_jpeg_uri, percent, write_page
from phytolens.reports.point_map import MapPoint, render_point_map

GALLERY_SIZE = 24
"""The number of photos shown from the top, from the middle and from the bottom of the ranking."""
MAX_TABLE_ROWS = 2000

_GREEN = (30, 200, 60)
_COLOURS = {
    "sky": (70, 160, 255),
    "building": (176, 122, 98),
    "pole": (255, 224, 51),
    "road": (96, 96, 112),
    "pavement": (204, 190, 214),
    "sign": (255, 150, 30),
    "fence": (120, 80, 30),
    "car": (130, 70, 220),
    "pedestrian": (235, 50, 70),
    "bicyclist": (255, 110, 200),
    "tree": _GREEN,
    "grass": (190, 240, 70),
    "shrub": (0, 110, 70),
    "water": (20, 60, 200),
    "ground": (235, 200, 140),
    "other": (0, 225, 225),
}


def build_palette(classes: Sequence[str], vegetation_indices: Collection[int]) -> list[Colour]:
    """Return each class's colour. Vegetation classes with other names get shades of green."""
    palette = [get_colour(1 + index % 11) for index in range(len(classes))]
    for step, index in enumerate(vegetation_indices):
        red, green, blue = (round(value * 0.75**step) for value in _GREEN)
        palette[index] = red, green, blue
    return [_COLOURS.get(n.casefold(), colour) for n, colour in zip(classes, palette, strict=True)]


class _Entry(NamedTuple):
    photo_index: int
    image_path: str
    green_view: float | None
    sky_view: float | None
    lon: float | None
    lat: float | None


class StreetReport:
    """Keeps a few numbers of each photo. Images stay on disk until the page is written."""

    def __init__(self, classes: Sequence[str], vegetation_indices: Sequence[int]) -> None:
        self.palette = build_palette(classes, vegetation_indices)
        self.row_count = 0
        self._colours = dict(zip(classes, self.palette, strict=True))
        self._vegetation = [classes[index] for index in vegetation_indices]
        self._entries: list[_Entry] = []
        self._share_sums = np.zeros(len(classes))
        self._panorama_count = 0

    def add_row(self, photo_index: int, row: Record) -> None:
        """Add a row of streets.csv."""
        self.row_count += 1
        shares = [row[key] for name in self._colours if (key := f"share_{name}") in row]
        if shares:
            self._entries.append(_Entry._make([photo_index, *map(row.get, _Entry._fields[1:])]))
            self._share_sums += shares
            self._panorama_count += row["projection"] != "flat"

    def compute_mean(self, column: str) -> float | None:
        """Return the mean of `green_view` or `sky_view`."""
        return _compute_mean(self._entries, column)

    def write(
        self,
        path: Path,
        load_record: Callable[[int], Record],
        warnings: Sequence[str],
        failures: Sequence[str],
    ) -> None:
        """Write the page. `load_record` gives a photo's JPEG `preview` and class `indices`."""

        def render_images(entry: _Entry) -> tuple[str, str]:
            record = load_record(entry.photo_index)
            pixels = np.asarray(Image.open(io.BytesIO(record["preview"])))
            tinted = draw_overlay(
                pixels, class_map=ClassMap(record["indices"]), palette=self.palette
            )
            return format_jpeg_uri(record["preview"]), format_jpeg_uri(encode_jpeg(tinted, 70))

        ranked = sorted(self._entries, key=lambda entry: -(entry.green_view or 0))
        greens = [entry.green_view for entry in ranked if entry.green_view is not None]
        points = [
            MapPoint(entry.lon, entry.lat, entry.image_path, entry.green_view)
            for entry in ranked
            if entry.lon is not None and entry.lat is not None
        ]
        shares = self._share_sums / max(len(ranked), 1)
        write_page(
            "streets.html",
            path,
            count=self.row_count,
            located_count=len(points),
            panorama_count=self._panorama_count,
            vegetation=self._vegetation,
            green_view=self.compute_mean("green_view"),
            median_green_view=np.median(greens) if greens else None,
            sky_view=self.compute_mean("sky_view"),
            map=render_point_map(points, "Green view", percent=True),
            histogram=charts.histogram(
                np.multiply(greens, 100), "Green view (%)", "Photos", limits=(0, 100)
            ),
            legend=charts.legend(self._colours),
            shares=list(zip(self._colours.items(), shares, strict=True)),
            directories=_summarise_directories(ranked),
            ranked=ranked,
            listed_ranks=_select_extremes(len(ranked), MAX_TABLE_ROWS // 2),
            galleries=_select_galleries(len(ranked)),
            render_images=render_images,
            warnings=warnings,
            failures=failures,
        )


def _compute_mean(entries: Sequence[_Entry], column: str) -> float | None:
    values = [value for entry in entries if (value := getattr(entry, column)) is not None]
    return fmean(values) if values else None


def _summarise_directories(entries: Sequence[_Entry]) -> list[list[object]]:
    """Surveys are usually filed by street or district, so directories are worth comparing."""
    directories = defaultdict(list)
    for entry in entries:
        directories[entry.image_path.rpartition("/")[0] or "."].append(entry)
    names = sorted(
        directories, key=lambda name: -(_compute_mean(directories[name], "green_view") or 0)
    )
    return [
        [name, len(directories[name])]
        + [
            percent(_compute_mean(directories[name], column), 1)
            for column in ("green_view", "sky_view")
        ]
        for name in (names[rank] for rank in _select_extremes(len(names), MAX_TABLE_ROWS // 2))
    ]


def _select_extremes(count: int, end_size: int) -> list[int]:
    return [*range(min(count, end_size)), *range(max(end_size, count - end_size), count)]


def _select_galleries(count: int) -> dict[str, Sequence[int]]:
    """Return the ranks whose images are shown, by heading."""
    if count <= 3 * GALLERY_SIZE:
        return {"Photos, greenest first": range(count)} if count else {}
    between = np.linspace(GALLERY_SIZE, count - GALLERY_SIZE - 1, GALLERY_SIZE).round().astype(int)
    return {
        "The greenest": range(GALLERY_SIZE),
        "Evenly through the ranking": between.tolist(),
        "The least green": range(count - GALLERY_SIZE, count),
    }
