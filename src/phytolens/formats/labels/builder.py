"""The builder to which every reader adds images and objects, and which validates them."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path, PurePosixPath

import numpy as np
import shapely
from shapely import Geometry

from phytolens.core.class_map import ClassMap
from phytolens.core.errors import InputError, format_option
from phytolens.core.objects import Objects
from phytolens.core.sample import Fault, LabelSet, Sample, Task
from phytolens.formats.images import natural_key
from phytolens.formats.labels.classes import (
    IGNORE,
    MAX_CLASSES,
    get_class_key,
    is_background,
    normalise_name,
)
from phytolens.formats.labels.faults import FatalFault, LabelFile, collect_faults
from phytolens.formats.labels.layout import Split, parse_split_from_file_name
from phytolens.formats.labels.repair import MAX_COORDINATE, Outline, repair_objects, to_polygons
from phytolens.formats.labels.source import LabelSource, make_absolute
from phytolens.formats.sample_pixels import HeaderReader, ImageHeader

_NO_BOX = (np.nan,) * 4


@dataclass(eq=False)
class ImageRecord:
    """An image whose labels are being read."""

    index: int
    image: Path
    header: ImageHeader
    file: LabelFile
    declared_name: str = ""
    declared_size: tuple[int, int] | None = None
    split: Split | None = None
    ignored: Geometry | None = None
    read_class_map: Callable[[], ClassMap] | None = None


class LabelSetBuilder:
    """Accumulates images, objects and faults, and builds a `LabelSet`."""

    def __init__(self, source: LabelSource, format: str) -> None:
        self.source, self.format = source, format
        self.faults: list[Fault] = []
        self.records: dict[Path, ImageRecord] = {}
        self._declared: dict[str, str] = {}
        self._headers: dict[Path, ImageHeader] = {}
        self._read_header = HeaderReader()
        self._first_missing = ""
        self._annotations: list[tuple[int, int, str, Sequence[float], Outline | None, float]] = []

    def catch_errors(self, file: LabelFile, item: int | None = None) -> AbstractContextManager:
        return collect_faults(self.faults, file, item)

    def add_fault(self, file: LabelFile, item: int | None, message: str) -> None:
        self.faults.append(file.make_fault(item, message))

    def declare_classes(self, names: Iterable[str]) -> None:
        """Register the classes that the dataset lists. They keep this order, even if unused."""
        for name in names:
            if get_class_key(name) not in ("", IGNORE) and not is_background(name):
                self._declared.setdefault(get_class_key(name), normalise_name(name))

    def add_image(
        self,
        file: LabelFile,
        image: Path | None,
        declared_name: str = "",
        declared_size: tuple[int, int] | None = None,
        line: int | None = None,
    ) -> ImageRecord | None:
        """Register an image. Return None, and add a fault, if its labels must be skipped."""
        header = None
        if image is None:
            if self.source.is_single_image:
                return None
            keep = declared_size is not None and not self.source.needs_images
            keep &= not self.source.references
            self._first_missing = self._first_missing or repr(declared_name or file.path.stem)
            message = f"the image {declared_name or file.path.stem} was not found"
            message += "." if keep else "; its labels are left out."
            self.faults.append(Fault(file.path, message, line))
            if not keep or declared_size is None:
                return None
            parts = PurePosixPath(declared_name.replace("\\", "/")).parts
            image = file.path.parent.joinpath(*(p for p in parts if p.strip("./") and ":" not in p))
            header = ImageHeader(*declared_size)
        if record := self.records.get(image):
            _check_not_duplicate(record, file, declared_name)
            return record
        header = header or self.get_header(image)
        record = ImageRecord(len(self.records), image, header, file, declared_name, declared_size)
        record.split = self.source.find_split(image) or self.source.find_split(file.path)
        self.records[image] = record
        return record

    def get_header(self, image: Path) -> ImageHeader:
        if image not in self._headers:
            reference = self.source.references.get(image)
            if reference and not image.exists():
                return ImageHeader(reference.width, reference.height)
            self._headers[image] = self._read_header(image)
        return self._headers[image]

    def add_object(
        self,
        record: ImageRecord,
        item: int,
        name: str,
        box: Sequence[float] | None = None,
        outline: Outline | None = None,
        score: float | None = None,
    ) -> None:
        """Add an object to an image. `item` is its number in the label file."""
        if not get_class_key(name):
            raise InputError("the object has no class. Give it one.")
        score = 1.0 if score is None else float(score)
        if not all(abs(value) < MAX_COORDINATE for value in (score, *(box or ()))):
            raise InputError(f"a number is NaN or exceeds {MAX_COORDINATE:g}. Correct it.")
        self._annotations.append((record.index, item, name, box or _NO_BOX, outline, score))

    def report_unlabelled_images(self, consequence: str = "they are left out") -> None:
        """Add a fault for unlabelled images in the directories of labelled ones."""
        if self.source.references or self.source.path != self.source.root:
            return
        directories = {image.parent for image in self.records}
        labels = {record.file.path for record in self.records.values()}
        labels |= {fault.path for fault in self.faults}
        unlabelled = [
            image
            for image in self.source.primary_images
            if image not in self.records and image not in labels and image.parent in directories
        ]
        if unlabelled:
            message = f"images with no labels: {len(unlabelled):,}, such as {unlabelled[0].name}"
            self.faults.append(Fault(unlabelled[0].parent, f"{message}; {consequence}."))

    def build(self, class_map_classes: Sequence[str] | None = None) -> LabelSet:
        """Build the set: of class maps if `class_map_classes` is given, otherwise of objects."""
        records = list(self.records.values())
        if not records and not self.source.references and not self.has_errors():
            message = "it holds no labels for any image."
            if self._first_missing:
                message = f"none of its images, such as {self._first_missing}, was found."
                message += f" Give their directory with {format_option('images')}."
            self.faults.append(FatalFault(self.source.path, message))
        task: Task = "class_map"
        objects: Sequence[Objects | None] = [None] * len(records)
        if class_map_classes is None:
            classes, objects = self._build_objects(records)
            outlined = any(image_objects.outlines is not None for image_objects in objects)
            task = "instances" if outlined else "boxes"
        else:
            classes = tuple(class_map_classes)
        _resolve_splits(records)
        names = self._get_sample_names(records)
        samples = [
            Sample(
                name,
                record.image,
                *record.header[:2],
                image_objects,
                record.read_class_map,
                record.ignored,
                record.header.grid.gsd if record.header.grid else None,
                record.split,
            )
            for record, name, image_objects in zip(records, names, objects, strict=True)
        ]
        samples.sort(key=lambda sample: natural_key(sample.name))
        self.faults.sort(key=lambda fault: (str(fault.path), fault.line or 0))
        return LabelSet(samples, classes, task, self.format, self.faults)

    def has_errors(self) -> bool:
        return any(isinstance(fault, FatalFault) for fault in self.faults)

    def _collect_classes(self, names: Iterable[str]) -> dict[str, str]:
        spellings = {get_class_key(n): normalise_name(n) for n in sorted(set(names), reverse=True)}
        undeclared = sorted(spellings.keys() - self._declared.keys() - {IGNORE}, key=natural_key)
        classes = self._declared | {key: spellings[key] for key in undeclared}
        if len(classes) > MAX_CLASSES:
            raise InputError(
                f"{self.source.path} has {len(classes):,} classes; the limit is {MAX_CLASSES:,}. "
                "A label should name a kind of object, not each object."
            )
        return classes

    def _build_objects(self, records: list[ImageRecord]) -> tuple[tuple[str, ...], list[Objects]]:
        """Return the classes and each image's objects, repaired in one vectorised pass."""
        self._annotations.sort(key=lambda annotation: annotation[0])
        columns = list(zip(*self._annotations, strict=True)) or [()] * 6
        record_indices, items, names, boxes, outlines, scores = columns
        classes = self._collect_classes(names)
        index_by_key = {key: index for index, key in enumerate(classes)}
        indices = [index_by_key.get(get_class_key(name), -1) for name in names]
        objects = Objects.from_boxes(boxes, scores, indices)
        objects = replace(objects, outlines=to_polygons(outlines))
        image_indices = np.array(record_indices, int)
        image_sizes = np.array([record.header[:2] for record in records], float).reshape(-1, 2)
        repaired = repair_objects(objects, image_sizes[image_indices], image_indices)
        for index, message in repaired.messages:
            self.add_fault(records[image_indices[index]].file, items[index], message)
        overhanging_images = set(image_indices[repaired.overhangs].tolist())
        for record in records:
            if record.declared_size and record.declared_size != record.header[:2]:
                self._report_size_mismatch(record, record.index in overhanging_images)
        is_ignored = repaired.keep_mask & (objects.classes < 0)
        regions = _group_by_image(repaired.objects[is_ignored], image_indices[is_ignored])
        for record, areas in zip(records, regions, strict=False):
            record.ignored = shapely.union_all(areas.shapes()) or None
        is_object = repaired.keep_mask & ~is_ignored
        objects, image_indices = repaired.objects[is_object], image_indices[is_object]
        if shapely.is_missing(objects.outlines).all():
            objects = replace(objects, outlines=None)
        return tuple(classes.values()), _group_by_image(objects, image_indices, len(records))

    def _report_size_mismatch(self, record: ImageRecord, overhangs: bool) -> None:
        declared, actual = ("{}×{}".format(*s) for s in (record.declared_size or (), record.header))
        message = f"the labels are for {declared} px, but {record.image.name} is {actual} upright"
        if overhangs:
            remedy = f"Give the labelled images with {format_option('images')}, or fix the size."
            self.faults.append(FatalFault(record.file.path, f"{message}. {remedy}"))
        else:
            self.add_fault(record.file, None, f"{message}; coordinates are used unchanged.")

    def _get_sample_names(self, records: list[ImageRecord]) -> list[str]:
        if references := self.source.references:
            return [references.get(record.image, record.image).name for record in records]
        images = self.source.images
        base = images if isinstance(images, Path) and images.is_dir() else self.source.root
        directories = {record.image.parent for record in records}
        if not all(directory.is_relative_to(base) for directory in directories):
            base = make_absolute(os.path.commonpath(list(directories)))
        names = ("/".join(record.image.parts[len(base.parts) :]) for record in records)
        # An image embedded in a Labelme file is named after that file.
        names = (re.sub(r"(?i)\.json$", ".jpg", name) for name in names)
        return [os.fsencode(name).decode(errors="backslashreplace") for name in names]


def _group_by_image(objects: Objects, image_indices: np.ndarray, count: int = 0) -> list[Objects]:
    ends = np.cumsum(np.bincount(image_indices, minlength=count)).tolist()
    return [objects[start:end] for start, end in pairwise([0, *ends])]


def _check_not_duplicate(record: ImageRecord, file: LabelFile, declared_name: str) -> None:
    if record.file is not file:
        other = f"{record.file.path} {record.file.item_name.rpartition(',')[0]}".strip()
        raise InputError(
            f"{record.image.name} is also labelled in {other}. Give one label file, or merge them."
        )
    names = (f"/{n}".replace("\\", "/").casefold() for n in (record.declared_name, declared_name))
    shorter, longer = sorted(names, key=len)
    if not longer.endswith(shorter):
        raise InputError(
            f"{record.declared_name} and {declared_name} both resolve to {record.image}. "
            f"Give the directory that holds both images with {format_option('images')}."
        )


def _resolve_splits(records: list[ImageRecord]) -> None:
    """Infer splits from `train.csv` beside `val.csv`, but not from a lone `test.csv`."""
    files = {record.file.path for record in records if record.file.path.stem != record.image.stem}
    splits = {path: parse_split_from_file_name(path) for path in files}
    if len(set(splits.values()) - {None}) > 1:
        for record in records:
            record.split = record.split or splits.get(record.file.path)
    # A single split is treated as the whole dataset.
    if len({record.split for record in records}) == 1:
        for record in records:
            record.split = None


def parse_size(width: float | str | None, height: float | str | None) -> tuple[int, int] | None:
    """Parse the image size in a label file. Tools write 0 for an unknown size."""
    size = round(float(width or 0)), round(float(height or 0))
    if max(size) > 10**7:
        raise InputError(f"the image size {size[0]:.3g}×{size[1]:.3g} px is too large. Correct it.")
    return size if min(size) > 0 else None
