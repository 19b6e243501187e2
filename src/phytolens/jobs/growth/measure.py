"""From photos to a row for each plant in each frame."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from itertools import groupby
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from phytolens.core.errors import InputError, emit_warning, format_option
from phytolens.core.progress import track_progress
from phytolens.formats.records import Record
from phytolens.formats.tables import TableSource, build_data_frame
from phytolens.inference.execution import ordered_map
from phytolens.inference.model import Model
from phytolens.jobs.growth.masking import load_plant_model, mask_photo
from phytolens.jobs.growth.name_times import DateOrder
from phytolens.jobs.growth.plan import SeriesPlan, plan_series
from phytolens.jobs.growth.pots import MAX_POTS
from phytolens.jobs.growth.results import GROWTH_COLUMNS, SeriesResults, get_plant_columns
from phytolens.jobs.growth.series import Series, find_series
from phytolens.jobs.growth.side_tables import Layout, Scale, read_layout, read_times
from phytolens.jobs.growth.traits import measure_frame
from phytolens.jobs.options import PositiveInteger, validate_options
from phytolens.jobs.photos.batch import abbreviate_names, map_photos, warn_if_greyscale
from phytolens.jobs.photos.photo import Photo, PhotoInputs, find_photos, list_inputs

if TYPE_CHECKING:
    import pandas as pd


@validate_options
def measure_plants(
    images: PhotoInputs,
    *,
    layout: str | Path | pd.DataFrame | None = None,
    grid: str | None = None,
    mm_per_px: Scale | None = None,
    times: str | Path | pd.DataFrame | Iterable[datetime | float] | None = None,
    date_order: DateOrder | None = None,
    per_plant: bool = False,
    model: str | Path | Model = "growth",
    device: Literal["cpu", "cuda"] = "cpu",
    workers: PositiveInteger | None = None,
) -> pd.DataFrame:
    """Segment, track and measure the plants in one photo, or in series of photos.

    Nothing is written, so each frame's mask stays in memory: for many thousands of frames, use
    `growth`. An unreadable photo is skipped with a `PhytolensWarning`.

    Parameters
    ----------
    images : path, numpy.ndarray, PIL.Image.Image, or an iterable of these
        Photos or directories, which form series as for `growth`. Arrays are RGB, of shape
        (height, width, 3). Images in memory are one series, and their `image_path` is their
        index: "0", "1", and so on.
    layout : path or pandas.DataFrame, optional
        The columns `series` and `plant_id`, and your own, such as `treatment` or `mm_per_px`.
    grid : str, optional
        The pots of each series as ROWSxCOLS, such as "4x6". By default they are detected.
    mm_per_px : float, optional
        The scale at the height of the leaves. A scale in `layout` overrides it.
    times : path, pandas.DataFrame or iterable, optional
        A table with the columns `image` and `time`, or `image` and `day`. For images in memory,
        also a datetime or a day number for each. It overrides EXIF and file names.
    date_order : {"dmy", "mdy"}, optional
        Whether a date such as 03-04-2024 starts with the day or with the month.
    per_plant : bool
        Return a row for each plant, with its growth rates, as in plants.csv.
    model : str, path or Model
        A class map model: a bundled model's name, a file, or the result of `load_model`.
    device : {"cpu", "cuda"}
        Where the network runs, unless `model` is loaded.
    workers : int, optional
        The number of threads, unless `model` is loaded; by default one for each core.

    Returns
    -------
    pandas.DataFrame
        A row for each plant in each frame, with the columns of growth.csv; see `per_plant`.
    """
    inputs = list_inputs(images)
    photos, loaded = find_photos(inputs), load_plant_model(model, device, workers)
    paths = [Path(item) for item in inputs if isinstance(item, str | PathLike)]
    experiment = Experiment(photos, paths, layout, grid, mm_per_px, times, date_order)
    masks = dict(
        map_photos(lambda photo: mask_photo(loaded, photo), photos, loaded.workers, "Masking")
    )
    warn_if_greyscale(photos)
    experiment.locate_pots(masks, masks.__getitem__, loaded.workers)
    measured = map_photos(experiment.measure_photo, experiment.photos, loaded.workers)
    frame_rows: list[Record] = []
    series = list(experiment.iter_series(measured, frame_rows.append))
    if per_plant:
        plant_rows = (plant.row for results in series for plant in results.fit_plants())
        return build_data_frame(experiment.plant_columns, plant_rows)
    return build_data_frame(experiment.frame_columns, frame_rows)


class Experiment:
    """The steps after masking, which `growth` and `measure_plants` share.

    Call `locate_pots`, then `measure_photo` on each of `photos`, then `iter_series`.
    """

    def __init__(
        self,
        photos: Sequence[Photo],
        inputs: Sequence[Path],
        layout: TableSource | None,
        grid: str | None,
        mm_per_px: float | None,
        times: TableSource | Iterable[datetime | float] | None,
        date_order: DateOrder | None,
    ) -> None:
        self._grid, self._mm_per_px = _parse_grid(grid), mm_per_px
        listed_times = {} if times is None else read_times(times, photos, date_order)
        self._series = find_series(photos, inputs, listed_times, date_order)
        reserved_columns = [*GROWTH_COLUMNS, *get_plant_columns(True)]
        self._layout = (
            Layout() if layout is None else read_layout(layout, self._series, reserved_columns)
        )
        self.extra_columns = dict.fromkeys(self._layout.columns.values(), str)
        self.frame_columns = GROWTH_COLUMNS | self.extra_columns

    def locate_pots(
        self, masked_photos: Iterable[Photo], load_mask: Callable[[Photo], Record], workers: int
    ) -> None:
        """Align each series and find its pots. Sets `plans`, `photos` and `plant_columns`."""

        def plan(series: Series) -> list[SeriesPlan]:
            return plan_series(series, lambda frame: load_mask(frame.photo), self._grid)

        readable = set(masked_photos)
        for series in self._series:
            series.frames = [frame for frame in series.frames if frame.photo in readable]
        remaining = [series for series in self._series if series.frames]
        planned = track_progress(
            ordered_map(plan, remaining, workers), len(remaining), "Finding pots"
        )
        self.plans = [plan for plans in planned for plan in plans]
        self._load_mask = load_mask
        self._aligned_frames = {
            aligned.frame.photo: (plan, aligned)
            for plan in self.plans
            for aligned in plan.aligned_frames
        }
        self.photos = list(self._aligned_frames)
        untimed = [plan for plan in self.plans if not plan.series.is_timed]
        self.plant_columns = get_plant_columns(bool(untimed)) | self.extra_columns
        for message in (note for plan in self.plans for note in plan.series.notes):
            emit_warning(message)
        if names := [plan.series.name for plan in untimed if len(plan.aligned_frames) > 1]:
            emit_warning(
                f"No capture times in {abbreviate_names(names)}: frames are in the natural order "
                f"of their names, and rates are per frame. "
                f"To give times, use {format_option('times')}."
            )

    def measure_photo(self, photo: Photo) -> Record:
        """Return the photo's instance mask and its rows. Thread-safe."""
        mask_record = self._load_mask(photo)
        ids, rows = measure_frame(*self._aligned_frames[photo], mask_record)
        return {"ids": ids, "rows": rows, "cast": mask_record["cast"]}

    def iter_series(
        self, measured: Iterable[tuple[Photo, Record]], write_row: Callable[[Record], None]
    ) -> Iterator[SeriesResults]:
        """Pass each row of growth.csv to `write_row`, and yield each series once it is complete."""
        for plan, frames in groupby(measured, key=lambda item: self._aligned_frames[item[0]][0]):
            results = SeriesResults(plan, self._layout, self._mm_per_px)
            for index, (_, record) in enumerate(frames):
                for row in results.add_frame(index, record):
                    write_row(row)
            yield results
        if self._layout.unused:
            lines = abbreviate_names([str(line) for line in self._layout.unused], 8)
            names = [f"{plan.series.name} ({len(plan.pots)} pots)" for plan in self.plans]
            emit_warning(
                f"In the layout, no pot was found for line {lines}. The series are "
                f"{abbreviate_names(names, 8)}. Correct the table, or pass {format_option('grid')}."
            )


def _parse_grid(grid: str | None) -> tuple[int, int] | None:
    if grid is None:
        return None
    sides = re.fullmatch(r"\s*([0-9]{1,4})\s*[xX×*]\s*([0-9]{1,4})\s*", str(grid))
    if not sides or not 0 < int(sides[1]) * int(sides[2]) <= MAX_POTS:
        raise InputError(
            f"Invalid {format_option('grid', grid)}: expected ROWSxCOLS, such as 4x6, "
            f"with at most {MAX_POTS:,} pots."
        )
    return int(sides[1]), int(sides[2])
