"""The report of `growth`. Its memory does not grow with the number of frames."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from markupsafe import Markup

from phytolens.formats.records import Record
from phytolens.jobs.growth.masking import decode_preview
from phytolens.jobs.growth.plan import SeriesPlan
from phytolens.jobs.growth.results import PlantCurve, SeriesResults
from phytolens.reports import charts
from phytolens.reports.drawing import get_colour
from phytolens.reports.pages import encode_data_uri, number, write_page

_MAX_SERIES = 40
_MAX_SLIDES = 240
_MAX_CURVES = 100
_MAX_POINTS = 200
_MAX_GROUPS = 12
_GROUP_POINTS = 40
_FLAGS = {
    "dark": "too dark to measure",
    "moved": "the camera or tray moved",
    "overlap": "the plant touches another",
    "cut": "the frame cuts the plant",
    "no_time": "the frame has no time",
}


class Slide(NamedTuple):
    """One frame of a series' slider."""

    name: str
    time: datetime | None
    position: float | None
    """The position on the curves' x axis."""
    image: str
    flags: str


def _build_slide(plan: SeriesPlan, index: int, record: Record) -> Slide:
    aligned, rows = plan.aligned_frames[index], record["rows"]
    flagged = defaultdict(list)
    for row in rows:
        for flag in row["flag"].split():
            flagged[flag].append(str(row["plant_id"]))
    flags = "; ".join(
        flag if len(plants) == len(rows) else f"{flag}: {', '.join(plants)}"
        for flag, plants in flagged.items()
    )
    ids = cv2.resize(record["ids"], record["preview_size"], interpolation=cv2.INTER_NEAREST_EXACT)
    image = _draw_plants(decode_preview(record), ids, plan.project_pots(aligned, ids.shape).centres)
    position = aligned.frame.day if plan.series.is_timed else index + 1
    return Slide(
        aligned.frame.photo.name, aligned.frame.time, position, encode_data_uri(image), flags
    )


def _get_plant_colour(plant_id: int) -> tuple[int, int, int]:
    """Return a chart colour that is visible on leaves and under sodium lamps."""
    return get_colour((2, 3, 1, 4, 5, 7, 6, 9)[(plant_id - 1) % 8])


def _draw_plants(pixels: np.ndarray, ids: np.ndarray, pot_centres: np.ndarray) -> np.ndarray:
    """Tint and outline each plant, and write each pot's id where there are several."""
    colours = np.array(
        [_get_plant_colour(plant_id) for plant_id in range(len(pot_centres) + 1)], np.uint8
    )[ids]
    inside = ids > 0
    rim = inside & (cv2.morphologyEx(ids, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > 0)
    image = np.where(inside[..., None], cv2.addWeighted(pixels, 0.65, colours, 0.35, 0), pixels)
    image[rim] = colours[rim]
    if len(pot_centres) > 1:
        pitch = np.sqrt(ids.size / len(pot_centres))
        size = float(np.clip(pitch / 200, 0.3, 0.6))
        corners = np.maximum(pot_centres - min(0.3 * pitch, 40), (2, 14)).astype(int)
        for index, corner in enumerate(corners.tolist()):
            for shift, colour in ((1, (0, 0, 0)), (0, (255, 255, 255))):
                origin = corner[0] + shift, corner[1] + shift
                font = cv2.FONT_HERSHEY_SIMPLEX
                cv2.putText(image, str(index + 1), origin, font, size, colour, 1, cv2.LINE_AA)
    return image


@dataclass
class _Group:
    """The plants with one value in one of the layout's columns."""

    bare_count: int = 0
    rows: list[Record] = field(default_factory=list)
    curves: list[np.ndarray] = field(default_factory=list)


class GrowthReport:
    """Accumulates the series, and writes the page."""

    def __init__(self, layout_columns: Sequence[str], series_count: int) -> None:
        self._slides_per_series = _MAX_SLIDES // min(max(series_count, 1), _MAX_SERIES)
        self._groups: dict[str, dict[str, _Group]] = {name: {} for name in layout_columns}
        self._columns = list(layout_columns)
        self._sections: list[Record] = []
        self._totals: Counter[str] = Counter()
        self._flags: Counter[str] = Counter()
        self._time_units: set[str] = set()

    def add_series(
        self,
        results: SeriesResults,
        plants: Sequence[PlantCurve],
        load_record: Callable[[int], Record],
    ) -> None:
        """Add a series. `load_record` maps a photo's index to its preview, ids and rows."""
        plan, summary = results.plan, results.plan.summarise()
        time_unit = "day" if summary["ordered_by"] == "time" else "frame"
        bare_count = sum(plant.row["peak_area_px"] == 0 for plant in plants)
        self._totals.update(
            series=1, frames=summary["frames"], plants=len(plants) - bare_count, bare=bare_count
        )
        self._flags.update(results.flag_counts)
        self._time_units.add(time_unit)
        for plant in plants:
            self._add_to_groups(plant)
        if len(self._sections) < _MAX_SERIES:
            indices = _sample_indices(len(plan.aligned_frames), self._slides_per_series).tolist()
            slides = [
                _build_slide(plan, index, load_record(plan.aligned_frames[index].frame.photo.index))
                for index in indices
            ]
            shown = plants[:_MAX_CURVES]
            unit = _choose_area_unit([plant.row for plant in shown])
            self._sections.append(
                {
                    **summary,
                    "slides": slides,
                    "time_unit": time_unit,
                    "chart": _plot_series(
                        shown, unit, _format_axis_label(time_unit, summary["start"])
                    ),
                    "table": self._build_plant_table(shown, unit, time_unit),
                }
            )

    def write(self, path: Path, warnings: Sequence[str], failures: Sequence[str]) -> None:
        """Write the page."""
        time_unit = "day" if "day" in self._time_units else "frame"
        write_page(
            "growth.html",
            path,
            totals=self._totals,
            flags=[(flag, _FLAGS[flag], count) for flag, count in self._flags.most_common()],
            comparisons=[
                _compare_groups(column, groups, time_unit, len(self._time_units) == 1)
                for column, groups in self._groups.items()
                if len(groups) > 1
            ],
            sections=self._sections,
            warnings=warnings,
            failures=failures,
        )

    def _add_to_groups(self, plant: PlantCurve) -> None:
        usable = np.flatnonzero(~plant.flagged & np.isfinite(plant.areas))
        sampled = usable[_sample_indices(len(usable), _GROUP_POINTS)]
        curve = np.array([plant.times[sampled], plant.areas[sampled]])
        for column, groups in list(self._groups.items()):
            if not plant.row.get(column):
                continue
            group = groups.setdefault(plant.row[column], _Group())
            if plant.row["peak_area_px"] == 0:
                group.bare_count += 1
            else:
                group.rows.append(plant.row)
                group.curves.append(curve)
            if len(groups) > _MAX_GROUPS:  # Identifiers or remarks, not a grouping.
                del self._groups[column]

    def _build_plant_table(self, plants: Sequence[PlantCurve], unit: str, time_unit: str) -> Record:
        traits = {
            f"Emerged, {time_unit}": (f"emergence_{time_unit}", 1),
            **_get_compared_traits(unit, time_unit),
            "R²": ("logistic_r2", 3),
            f"Withers from, {time_unit}": (f"withering_{time_unit}", 1),
            "Frames flagged": ("frames_flagged", 0),
        }
        rows = [
            [row["plant_id"], *map(row.get, self._columns)]
            + [number(row.get(key), digits) for key, digits in traits.values()]
            for row in (plant.row for plant in plants)
        ]
        columns = ["Plant", *self._columns, *traits]
        return {"columns": columns, "rows": rows, "text_columns": 1 + len(self._columns)}


def _sample_indices(count: int, max_count: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, max_count)).round().astype(int)


def _choose_area_unit(rows: Sequence[Record]) -> str:
    return "mm2" if rows and all(row["mm_per_px"] for row in rows) else "px"


def _get_area_factor(row: Record, unit: str) -> float:
    return row["mm_per_px"] ** 2 if unit == "mm2" else 1.0


def _format_unit(unit: str) -> str:
    return unit.replace("2", "²")


def _get_compared_traits(unit: str, time_unit: str) -> dict[str, tuple[str, int]]:
    return {
        f"Peak area, {_format_unit(unit)}": (f"peak_area_{unit}", 0),
        f"Relative growth per {time_unit}": (f"relative_growth_rate_per_{time_unit}", 3),
        f"Logistic rate per {time_unit}": (f"logistic_rate_per_{time_unit}", 3),
        f"Capacity, {_format_unit(unit)}": (f"logistic_capacity_{unit}", 0),
    }


def _format_axis_label(time_unit: str, start: str | None) -> str:
    if time_unit == "frame":
        return "Frame, in the order of names"
    return f"Days from {start[:16].replace('T', ' ')}" if start else "Day"


def _plot_series(plants: Sequence[PlantCurve], unit: str, axis: str) -> Markup:
    measured, dashed, colours = {}, {}, {}
    for plant in plants:
        name, factor = str(plant.row["plant_id"]), _get_area_factor(plant.row, unit)
        colours[name] = "#{:02x}{:02x}{:02x}".format(*_get_plant_colour(plant.row["plant_id"]))
        valid = np.flatnonzero(np.isfinite(plant.areas) & np.isfinite(plant.times))
        valid = valid[_sample_indices(len(valid), _MAX_POINTS)]
        times, areas, flagged = plant.times[valid], plant.areas[valid], plant.flagged[valid]
        measured[name] = times[~flagged], areas[~flagged] * factor
        if flagged.any():
            near_flag = np.convolve(flagged, np.ones(3))[1:-1] > 0
            dashed[name] = times, np.where(near_flag, areas * factor, np.nan)
    return charts.lines(
        measured, axis, f"Area, {_format_unit(unit)}", colours=colours, dashed=dashed
    )


def _compare_groups(
    column: str, groups: Mapping[str, _Group], time_unit: str, has_one_time_unit: bool
) -> Record:
    """Summarise each group. Each plant counts once, whatever its frame count."""
    all_rows = [row for group in groups.values() for row in group.rows]
    unit = _choose_area_unit(all_rows)
    traits = _get_compared_traits(unit, time_unit)
    means, rows = {}, []
    for name, group in sorted(groups.items()):
        cells = [
            _format_mean_and_deviation(group.rows, key, digits) for key, digits in traits.values()
        ]
        rows.append([name, len(group.rows), group.bare_count, *cells])
        means[f"{name} (n = {len(group.rows)})"] = _compute_mean_curve(group, unit)
    chart = charts.lines(means, time_unit.capitalize(), f"Mean area, {_format_unit(unit)}")
    return {
        "column": column,
        "chart": chart if has_one_time_unit else "",
        "columns": [column, "Plants", "Bare pots", *traits],
        "rows": rows,
        "mixes_scales": unit == "px" and any(row["mm_per_px"] for row in all_rows),
    }


def _format_mean_and_deviation(rows: Sequence[Record], key: str, digits: int) -> str | None:
    values = [row[key] for row in rows if row.get(key) is not None]
    if not values:
        return None
    deviation = f" ± {number(np.std(values, ddof=1), digits)}" if len(values) > 1 else ""
    count = f" (n = {len(values)})" if len(values) < len(rows) else ""
    return f"{number(np.mean(values), digits)}{deviation}{count}"


def _compute_mean_curve(group: _Group, unit: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean, cut off where plants drop out: the largest do first, which biases it."""
    pairs = [pair for pair in zip(group.rows, group.curves, strict=True) if pair[1].size]
    times = np.unique(np.concatenate([[], *(curve[0] for _, curve in pairs)]))
    times = times[_sample_indices(len(times), _GROUP_POINTS)]
    if not pairs:
        return times, times
    areas = np.ma.masked_invalid(
        [
            np.interp(times, curve[0], curve[1], np.nan, np.nan) * _get_area_factor(row, unit)
            for row, curve in pairs
        ]
    )
    counts = areas.count(axis=0)
    return times, np.where(counts > 0.75 * counts.max(), areas.mean(axis=0).filled(np.nan), np.nan)
