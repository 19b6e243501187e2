"""Labelme: a JSON file of shapes for each image."""

import base64
import io
import math
import os
import re
from pathlib import Path, PurePosixPath, PureWindowsPath

import numpy as np
import shapely
from PIL import Image
from shapely import Geometry

from phytolens.core.errors import InputError
from phytolens.core.objects import make_polygonal, unit_circle
from phytolens.core.sample import LabelSet, Sample
from phytolens.formats.labels.builder import ImageRecord, LabelSetBuilder, parse_size
from phytolens.formats.labels.classes import (
    CLASS_LISTS,
    IGNORE,
    find_legend,
    get_class_key,
    is_background,
)
from phytolens.formats.labels.export import ExportContext
from phytolens.formats.labels.faults import LabelFile
from phytolens.formats.labels.layout import iter_dataset_roots
from phytolens.formats.labels.parsers import JsonObject, file_matches, read_json, write_json
from phytolens.formats.labels.repair import Outline, merge_parts, parse_points, to_polygons
from phytolens.formats.labels.shapes import (
    check_patch_size,
    get_exterior_rings,
    round_coordinates,
    split_at_holes,
    vectorise_patch,
)
from phytolens.formats.labels.source import LabelSource, is_image

SUFFIXES = (".json",)
_KEY_PATTERN = rb'"(shapes|imagePath|imageData)"\s*:'
_ZERO_AREA_TYPES = ("point", "points", "line", "linestrip")
_CIRCLE = unit_circle(64)

type _Shape = tuple[float, ...] | Outline


def find_files(source: LabelSource) -> list[Path]:
    paths = source.get_files(*SUFFIXES)
    return paths if any(file_matches(path, _KEY_PATTERN) for path in paths) else []


def read_files(source: LabelSource, paths: list[Path]) -> LabelSet:
    builder = LabelSetBuilder(source, "labelme")
    if legend := find_legend(iter_dataset_roots(source.root), CLASS_LISTS):
        builder.declare_classes(legend.names.values())
    for path in paths:
        file = LabelFile(path, "shape", rb'"points"\s*:')
        with builder.catch_errors(file):
            document = read_json(path)
            is_labelme = isinstance(document, dict) and document.keys() & {"shapes", "imagePath"}
            if is_labelme and (record := _add_image(builder, file, document)):
                _read_shapes(builder, record, document)
    builder.report_unlabelled_images()
    return builder.build()


def _add_image(
    builder: LabelSetBuilder, file: LabelFile, document: JsonObject
) -> ImageRecord | None:
    source, name = builder.source, document.get("imagePath") or ""
    image = source.find_image(file.path, name) or source.find_by_stem(file.path, file.path.stem)
    if image is None and document.get("imageData") and not source.is_single_image:
        image = None if source.references and file.path not in source.references else file.path
    size = parse_size(document.get("imageWidth"), document.get("imageHeight"))
    name = PureWindowsPath(name).name if is_image(Path(name)) else file.path.stem
    return builder.add_image(file, image, name, size)


def _read_shapes(builder: LabelSetBuilder, record: ImageRecord, document: JsonObject) -> None:
    file = record.file
    has_numbered_labels = not re.match(r"[4-9]|\d\d", str(document.get("version")))
    instances: dict[int | tuple[str, str], list[tuple[int, str, JsonObject, _Shape]]] = {}
    background_shapes = []
    for item, shape in enumerate(document["shapes"], 1):
        with builder.catch_errors(file, item):
            shape_type = get_class_key(shape.get("shape_type") or "polygon")
            if shape_type in _ZERO_AREA_TYPES:
                builder.add_fault(file, item, f"a {shape_type} has no area; dropped.")
                continue
            label, group = str(shape["label"] or ""), shape.get("group_id")
            # Before version 4 and its group_id, `tree-2` was the second instance of `tree`.
            if has_numbered_labels and "group_id" not in shape and re.fullmatch(r".+-\d+", label):
                label, group = label.rsplit("-", 1)
            geometry = _parse_geometry(shape, shape_type)
            if is_background(label):
                background_shapes.append((item, _convert_to_area(geometry)))
                continue
            key = item if group is None else (get_class_key(label), str(group))
            instances.setdefault(key, []).append((item, label, shape, geometry))
    for parts in instances.values():
        item, label, shape, geometry = parts[0]
        with builder.catch_errors(file, item):
            later = [area for number, area in background_shapes if number > item]
            if len(parts) > 1 or (later and not isinstance(geometry, tuple)):
                geometry = merge_parts([_convert_to_area(part[3]) for part in parts])
                geometry = (
                    make_polygonal(geometry - shapely.union_all(later)) if later else geometry
                )
            box, outline = (geometry, None) if isinstance(geometry, tuple) else (None, geometry)
            builder.add_object(record, item, label, box, outline, shape.get("score"))


def _parse_geometry(shape: JsonObject, shape_type: str) -> _Shape:
    """Return a box as a tuple, a ring as an array of points, or a mask as a geometry."""
    points = parse_points(shape["points"])
    if shape_type in ("polygon", "oriented_rectangle", "rotation"):
        return points
    if shape_type == "rectangle":
        return (*points.min(axis=0).tolist(), *points.max(axis=0).tolist())
    if shape_type == "circle":
        centre, edge_point = points
        return centre + math.dist(centre, edge_point) * _CIRCLE
    if shape_type == "mask":
        try:
            patch = Image.open(io.BytesIO(base64.b64decode(shape["mask"])), formats=["PNG"])
        except OSError, Image.DecompressionBombError:
            raise InputError("its mask is not a PNG, or is too large. Draw it again.") from None
        check_patch_size(*patch.size)
        mask = np.atleast_3d(np.asarray(patch))[..., :3].any(axis=2)
        return vectorise_patch(np.asarray(mask), *np.trunc(points.min(axis=0)))
    raise InputError(f"the shape type {shape_type!r} is unknown. Draw it as a polygon.")


def _convert_to_area(geometry: _Shape) -> Geometry:
    if isinstance(geometry, tuple):
        return shapely.box(*geometry)
    return make_polygonal(to_polygons([geometry]))[0]


def write_files(export: ExportContext) -> None:
    for sample, name, stem in export.export_images():
        path = export.prepare_path(f"{stem}.json")
        beside = export.copy_images or not sample.path.exists()
        document: JsonObject = {
            "version": "5.5.0",
            "flags": {},
            "shapes": _make_shapes(export, sample),
            "imagePath": PurePosixPath(name).name if beside else os.fspath(sample.path.absolute()),
            "imageData": None,
            "imageHeight": sample.height,
            "imageWidth": sample.width,
        }
        write_json(path, document, indent=2)
    export.write_lines("labels.txt", [IGNORE, "_background_", *export.labels.classes])


def _make_shapes(export: ExportContext, sample: Sample) -> list[JsonObject]:
    shapes = []
    for number, item in enumerate(export.iter_objects(sample)):
        score = {} if item.score is None else {"score": item.score}
        if item.outline is None:
            shapes.append(_make_shape(item.label, item.box.reshape(2, 2), "rectangle") | score)
            continue
        export.record_lost_holes(item)
        rings = get_exterior_rings(item.outline)
        group = {"group_id": number if len(rings) > 1 else None}
        shapes += [_make_shape(item.label, ring, "polygon") | group | score for ring in rings]
    return shapes + [_make_shape(IGNORE, r, "polygon") for r in split_at_holes(sample.ignored)]


def _make_shape(label: str, points: np.ndarray, shape_type: str) -> JsonObject:
    shape = {"label": label, "points": round_coordinates(points), "shape_type": shape_type}
    return shape | {"group_id": None, "flags": {}}
