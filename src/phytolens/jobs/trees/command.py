"""The `trees` command."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from phytolens.core.errors import emit_warning
from phytolens.formats.records import Record
from phytolens.formats.tables import TableWriter, read_data_frame, write_table
from phytolens.inference.model import Model
from phytolens.jobs.options import PositiveInteger, validate_options
from phytolens.jobs.photos.batch import abbreviate_names
from phytolens.jobs.photos.photo import Photo
from phytolens.jobs.photos.run import PhotoRun, open_photo_run
from phytolens.jobs.trees.measure import COLUMNS, TreeMeasurer, build_rows, load_survey
from phytolens.jobs.trees.overlay import PART_PALETTE, draw_tree_overlay
from phytolens.jobs.trees.register import REGISTER_COLUMNS, Register
from phytolens.jobs.trees.report import TreeReport
from phytolens.jobs.trees.survey import Survey
from phytolens.runner.run_result import RunResult

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class TreesResult(RunResult):
    """The result of `trees`. Its `table` is trees.csv.

    Attributes
    ----------
    output : Path
        The output directory.
    photos : int
        The number of photos that were read.
    trees : int
        The number of rows in trees.csv.
    measured : int
        The number of trees with a height, a crown width or a DBH.
    """

    output: Path
    photos: int
    trees: int
    measured: int

    def _load_table(self) -> pd.DataFrame:
        return read_data_frame(self.output / "trees.csv", COLUMNS)

    def __str__(self) -> str:
        text = f"Trees: {self.trees:,}. Measured: {self.measured:,}. Photos: {self.photos:,}."
        if self.failures:
            text += f" Unreadable photos: {len(self.failures):,}."
        return f"{text} See {self.output / 'report.html'}"


@validate_options
def trees(
    *inputs: str | Path,
    output: str | Path,
    survey: str | Path | None = None,
    model: str | Path | Model = "trees",
    device: Literal["cpu", "cuda"] = "cpu",
    workers: PositiveInteger | None = None,
    overwrite: bool = False,
) -> TreesResult:
    """Outline and measure trees in photos from the ground.

    Writes trees.csv, instance masks in masks/, crown and trunk masks in parts/, overlays in
    pictures/, report.html and run.json. With asset ids it adds register.csv, and with GPS tags
    trees.gpkg.

    Parameters
    ----------
    inputs
        Photos, or directories of them.
    output
        The output directory.
    survey
        A CSV table with the columns image and distance_m (horizontal, from the lens to the near
        bark) and, optionally, focal_px, pitch_deg, camera_height_m and asset_id. Without it,
        sizes are in pixels.
    model
        An instance model: a file, or a bundled model's name.
    device
        Where the network runs.
    workers
        The number of threads; by default one for each core.
    overwrite
        Replace other results, or edited files, in the output directory.

    Returns
    -------
    TreesResult
    """
    measurer = TreeMeasurer.load(model, device, workers)
    options: dict[str, object] = {"survey": survey and Path(survey).resolve(), "device": device}
    options["model"] = str(measurer.model.path if isinstance(model, Model) else model)
    other_files = [survey, measurer.parts_model.path]
    with open_photo_run(
        "trees", inputs, output, measurer.model, options, other_files, overwrite
    ) as run:
        field_survey = load_survey(survey, run.photos)
        register_path = run.directory.stage("register.csv") if field_survey.has_assets else None
        classes = measurer.model.spec.classes
        register, report = Register(field_survey), TreeReport(classes)
        treeless = _write_trees(run, measurer, field_survey, register, report)
        if treeless:
            emit_warning(f"No tree was found in {abbreviate_names(treeless, 20)}.")
        if missing_count := report.flag_counts["no_focal_length"]:
            emit_warning(
                f"Photos whose EXIF tags give no reliable focal length: {missing_count:,}. They "
                "have no sizes in metres. Add focal_px to the survey."
            )
        if register_path:
            columns = [*REGISTER_COLUMNS, *field_survey.extra_columns]
            write_table(register_path, columns, register.iter_rows())
        warnings, failures = run.record.warnings, run.record.failures
        report.write(
            run.directory.stage("report.html"),
            lambda index: run.load_record(index)["overlay"],
            register.iter_rows(),
            warnings,
            failures,
        )
        unmatched = field_survey.list_unmatched() if survey is not None else {}
        run.publish(classes=classes, photos_without_tree=treeless, **unmatched)
    counts = report.photo_count, report.tree_count, report.measured_count
    return TreesResult(Path(output), *counts, warnings=warnings, failures=failures)


def _write_trees(
    run: PhotoRun, measurer: TreeMeasurer, survey: Survey, register: Register, report: TreeReport
) -> list[str]:
    """Write the table, the points, the masks and the overlays. Return the photos with no tree."""
    has_species = len(measurer.model.spec.classes) > 1

    def measure(photo: Photo) -> Record:
        pixels, masks, sizes, rows = measurer.measure_photo(photo, survey.get_entry(photo.name))
        captions = [f"{row['tree_id']} {row['label'] * has_species}".strip() for row in rows]
        overlay = draw_tree_overlay(pixels, masks, sizes, captions)
        return {"rows": rows, "ids": masks.ids, "parts": masks.parts, "overlay": overlay}

    def export(photo: Photo, record: Record) -> None:
        run.write_mask(photo, record["ids"])
        run.write_mask(photo, record["parts"], "parts", PART_PALETTE)
        run.stage_photo_file(photo, "pictures", ".jpg").write_bytes(record["overlay"])

    columns = COLUMNS | dict.fromkeys(survey.extra_columns, str)
    treeless = []
    with (
        TableWriter(run.directory.stage("trees.csv"), columns) as table,
        run.open_point_layer(columns) as points,
    ):
        for photo, record in run.map(measure, export=export):
            rows = build_rows(photo, record["rows"], survey)
            for row in rows:
                table.write(row)
            if rows:
                points.write(rows[0])
            else:
                treeless.append(photo.name)
            subject = rows[0] if rows else {"image_path": photo.name, "flag": "no_tree"}
            register.add_subject(survey.get_entry(photo.name).asset_id, subject)
            report.add_photo(photo.index, photo.name, rows)
    return treeless
