"""The `growth` command."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from phytolens.formats.records import Record
from phytolens.formats.tables import TableWriter, read_data_frame
from phytolens.inference.model import Model
from phytolens.jobs.growth.masking import load_plant_model, mask_photo
from phytolens.jobs.growth.measure import Experiment
from phytolens.jobs.growth.name_times import DateOrder
from phytolens.jobs.growth.report import GrowthReport
from phytolens.jobs.growth.results import GROWTH_COLUMNS, get_plant_columns
from phytolens.jobs.growth.side_tables import Scale
from phytolens.jobs.options import PositiveInteger, validate_options
from phytolens.jobs.photos.photo import Photo
from phytolens.jobs.photos.run import PhotoRun, open_photo_run
from phytolens.runner.run_result import RunResult

if TYPE_CHECKING:
    import pandas as pd

_MASKING = "Masking"


@dataclass(frozen=True, eq=False)
class GrowthResult(RunResult):
    """The result of `growth`. Its `table` is growth.csv.

    Attributes
    ----------
    output : Path
        The output directory.
    series, frames, plants : int
        The number of series, of frames that were read, and of plants and bare pots.
    """

    output: Path
    series: int
    frames: int
    plants: int

    @cached_property
    def plant_table(self) -> pd.DataFrame:
        """plants.csv: a row for each plant, with its growth rates."""
        return read_data_frame(self.output / "plants.csv", get_plant_columns(True))

    def _load_table(self) -> pd.DataFrame:
        return read_data_frame(self.output / "growth.csv", GROWTH_COLUMNS)

    def __str__(self) -> str:
        failed = f" {len(self.failures):,} photos could not be read." if self.failures else ""
        return (
            f"{self.plants:,} plants or pots in {self.series:,} series, over {self.frames:,} "
            f"frames.{failed} Open {self.output / 'report.html'}"
        )


@validate_options
def growth(
    *inputs: str | Path,
    output: str | Path,
    layout: str | Path | None = None,
    grid: str | None = None,
    mm_per_px: Scale | None = None,
    times: str | Path | None = None,
    date_order: DateOrder | None = None,
    model: str | Path | Model = "growth",
    device: Literal["cpu", "cuda"] = "cpu",
    workers: PositiveInteger | None = None,
    overwrite: bool = False,
) -> GrowthResult:
    """Follow plants through series of photos.

    Writes growth.csv, plants.csv, instance masks in masks/, report.html and run.json.

    Parameters
    ----------
    inputs
        Photos, or directories of them. Each subdirectory is a series, unless its name is a date.
    output
        The output directory.
    layout
        A table with the columns series and plant_id, and your own, such as treatment or mm_per_px.
    grid
        The pots of each series as ROWSxCOLS, such as 4x6. By default they are detected.
    mm_per_px
        The scale at the height of the leaves, in mm/pixel. A scale in the layout overrides it.
    times
        A table with the columns image and time, or image and day. It overrides EXIF and names.
    date_order
        Whether a date such as 03-04-2024 starts with the day or with the month.
    model
        A class map model: a file, or a bundled model's name.
    device
        Where the network runs.
    workers
        The number of threads; by default one for each core.
    overwrite
        Replace other results, or edited files, in the output directory.

    Returns
    -------
    GrowthResult
    """
    loaded = load_plant_model(model, device, workers)
    options = {"layout": layout, "grid": grid, "mm_per_px": mm_per_px, "times": times}
    options |= {"date_order": date_order, "device": device}
    with open_photo_run(
        "growth", inputs, output, loaded, options, [layout, times], overwrite
    ) as run:
        run.directory.stage("plants.csv")
        experiment = Experiment(
            run.photos, run.record.inputs, layout, grid, mm_per_px, times, date_order
        )
        masked = run.map(lambda photo: mask_photo(loaded, photo), _MASKING)
        experiment.locate_pots(
            (photo for photo, _ in masked),
            lambda photo: run.load_record(photo.index, _MASKING),
            loaded.workers,
        )
        _write_outputs(run, experiment)
        plans = experiment.plans
        run.publish(series=[plan.summarise() for plan in plans])
    counts = len(plans), len(experiment.photos), sum(len(plan.pots) for plan in plans)
    return GrowthResult(
        Path(output), *counts, warnings=run.record.warnings, failures=run.record.failures
    )


def _write_outputs(run: PhotoRun, experiment: Experiment) -> None:
    def export(photo: Photo, record: Record) -> None:
        run.write_mask(photo, record["ids"])

    report = GrowthReport(list(experiment.extra_columns), len(experiment.plans))
    measured = run.map(experiment.measure_photo, export=export, photos=experiment.photos)
    with (
        TableWriter(run.directory.stage("growth.csv"), experiment.frame_columns) as frame_table,
        TableWriter(run.directory.stage("plants.csv"), experiment.plant_columns) as plant_table,
    ):
        for results in experiment.iter_series(measured, frame_table.write):
            plants = list(results.fit_plants())
            for plant in plants:
                plant_table.write(plant.row)
            report.add_series(
                results,
                plants,
                lambda index: run.load_record(index, _MASKING) | run.load_record(index),
            )
    report.write(run.directory.stage("report.html"), run.record.warnings, run.record.failures)
