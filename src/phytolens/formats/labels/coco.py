"""COCO: one JSON file of images, categories and annotations, or a bare list of results."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import shapely
from shapely import Geometry

from phytolens.core.errors import InputError
from phytolens.core.sample import LabelSet, Sample
from phytolens.formats.labels import rle
from phytolens.formats.labels.builder import ImageRecord, LabelSetBuilder, parse_size
from phytolens.formats.labels.classes import IGNORE, is_background
from phytolens.formats.labels.export import ExportContext
from phytolens.formats.labels.faults import LabelFile
from phytolens.formats.labels.parsers import JsonObject, file_matches, read_json, write_json
from phytolens.formats.labels.repair import Outline, merge_parts, parse_points
from phytolens.formats.labels.shapes import (
    get_exterior_rings,
    has_holes,
    round_coordinates,
    split_at_holes,
)
from phytolens.formats.labels.source import LabelSource, make_absolute

SUFFIXES = (".json",)

type _Records = dict[str, ImageRecord | None]
"""By image id. None is an image whose labels are skipped."""


@dataclass(frozen=True, eq=False)
class CocoSample(Sample):
    """A sample with the ids that a COCO results list refers to."""

    image_id: str = ""
    categories: dict[str, str] = field(default_factory=dict)


def find_files(source: LabelSource) -> list[Path]:
    pattern = rb'"(category_id|categories|file_name)"\s*:'
    paths = [path for path in source.get_files(*SUFFIXES) if file_matches(path, pattern)]
    # A list of results is only read if there is no annotation file.
    return [path for path in paths if not file_matches(path, rb"\A\s*\[", 64)] or paths


def read_files(source: LabelSource, paths: list[Path]) -> LabelSet:
    builder = LabelSetBuilder(source, "coco")
    ids: dict[Path, JsonObject] = {}
    for path in paths:
        file = LabelFile(path, "annotation", rb'"image_id"\s*:')
        with builder.catch_errors(file):
            document = read_json(path)
            if isinstance(document, list):
                annotations, (records, names) = document, _use_reference_ids(builder, file)
            else:
                annotations = document.get("annotations") or []
                records = _add_images(builder, file, document["images"])
                names = _read_categories(builder, document.get("categories") or [], annotations)
            for image_id, record in records.items():
                if record:
                    ids[record.image] = {"image_id": image_id, "categories": names}
            for item, annotation in enumerate(annotations, 1):
                with builder.catch_errors(file, item):
                    _add_annotation(builder, item, annotation, records, names)
    builder.report_unlabelled_images()
    labels = builder.build()
    samples = [CocoSample(**vars(s), **ids.get(s.path, {})) for s in labels.samples]
    return replace(labels, samples=list(samples))


def _add_images(builder: LabelSetBuilder, file: LabelFile, images: list[JsonObject]) -> _Records:
    records: _Records = {}
    for image in images:
        with builder.catch_errors(file):
            image_id, name = str(image["id"]), image["file_name"]
            if image_id in records:
                raise InputError(f"two images have the id {image_id}. Give each its own.")
            records[image_id] = None
            size = parse_size(image.get("width"), image.get("height"))
            path = builder.source.find_image(file.path, name)
            records[image_id] = builder.add_image(file, path, name, size)
    return records


def _read_categories(
    builder: LabelSetBuilder, categories: list[JsonObject], annotations: list[JsonObject]
) -> dict[str, str]:
    names = {str(category["id"]): str(category["name"]) for category in categories}
    if any(category["name"] is None for category in categories):
        raise InputError("a category has a null name. Give it one.")
    if len(names) < len(categories):
        raise InputError("two categories have the same id. Give each its own.")
    # Roboflow lists the project itself as a category, the parent of all others.
    parents = {category.get("supercategory") for category in categories}
    used = {str(item.get("category_id")) for item in annotations if isinstance(item, dict)}
    builder.declare_classes(
        str(category["name"])
        for category in categories
        if str(category["id"]) in used
        or category["name"] not in parents - {category.get("supercategory")}
    )
    return names


def _use_reference_ids(
    builder: LabelSetBuilder, file: LabelFile
) -> tuple[_Records, dict[str, str]]:
    references = [s for s in builder.source.references.values() if isinstance(s, CocoSample)]
    if not references or len({sample.image_id for sample in references}) < len(references):
        raise InputError(
            "this list of COCO results names images and classes by id alone. "
            "Evaluate it against the one COCO file that gives those ids."
        )
    records = {s.image_id: builder.add_image(file, make_absolute(s.path)) for s in references}
    builder.declare_classes(references[0].categories.values())
    return records, references[0].categories


def _add_annotation(
    builder: LabelSetBuilder,
    item: int,
    annotation: JsonObject,
    records: _Records,
    names: dict[str, str],
) -> None:
    image_id, category_id = str(annotation["image_id"]), str(annotation["category_id"])
    if image_id not in records:
        raise InputError(f"no image has the id {image_id[:40]}. Add it to `images`.")
    if category_id not in names:
        raise InputError(f"class id {category_id[:40]} has no name. Add it to `categories`.")
    record, name = records[image_id], names[category_id]
    if record is None or is_background(name):
        return
    box = None
    if annotation.get("bbox") and any(annotation["bbox"]):
        x, y, width, height = map(float, annotation["bbox"])
        box = x, y, x + width, y + height
    # CVAT, which adds `attributes.occluded`, sets `iscrowd` on every instance drawn as a mask.
    is_cvat = "occluded" in (annotation.get("attributes") or ())
    name = name if is_cvat or annotation.get("iscrowd") in (None, 0, "0") else IGNORE
    outline = _parse_segmentation(annotation.get("segmentation") or [], record)
    builder.add_object(record, item, name, box, outline, annotation.get("score"))


def _parse_segmentation(segmentation: JsonObject | list, record: ImageRecord) -> Outline | None:
    if isinstance(segmentation, dict):
        height, width = segmentation["size"]
        if (width, height) != record.header[:2]:
            raise InputError(
                f"its mask has {width}×{height} px and {record.image.name} has "
                f"{record.header.width}×{record.header.height}. Give the images that were labelled."
            )
        return rle.decode_rle(segmentation)
    if not segmentation:
        return None
    rings = segmentation if isinstance(segmentation[0], list) else [segmentation]
    return merge_parts(map(parse_points, rings))


def write_files(export: ExportContext) -> None:
    images, annotations = [], []
    for image_id, (sample, name, _) in enumerate(export.export_images(), 1):
        size = {"width": sample.width, "height": sample.height}
        images.append({"id": image_id, "file_name": name} | size)
        for item in export.iter_objects(sample):
            entry = _make_annotation(image_id, item.class_index + 1, item.box, item.outline)
            if has_holes(item.outline):
                export.record_loss("Outlines with holes, stored as RLE to the nearest pixel")
                entry["segmentation"] = rle.encode_rle(item.outline, **size)
            elif item.outline is not None:
                rings = get_exterior_rings(item.outline)
                entry["segmentation"] = [round_coordinates(ring.ravel()) for ring in rings]
            annotations.append(entry | ({} if item.score is None else {"score": item.score}))
        if sample.ignored:
            parts = [round_coordinates(ring.ravel()) for ring in split_at_holes(sample.ignored)]
            entry = _make_annotation(image_id, 1, shapely.bounds(sample.ignored), sample.ignored)
            annotations.append(entry | {"segmentation": parts, "iscrowd": 1})
    names = export.labels.classes or (IGNORE,)
    document = {
        "info": {},
        "images": images,
        "categories": [{"id": index, "name": name} for index, name in enumerate(names, 1)],
        "annotations": [{"id": index} | entry for index, entry in enumerate(annotations, 1)],
    }
    write_json(export.prepare_path("annotations.json"), document)


def _make_annotation(
    image_id: int, category_id: int, box: np.ndarray, outline: Geometry | None
) -> JsonObject:
    size = box[2:] - box[:2]
    return {
        "image_id": image_id,
        "category_id": category_id,
        "bbox": round_coordinates([*box[:2], *size]),
        "area": round_coordinates(size.prod() if outline is None else outline.area),
        "iscrowd": 0,
    }
