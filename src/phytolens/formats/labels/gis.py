"""GeoPackage, shapefile and GeoJSON layers, drawn over rasters of any size and CRS."""

import logging
import re
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import shapely
from shapely import Geometry

from phytolens.core.errors import InputError, format_option
from phytolens.core.grid import Grid
from phytolens.core.objects import Objects, make_polygonal
from phytolens.core.sample import LabelSet
from phytolens.formats.labels.builder import LabelSetBuilder
from phytolens.formats.labels.classes import DEFAULT_CLASS, get_class_key
from phytolens.formats.labels.export import ExportContext
from phytolens.formats.labels.faults import LabelFile
from phytolens.formats.labels.gis_locator import FeatureLocator, get_text_column
from phytolens.formats.labels.ignore_region import infer_ignore_region
from phytolens.formats.labels.parsers import file_matches
from phytolens.formats.labels.source import LabelSource
from phytolens.formats.sample_pixels import HeaderReader
from phytolens.formats.tables import normalise_column_name
from phytolens.formats.vectors import (
    VECTOR_SUFFIXES,
    Layer,
    LayerWriter,
    list_layer_names,
    read_layer,
)

log = logging.getLogger(__name__)

SUFFIXES = VECTOR_SUFFIXES
AREAS_LAYER = "labelled_areas"
_AREAS_NAME = re.compile(r"labell?edareas?\d*")
_OBJECTS_NAME = re.compile(r"(labels|crowns|trees)\d*")
_LABEL_COLUMNS = ("label", "class", "classname", "category")


def find_files(source: LabelSource) -> list[Path]:
    return [
        path
        for path in source.get_files(*SUFFIXES)
        if path.suffix.lower() != ".json" or file_matches(path, rb'"Feature(Collection)?"')
    ]


def read_files(source: LabelSource, paths: list[Path]) -> LabelSet:
    builder = LabelSetBuilder(source, "gpkg")
    object_layers, area_layers = _choose_layers(source, paths)
    locator = FeatureLocator(builder)
    areas: dict[Path, list[Geometry]] = defaultdict(list)
    for file, name in area_layers:
        with builder.catch_errors(file):
            for image, _, shapes in locator.locate(file, read_layer(file.path, layer=name)):
                areas[image] += list(make_polygonal(shapes))
    for file, name in object_layers:
        with builder.catch_errors(file):
            _read_objects(builder, locator, file, read_layer(file.path, layer=name))
    for image in sorted(areas.keys() - builder.records.keys()):
        builder.add_image(area_layers[0][0], image)
    if not builder.records and not builder.has_errors() and not source.references:
        names = ", ".join(map(str, paths[:3]))
        if not locator.has_polygons:
            raise InputError(f"{names} holds no polygons. Draw each object as one, not as a point.")
        raise InputError(
            f"No polygon in {names} overlaps an image nearby. "
            f"Check the layer's CRS, or give the imagery with {format_option('images')}."
        )
    labels = builder.build()
    boxes_only = all(_are_boxes(sample.objects) for sample in labels.samples)
    samples = []
    for sample in labels.samples:
        assert sample.objects is not None
        objects, extent = sample.objects, shapely.box(0, 0, sample.width, sample.height)
        if area_layers:
            unlabelled = _remove_slivers(extent - shapely.union_all(areas[sample.path]))
        elif source.references or (objects.scores != 1).any():
            unlabelled = None  # Predictions cover the whole image.
        else:
            unlabelled = infer_ignore_region(objects.shapes(), extent) if len(objects) else extent
        ignored = shapely.union_all([unlabelled, sample.ignored]) or None
        objects = replace(objects, outlines=None) if boxes_only else objects
        samples.append(replace(sample, objects=objects, ignored=ignored))
    return replace(labels, samples=samples, task="boxes" if boxes_only else labels.task)


type _Layers = list[tuple[LabelFile, str]]


def _choose_layers(source: LabelSource, paths: list[Path]) -> tuple[_Layers, _Layers]:
    if source.path != source.root:
        siblings = (path for path in sorted(source.root.iterdir()) if path.suffix in SUFFIXES)
        paths = list(
            {*paths, *(p for p in siblings if _AREAS_NAME.fullmatch(normalise_column_name(p.stem)))}
        )
    objects: _Layers = []
    areas: _Layers = []
    for path in sorted(paths):
        names = list_layer_names(path)
        for name in names:
            is_areas = any(
                _AREAS_NAME.fullmatch(normalise_column_name(text)) for text in (name, path.stem)
            )
            file = LabelFile(path, f"layer {name}, feature" if len(names) > 1 else "feature")
            (areas if is_areas else objects).append((file, name))
    # Beside `crowns`, a layer such as `stands` holds no labels; `crowns_east` does.
    if any(_OBJECTS_NAME.fullmatch(normalise_column_name(name)) for _, name in objects):
        for file, name in objects:
            if not _OBJECTS_NAME.match(normalise_column_name(name)):
                log.info("%s: the layer %s is not read as labels.", file.path, name)
        objects = [
            (file, name)
            for file, name in objects
            if _OBJECTS_NAME.match(normalise_column_name(name))
        ]
    return objects, areas


def _read_objects(
    builder: LabelSetBuilder, locator: FeatureLocator, file: LabelFile, layer: Layer
) -> None:
    label_column = builder.source.label_column
    labels = get_text_column(layer, *([label_column] if label_column else _LABEL_COLUMNS))
    if label_column and labels is None:
        raise InputError(f"no column called {label_column}. It has {', '.join(layer.columns)}.")
    labels = labels or [""] * len(layer)
    named = {get_class_key(label): label for label in labels if label}
    # Features added in a GIS often have an empty class, which is unambiguous if there is only one.
    fallback = "" if len(named) > 1 else next(iter(named.values()), DEFAULT_CLASS)
    scores = get_text_column(layer, "score") or [""] * len(layer)
    for image, indices, shapes in locator.locate(file, layer):
        record = builder.add_image(file, image)
        assert record is not None
        for index, shape in zip(indices.tolist(), shapes, strict=True):
            with builder.catch_errors(file, index + 1):
                score = float(scores[index]) if scores[index] else None
                builder.add_object(record, index + 1, labels[index] or fallback, None, shape, score)


def _are_boxes(objects: Objects | None) -> bool:
    if not objects:
        return True
    return bool((shapely.area(objects.shapes()) > 0.98 * objects.sizes.prod(axis=1)).all())


def _remove_slivers(area: Geometry) -> Geometry:
    parts = shapely.get_parts(area)
    return shapely.union_all(parts[shapely.area(parts) > 0.01 * shapely.length(parts)])


def write_files(export: ExportContext) -> None:
    columns = {"image_path": str, "label": str} | ({"score": float} if export.has_scores else {})
    path = export.prepare_path("labels.gpkg")
    writers: dict[str | None, tuple[LayerWriter, LayerWriter]] = {}
    read_header = HeaderReader()
    with ExitStack() as stack:
        for sample, name, _ in export.export_images():
            grid = read_header(sample.path).grid if sample.path.exists() else None
            grid = grid or Grid(sample.width, sample.height)
            if grid.crs not in writers:
                suffix = f"_{len(writers) + 1}" if writers else ""
                writers[grid.crs] = (
                    LayerWriter(path, f"labels{suffix}", grid.crs, columns, "MultiPolygon"),
                    LayerWriter(
                        path, AREAS_LAYER + suffix, grid.crs, {"image_path": str}, "MultiPolygon"
                    ),
                )
                for writer in writers[grid.crs]:
                    stack.enter_context(writer).flush()
            labels, areas = writers[grid.crs]
            objects = sample.objects or Objects.empty()
            values = {
                "image_path": [name] * len(objects),
                "label": [export.labels.classes[index] for index in objects.classes],
                "score": objects.scores,
            }
            labels.write(grid.shapes_to_map(objects.shapes()), values)
            area = shapely.box(*grid.window) - (sample.ignored or shapely.Polygon())
            areas.write(grid.shapes_to_map(np.array([area])), {"image_path": [name]})
