"""The `check` command: the classes, object sizes and faults of a labelled dataset."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from phytolens.core.errors import format_option
from phytolens.core.sample import Fault, LabelSet
from phytolens.formats.labels import LabelFormat, read_labels
from phytolens.formats.labels.faults import FatalFault
from phytolens.formats.tables import build_data_frame
from phytolens.reports.check_report import render_samples, write_check_report
from phytolens.reports.check_summary import Summary, summarise_labels
from phytolens.reports.text_table import format_text_table
from phytolens.runner.output_directory import OutputDirectory
from phytolens.runner.run_record import RunRecord
from phytolens.runner.run_result import RunResult

if TYPE_CHECKING:
    import pandas as pd


MAX_FAULTS_PRINTED = 50


@dataclass(frozen=True, eq=False)
class CheckResult(RunResult):
    """The result of `check`. Its `table` has the image, object or pixel counts of each class.

    `warnings` describes the faults that were repaired, and `failures` holds those that make
    other commands raise an error.

    Attributes
    ----------
    summary : Summary
        The dataset's statistics.
    faults : list of Fault
        All faults, each with its `path`, `line` and `message`.
    report : Path or None
        The HTML report, if `output` was given.
    """

    summary: Summary
    faults: list[Fault]
    report: Path | None

    @property
    def labels(self) -> LabelSet:
        """The dataset, as `read_labels` returns it."""
        return self.summary.labels

    @property
    def class_counts(self) -> dict[str, int]:
        """The number of objects, or of pixels for class maps, by class name."""
        return self.summary.class_counts

    def _load_table(self) -> pd.DataFrame:
        unit = "pixel_count" if self.labels.task == "class_map" else "object_count"
        columns = {"label": str, "image_count": int, unit: int}
        rows = zip(
            self.labels.classes, self.summary.image_counts, self.class_counts.values(), strict=True
        )
        return build_data_frame(columns, (dict(zip(columns, row, strict=True)) for row in rows))

    def __str__(self) -> str:
        overview = self.summary.format_overview()
        lines = [f"{name:{max(map(len, overview))}}  {value}" for name, value in overview.items()]
        if self.labels.classes:
            lines += ["", format_text_table(*self.summary.format_class_table())]
        for title, faults in (("Faults", self.warnings), ("Errors to correct", self.failures)):
            if faults:
                lines += ["", f"{title}: {len(faults):,}", *map(str, faults[:MAX_FAULTS_PRINTED])]
            if len(faults) > MAX_FAULTS_PRINTED:
                lines.append(f"... and {len(faults) - MAX_FAULTS_PRINTED:,} more, in the report.")
        lines += [""] if self.faults else ["", "No faults."]
        report = self.report or f"not written; pass {format_option('output')}"
        return "\n".join([*lines, f"Report with labelled samples: {report}"])


def check(
    data: str | Path,
    *,
    output: str | Path | None = None,
    images: str | Path | None = None,
    format: LabelFormat | None = None,
    label_column: str | None = None,
    bands: str | Sequence[int] | None = None,
    overwrite: bool = False,
) -> CheckResult:
    """Report the classes, object sizes and faults of a labelled dataset.

    Parameters
    ----------
    data
        The dataset's directory, its label file, or a mosaic with a layer beside it.
    output
        The directory for report.html and run.json. Without it, no file is written.
    images
        The image directory, or one image, if the images are not with the labels.
    format
        The format to read, if the directory holds several.
    label_column
        The column of a layer or table that holds the class.
    bands
        The red, green and blue bands, such as 3,2,1, for rasters without band tags.
    overwrite
        Replace the results of another run in the output directory.

    Returns
    -------
    CheckResult
    """
    options: dict = {"format": format, "label_column": label_column, "bands": bands}
    with RunRecord("check", [data], {"data": data, "images": images} | options) as record:
        labels = read_labels(data, images, needs_images=False, strict=False, **options)
        if labels.samples and not any(sample.path.exists() for sample in labels.samples):
            message = f"no image was found. Give their directory with {format_option('images')}."
            labels.faults.append(FatalFault(Path(data), message))
        summary = summarise_labels(labels)
        pictures, image_faults = render_samples(summary)
        faults = [*labels.faults, *image_faults]
        failures = [fault for fault in faults if isinstance(fault, FatalFault)]
        record.failures += map(str, failures)
        record.warnings += [str(fault) for fault in faults if not isinstance(fault, FatalFault)]
        if output is not None:
            with OutputDirectory(output, record, [data], overwrite) as directory:
                path = directory.stage("report.html")
                write_check_report(path, data, summary, pictures, record.warnings, record.failures)
                directory.publish(
                    format=labels.format,
                    task=labels.task,
                    images=len(labels.samples),
                    classes=summary.class_counts,
                    faults=[vars(f) | {"error": isinstance(f, FatalFault)} for f in faults],
                )
    report = None if output is None else Path(output, "report.html")
    return CheckResult(summary, faults, report, warnings=record.warnings, failures=failures)
