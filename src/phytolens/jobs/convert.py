"""The `convert` command: a labelled dataset in another format."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from phytolens.core.errors import InputError, format_option
from phytolens.formats.labels import LabelFormat, read_labels, write_labels
from phytolens.formats.output_files import RUN_RECORD
from phytolens.formats.tables import build_data_frame
from phytolens.jobs.options import validate_options
from phytolens.runner.output_directory import OutputDirectory
from phytolens.runner.run_record import RunRecord
from phytolens.runner.run_result import RunResult

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class ConvertResult(RunResult):
    """The result of `convert`. Its `table` has a row for each input image.

    Attributes
    ----------
    folder : Path
        The output directory.
    format : str
        The format that was written.
    images : int
        The number of images.
    lost : list of str
        What the format could not represent, with counts.
    """

    folder: Path
    format: str
    images: int
    lost: list[str]
    _rows: list[dict[str, object]] = field(repr=False)

    def _load_table(self) -> pd.DataFrame:
        columns = {"image_path": str, "width": int, "height": int, "split": str}
        return build_data_frame(columns | {"object_count": int}, self._rows)

    def __str__(self) -> str:
        images = f"{self.images:,} image{'s' * (self.images != 1)}"
        lines = [f"Wrote the labels of {images} as {self.format} into {self.folder}."]
        if self.lost:
            lines += ["Lost or changed in this format:", *(f"  {loss}" for loss in self.lost)]
        return "\n".join(lines)


@validate_options
def convert(
    data: str | Path,
    to: LabelFormat,
    *,
    output: str | Path,
    images: str | Path | None = None,
    format: LabelFormat | None = None,
    label_column: str | None = None,
    copy_images: bool = True,
    overwrite: bool = False,
) -> ConvertResult:
    """Write a labelled dataset in another format.

    Parameters
    ----------
    data
        The dataset's directory, its label file, or a mosaic with a layer beside it.
    to
        The format to write.
    output
        The output directory.
    images
        The image directory, or one image, if the images are not with the labels.
    format
        The format to read, if the directory holds several.
    label_column
        The column of a layer or table that holds the class.
    copy_images
        Copy the images too, so that the output is a complete dataset.
    overwrite
        Replace the results of another run in the output directory.

    Returns
    -------
    ConvertResult
    """
    source, output = Path(data).resolve(), Path(output)
    # In the dataset's own directory, `overwrite` would replace the label files.
    if source.is_relative_to(output.resolve()) and (overwrite or (output / RUN_RECORD).exists()):
        remedy = f"Choose another {format_option('output')}."
        raise InputError(f"{output} holds the labels being read. {remedy}")
    options = {"data": data, "to": to, "images": images, "label_column": label_column}
    with RunRecord("convert", [data], options) as record:
        labels = read_labels(
            data, images, format=format, label_column=label_column, needs_images=False
        )
        record.options |= {"format": labels.format, "copy_images": copy_images}
        input_files = [source, *(sample.path for sample in labels.samples)]
        with OutputDirectory(output, record, input_files, overwrite) as directory:
            lost = write_labels(labels, to, directory.staging_directory, copy_images)
            directory.publish(lost=lost, faults=list(map(str, labels.faults)))
    rows = [
        vars(s)
        | {"image_path": s.name, "object_count": None if s.objects is None else len(s.objects)}
        for s in labels.samples
    ]
    return ConvertResult(output, to, len(rows), lost, rows, warnings=record.warnings)
