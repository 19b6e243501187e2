"""The `streets` command."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from phytolens.formats.tables import TableWriter, read_data_frame
from phytolens.inference.model import Model
from phytolens.jobs.options import PositiveInteger, validate_options
from phytolens.jobs.photos.batch import load_photo_model
from phytolens.jobs.photos.run import open_photo_run
from phytolens.jobs.streets.measure import StreetTable, measure_photo
from phytolens.jobs.streets.view import Projection
from phytolens.reports.street_report import StreetReport
from phytolens.runner.run_result import RunResult

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class StreetsResult(RunResult):
    """The result of `streets`. Its `table` is streets.csv.

    Attributes
    ----------
    output : pathlib.Path
        The output directory.
    photos : int
        The number of rows in the table.
    green_view, sky_view : float or None
        Means over the photos.
    """

    output: Path
    photos: int
    green_view: float | None
    sky_view: float | None
    _column_types: Mapping[str, type] = field(repr=False)

    def _load_table(self) -> pd.DataFrame:
        return read_data_frame(self.output / "streets.csv", self._column_types)

    def __str__(self) -> str:
        text = f"Measured {self.photos:,} photo{'' if self.photos == 1 else 's'}."
        if self.green_view is not None:
            text += f" Mean green view: {self.green_view:.1%}."
        if self.failures:
            text += f" {len(self.failures):,} could not be read."
        return f"{text} See {self.output / 'report.html'}"


@validate_options
def streets(
    *inputs: str | Path,
    output: str | Path,
    positions: str | Path | None = None,
    areas: str | Path | None = None,
    areas_layer: str | None = None,
    projection: Projection = "auto",
    green: list[str] | None = None,
    model: str | Path | Model = "streets",
    device: Literal["cpu", "cuda"] = "cpu",
    workers: PositiveInteger | None = None,
    overwrite: bool = False,
) -> StreetsResult:
    """Measure greenery and sky in street photos.

    Writes streets.csv, a class map of each photo in masks/, report.html and, if photos have a
    position, streets.gpkg.

    Parameters
    ----------
    inputs
        Photos, or directories of them.
    output
        The output directory.
    positions
        A CSV table with the columns image, lon and lat, and optionally heading_deg and
        viewpoint_id. It takes precedence over EXIF.
    areas
        A vector file of districts (polygons) or street segments (lines), to average over in
        areas.csv.
    areas_layer
        The layer of the areas, if their file has several.
    projection
        Whether the photos are equirectangular panoramas. `auto` decides from each photo's tags,
        or else from its aspect ratio and its edges.
    green
        A class that counts as vegetation. Repeat it for several.
    model
        A class map model: a bundled model's name, or a file.
    device
        Where the network runs.
    workers
        The number of threads; by default one for each core.
    overwrite
        Replace the result of other inputs in the output directory.

    Returns
    -------
    StreetsResult
    """
    loaded = load_photo_model(model, "class_map", device, workers)
    classes = loaded.spec.classes
    area_layer = None
    if areas is not None:
        from phytolens.jobs.streets.areas import Areas  # Loads pandas and GDAL.

        area_layer = Areas(areas, areas_layer)
    options: dict[str, object] = {"projection": projection, "green": green, "device": device}
    options["model"] = str(loaded.path if isinstance(model, Model) else model)

    with open_photo_run("streets", inputs, output, loaded, options, overwrite=overwrite) as run:
        # These do not affect the cached records, so a corrected table does not discard them.
        run.record.options |= {"positions": positions, "areas": areas, "areas_layer": areas_layer}
        table = StreetTable(classes, green, positions, run.photos)
        report = StreetReport(classes, table.vegetation_indices)
        records = run.map(
            lambda photo: measure_photo(photo, loaded, projection),
            export=lambda photo, record: run.write_mask(
                photo, record["indices"], palette=report.palette
            ),
        )
        path = run.directory.stage("streets.csv")
        with (
            TableWriter(path, table.columns) as writer,
            run.open_point_layer(table.columns) as layer,
        ):
            for photo, row in table.iter_rows(records):
                writer.write(row)
                layer.write(row)
                report.add_row(photo.index, row)
        if area_layer:
            photos = read_data_frame(path, table.columns)
            area_layer.write_summary(run.directory.stage("areas.csv"), photos)
        warnings, failures = run.record.warnings, run.record.failures
        report.write(run.directory.stage("report.html"), run.load_record, warnings, failures)
        run.publish(classes=classes)
    means = report.compute_mean("green_view"), report.compute_mean("sky_view")
    return StreetsResult(
        Path(output), report.row_count, *means, table.columns, warnings=warnings, failures=failures
    )
