"""The rows of growth.csv and plants.csv."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from phytolens.formats.records import Record
from phytolens.jobs.growth.curves import GrowthFit, fit_growth
from phytolens.jobs.growth.plan import SeriesPlan
from phytolens.jobs.growth.side_tables import Layout

GROWTH_COLUMNS: dict[str, type] = {
    **{"image_path": str, "series": str, "frame": int, "time": str, "day": float},
    **{"plant_id": int, "area_px": int, "area_mm2": float, "flag": str},
    **{"width_px": int, "width_mm": float, "height_px": int, "height_mm": float},
    **dict.fromkeys(("hull_area_px", "hull_area_mm2", "solidity", "greenness", "cover"), float),
    **dict.fromkeys(("xmin", "ymin", "xmax", "ymax"), int),
    "mm_per_px": float,
}
_SIZE_EXPONENTS = {"area": 2, "hull_area": 2, "width": 1, "height": 1}
_EVENTS = ("emergence", "peak", "withering")
_MAX_CAST_CHANGE = 0.03
"""The maximum change in the background's chromaticity for greenness to be comparable."""


class PlantCurve(NamedTuple):
    """One plant's row of plants.csv, and its measurements by frame."""

    row: Record
    times: np.ndarray
    """Days, or frame numbers in a series without times."""
    areas: np.ndarray
    flagged: np.ndarray


def get_plant_columns(has_untimed: bool) -> dict[str, type]:
    """Return the columns of plants.csv. Series without times add columns in frames."""

    def get_time_columns(unit: str, event_type: type) -> dict[str, type]:
        rates = [f"relative_growth_rate_per_{unit}", f"logistic_rate_per_{unit}"]
        events = {f"{event}_{unit}": event_type for event in _EVENTS}
        return dict.fromkeys([*rates, f"logistic_midpoint_{unit}"], float) | events

    return {
        **{"image_path": str, "series": str, "plant_id": int, "row": int, "column": int},
        **dict.fromkeys(("frames_used", "frames_flagged", "peak_area_px"), int),
        **dict.fromkeys(("peak_area_mm2", "logistic_capacity_px", "logistic_capacity_mm2"), float),
        "logistic_r2": float,
        **get_time_columns("day", float),
        **{f"{event}_time": str for event in _EVENTS},
        **(get_time_columns("frame", int) if has_untimed else {}),
        "mm_per_px": float,
    }


def _round_significant(value: float | None) -> float | None:
    return None if value is None else float(f"{value:.6g}")


def _to_millimetres(pixels: float | None, scale: float | None, exponent: int = 2) -> float | None:
    return None if pixels is None or scale is None else _round_significant(pixels * scale**exponent)


class SeriesResults:
    """Accumulates a series frame by frame, and retains only what the fits need."""

    def __init__(self, plan: SeriesPlan, layout: Layout, mm_per_px: float | None) -> None:
        self.plan = plan
        self.pots: list[Record] = []
        for index in range(len(plan.pots)):
            cells, scale = layout.look_up(plan.series, plan.pots, index)
            self.pots.append(cells | {"series": plan.series.name, "mm_per_px": scale or mm_per_px})
        shape = len(plan.aligned_frames), len(plan.pots)
        self.areas, self.greenness = np.full((2, *shape), np.nan, np.float32)
        self.flagged = np.zeros(shape, bool)
        self.casts = np.full((len(plan.aligned_frames), 3), np.nan)
        self.flag_counts: Counter[str] = Counter()

    def add_frame(self, index: int, record: Record) -> list[Record]:
        """Add the measured frame `index`, and return its rows of growth.csv."""
        frame = self.plan.aligned_frames[index].frame
        shared = {
            "image_path": frame.photo.name,
            "frame": index + 1,
            "time": frame.time and frame.time.isoformat(),
            "day": None if frame.day is None else round(frame.day, 6),
        }
        rows = []
        for pot, row in zip(self.pots, record["rows"], strict=True):
            sizes = {
                f"{name}_mm{'2' * (exponent - 1)}": _to_millimetres(
                    row.get(f"{name}_px"), pot["mm_per_px"], exponent
                )
                for name, exponent in _SIZE_EXPONENTS.items()
            }
            rows.append(pot | shared | row | sizes)
            self.flag_counts.update(row["flag"].split())
        self.areas[index] = [row.get("area_px", np.nan) for row in record["rows"]]
        self.greenness[index] = [row.get("greenness", np.nan) for row in record["rows"]]
        self.flagged[index] = [bool(row["flag"]) for row in record["rows"]]
        self.casts[index] = record["cast"]
        return rows

    def fit_plants(self) -> Iterator[PlantCurve]:
        """Yield each plant's row of plants.csv, with its curve."""
        aligned_frames, is_timed = self.plan.aligned_frames, self.plan.series.is_timed
        times = np.array([aligned.frame.day for aligned in aligned_frames], float)
        times = times if is_timed else np.arange(1.0, len(aligned_frames) + 1)
        lit = [not aligned.is_dark for aligned in aligned_frames]
        median_cast = np.median(self.casts[lit], axis=0) if any(lit) else np.nan
        has_same_cast = np.abs(self.casts - median_cast).max(axis=1) < _MAX_CAST_CHANGE
        for index, pot in enumerate(self.pots):
            areas, flagged = self.areas[:, index].astype(float), self.flagged[:, index]
            valid_areas = np.where(flagged, np.nan, areas)
            greenness = np.where(has_same_cast, self.greenness[:, index], np.nan)
            growth = fit_growth(times, valid_areas, greenness)
            row = pot | self._build_plant_row(index, growth, times, valid_areas, pot["mm_per_px"])
            yield PlantCurve(row, times, areas, flagged)

    def _build_plant_row(
        self,
        index: int,
        growth: GrowthFit,
        times: np.ndarray,
        areas: np.ndarray,
        scale: float | None,
    ) -> Record:
        frames = [aligned.frame for aligned in self.plan.aligned_frames]
        unit = "day" if self.plan.series.is_timed else "frame"
        used = areas[np.isfinite(areas)]
        peak = int(used.max()) if len(used) else None
        row: Record = {
            "image_path": frames[growth.peak or 0].photo.name,
            "plant_id": index + 1,
            **dict(zip(("row", "column"), self.plan.pots.get_cell(index), strict=True)),
            "frames_used": len(used),
            "frames_flagged": int(self.flagged[:, index].sum()),
            "peak_area_px": peak,
            "peak_area_mm2": _to_millimetres(peak, scale),
            f"relative_growth_rate_per_{unit}": _round_significant(growth.relative_rate),
        }
        for event in _EVENTS:
            if (frame_index := getattr(growth, event)) is not None:
                row[f"{event}_{unit}"] = (
                    round(times[frame_index], 6) if unit == "day" else frame_index + 1
                )
                row[f"{event}_time"] = (
                    frames[frame_index].time and frames[frame_index].time.isoformat()
                )
        if curve := growth.logistic:
            row["logistic_capacity_px"] = _round_significant(curve.capacity)
            row["logistic_capacity_mm2"] = _to_millimetres(curve.capacity, scale)
            row[f"logistic_rate_per_{unit}"] = _round_significant(curve.rate)
            row[f"logistic_midpoint_{unit}"] = _round_significant(curve.midpoint)
            row["logistic_r2"] = _round_significant(growth.r2)
        return row
