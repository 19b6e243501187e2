"""`write_labels`, for labels and predictions."""

from dataclasses import replace
from pathlib import Path
from typing import get_args

import numpy as np
import shapely

from phytolens.core.class_map import UNKNOWN
from phytolens.core.objects import Objects
from phytolens.core.sample import LabelSet, Sample
from phytolens.formats.labels.classes import is_background
from phytolens.formats.labels.export import ExportContext
from phytolens.formats.labels.reading import LabelFormat, import_format
from phytolens.formats.labels.shapes import vectorise_regions

FORMATS: tuple[str, ...] = get_args(LabelFormat)


def write_labels(
    label_set: LabelSet, format: str, output_directory: str | Path, images: bool = True
) -> list[str]:
    """Write a labelled dataset in one of the supported formats.

    Parameters
    ----------
    label_set : LabelSet
        Labels or predictions. Scores are written unless all are 1.
    format : {"coco", "yolo", "voc", "labelme", "csv", "gpkg", "masks"}
        The format to write.
    output_directory : str or Path
        The directory to write into. Files of the same names are replaced.
    images : bool, default True
        Whether to copy the images too.

    Returns
    -------
    list of str
        What the format could not represent, with counts.
    """
    writer = import_format(format)
    export = ExportContext(label_set, Path(output_directory), images)
    if label_set.task == "class_map" and format != "masks":
        export.labels = _convert_to_objects(label_set)
        count = sum(len(sample.objects or ()) for sample in export.labels.samples)
        export.record_loss("Connected regions written as single objects", count)
    writer.write_files(export)
    return [f"{description}: {count:,}" for description, count in export.losses.items()]


def _convert_to_objects(labels: LabelSet) -> LabelSet:
    class_indices = [index for index, name in enumerate(labels.classes) if not is_background(name)]
    samples = [_vectorise_sample(sample, class_indices) for sample in labels.samples]
    classes = tuple(labels.classes[index] for index in class_indices)
    return replace(labels, samples=samples, classes=classes, task="instances")


def _vectorise_sample(sample: Sample, class_indices: list[int]) -> Sample:
    assert sample.read_class_map is not None
    indices = sample.read_class_map().indices
    regions = vectorise_regions(indices, np.isin(indices, [*class_indices, UNKNOWN]))
    ignored = shapely.union_all(regions.pop(UNKNOWN, [])) or None
    parts = [
        Objects.from_outlines(outlines, classes=np.full(len(outlines), class_indices.index(index)))
        for index, outlines in regions.items()
    ]
    return replace(sample, objects=Objects.concatenate(parts), ignored=ignored, read_class_map=None)
