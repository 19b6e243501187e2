"""DeepForest's CSV: image_path, xmin, ymin, xmax, ymax, label and, for predictions, score."""

from pathlib import Path

from phytolens.core.sample import LabelSet
from phytolens.formats.labels.builder import ImageRecord, LabelSetBuilder
from phytolens.formats.labels.classes import DEFAULT_CLASS
from phytolens.formats.labels.export import ExportContext
from phytolens.formats.labels.faults import LabelFile
from phytolens.formats.labels.layout import parse_split
from phytolens.formats.labels.parsers import file_matches
from phytolens.formats.labels.shapes import round_coordinates
from phytolens.formats.labels.source import LabelSource
from phytolens.formats.tables import Row, TableWriter, read_table

BOX_COLUMNS = ("xmin", "ymin", "xmax", "ymax")
SUFFIXES = (".csv", ".tsv")


def find_files(source: LabelSource) -> list[Path]:
    tables = [p for p in source.get_files(*SUFFIXES) if file_matches(p, rb"(?i)x.?min", 4096)]
    # Tables with scores are predictions, and are only read if there are no others.
    labels = [path for path in tables if not file_matches(path, rb"(?i)x.?min.*score", 4096)]
    return labels or tables


def read_files(source: LabelSource, paths: list[Path]) -> LabelSet:
    builder = LabelSetBuilder(source, "csv")
    label_column = source.label_column or "label"
    required = ("image_path", *BOX_COLUMNS, *filter(None, [source.label_column]))
    for file in map(LabelFile, paths):
        records: dict[str, ImageRecord | None] = {}
        with builder.catch_errors(file):
            for row in read_table(file.path, required, ("label", "score", "split")):
                with builder.catch_errors(file, row.line):
                    name = row.get_text("image_path")
                    if not name:
                        raise row.build_error("image_path is empty. Fill it in, or delete the row.")
                    if name not in records:
                        records[name] = None
                        image = source.find_image(file.path, name)
                        records[name] = builder.add_image(file, image, name, line=row.line)
                    if record := records[name]:
                        _add_row(builder, record, row, label_column)
    builder.report_unlabelled_images()
    return builder.build()


def _add_row(builder: LabelSetBuilder, record: ImageRecord, row: Row, label_column: str) -> None:
    record.split = parse_split(row.get_text("split")) or record.split
    corners = [row.parse_number(corner) for corner in BOX_COLUMNS]
    if corners in ([0] * 4, [None] * 4):
        return
    box = [value for value in corners if value is not None]
    if len(box) < 4:
        raise row.build_error(
            f"{BOX_COLUMNS[corners.index(None)]} is empty or NA. Fill it in, or delete the row."
        )
    label = row.cells.get(label_column, DEFAULT_CLASS)
    builder.add_object(record, row.line, label, box, score=row.parse_number("score"))


def write_files(export: ExportContext) -> None:
    columns = ["image_path", *BOX_COLUMNS, "label", *["score"] * export.has_scores]
    label = next(iter(export.labels.classes), DEFAULT_CLASS)
    empty_row = dict.fromkeys(BOX_COLUMNS, 0) | {"label": label}
    with TableWriter(export.prepare_path("annotations.csv"), columns) as table:
        for sample, name, _ in export.export_images():
            export.record_lost_ignore_region(sample)
            for item in export.iter_objects(sample):
                export.record_lost_outline(item)
                corners = dict(zip(BOX_COLUMNS, round_coordinates(item.box), strict=True))
                table.write(dict(corners, image_path=name, label=item.label, score=item.score))
            if not sample.objects:
                table.write(empty_row | {"image_path": name})
