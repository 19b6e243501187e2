"""Masks: an image of class ids or colours for each image, or of one id for each object."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely

from phytolens.core.class_map import UNKNOWN, ClassMap
from phytolens.core.errors import InputError
from phytolens.core.objects import Objects
from phytolens.core.sample import Fault, LabelSet, Sample
from phytolens.formats.labels.builder import ImageRecord, LabelSetBuilder
from phytolens.formats.labels.classes import CLASS_LISTS, IGNORE, LABEL_MAPS, Legend, find_legend
from phytolens.formats.labels.export import ExportContext
from phytolens.formats.labels.faults import LabelFile, collect_faults
from phytolens.formats.labels.layout import (
    is_instance_directory,
    iter_dataset_roots,
    parse_directory,
)
from phytolens.formats.labels.mask_legend import (
    ClassMapping,
    MaskValues,
    count_values,
    infer_class_mapping,
    read_mask_values,
)
from phytolens.formats.labels.repair import merge_parts
from phytolens.formats.labels.shapes import check_patch_size, vectorise_regions
from phytolens.formats.labels.source import IMAGE_SUFFIXES, LabelSource
from phytolens.formats.mask_files import ID_PALETTE, write_mask

SUFFIXES = tuple(IMAGE_SUFFIXES)
MAX_UNMAPPED_FRACTION = 0.01
VOID_COLOUR = (224, 224, 192)
_MASK_SUFFIX = re.compile(r"(?i)[_.-](mask|labels?|gt|seg|annot)$")
_STEM_SUFFIXES = ("", "_rgb", "_image", "_img", "_sat")


@dataclass(frozen=True, eq=False)
class MaskFile:
    """A callable that reads one sample's class map."""

    path: Path
    size: tuple[int, int]
    class_indices: dict[int, int]
    pixel_counts: dict[int, int]
    """By class index, from the initial scan."""

    def __call__(self) -> ClassMap:
        values, _ = read_mask_values(self.path)
        keys = np.array(sorted(self.class_indices))
        indices = np.array([self.class_indices[key] for key in keys], np.uint8)
        if values.dtype == np.uint32:
            return ClassMap(indices[np.searchsorted(keys, values)]).resized(*self.size)
        table = np.zeros(keys[-1] + 1, np.uint8)
        table[keys] = indices
        return ClassMap(table[values]).resized(*self.size)


def find_files(source: LabelSource) -> list[Path]:
    images = source.get_files(*SUFFIXES)
    masks = [path for path in images if _MASK_SUFFIX.search(path.stem)]
    in_mask_directories = [path for path in images if _get_mask_directory(source, path)]
    if not masks or not all(map(_is_jpeg, set(in_mask_directories) - set(masks))):
        masks = sorted({*masks, *in_mask_directories}, key=str)
    if not masks and source.images is not None and not source.is_single_image:
        masks = sorted(set(images) - set(source.primary_images), key=str)
        masks = [path for path in masks if path.suffix.lower() == ".png"]
    masks = [path for path in masks if not _is_jpeg(path)] or masks
    # A VOC export has both kinds. Class masks are preferred, since instance masks have no classes.
    return [p for p in masks if not is_instance_directory(_get_mask_directory(source, p))] or masks


def _is_jpeg(path: Path) -> bool:
    return path.suffix.lower() in (".jpg", ".jpeg")


def _get_mask_directory(source: LabelSource, path: Path) -> str:
    """Return the name of the directory that marks `path` as a mask, or an empty string."""
    top = len(source.root.parts) - (2 if parse_directory(source.root.name).split else 1)
    for name in reversed(path.parts[top:-1]):
        if role := parse_directory(name).role:
            return name if role == "labels" else ""
    return ""


def read_files(source: LabelSource, paths: list[Path]) -> LabelSet:
    builder = LabelSetBuilder(source, "masks")
    images = source.get_files(*SUFFIXES)
    excluded = frozenset(paths) | {
        p for p in images if not _is_jpeg(p) and _get_mask_directory(source, p)
    }
    records = []
    for file in map(LabelFile, paths):
        with builder.catch_errors(file):
            image = _find_image(source, file.path, excluded)
            if record := builder.add_image(file, image, file.path.stem):
                records.append(record)
    builder.report_unlabelled_images()
    directory = _get_mask_directory(source, paths[0])
    if is_instance_directory(directory):
        name = "leaf" if "leaves" in directory.lower() else "object"
        for record in records:
            with builder.catch_errors(record.file):
                _add_instances(builder, record, name)
        return builder.build()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        counted = list(pool.map(lambda record: _count_values(record, builder.faults), records))
    masks = {record: values for record, values in zip(records, counted, strict=True) if values}
    if not masks:
        return builder.build(())
    legend = find_legend(_list_legend_roots(source, paths[0]), (*LABEL_MAPS, *CLASS_LISTS))
    is_camvid = bool(re.fullmatch("(train|val|test)annot", directory))
    mapping = infer_class_mapping(list(masks.values()), legend, source.classes, is_camvid)
    if mapping.warning:
        builder.faults.append(Fault(source.path, mapping.warning))
    for record, values in masks.items():
        with builder.catch_errors(record.file):
            record.read_class_map = _make_mask_file(builder, record, values, mapping, legend)
    return builder.build(mapping.classes)


def _list_legend_roots(source: LabelSource, mask: Path) -> list[Path]:
    below = [directory for directory in mask.parents if source.root in directory.parents]
    return [*iter_dataset_roots(source.root), *reversed(below)]


def _find_image(source: LabelSource, mask: Path, masks: frozenset[Path]) -> Path | None:
    base = _MASK_SUFFIX.sub("", mask.stem)
    stems = [mask.stem, *(base + suffix for suffix in _STEM_SUFFIXES), base.removesuffix("_L")]
    return next(filter(None, (source.find_by_stem(mask, stem, masks) for stem in stems)), None)


def _count_values(record: ImageRecord, faults: list[Fault]) -> MaskValues | None:
    with collect_faults(faults, record.file):
        return count_values(record.file.path)
    return None


def _check_size(builder: LabelSetBuilder, record: ImageRecord, size: tuple[int, ...]) -> None:
    (width, height), image = size, record.header
    if size == image[:2]:
        return
    message = f"it has {width}×{height} px and {record.image.name} has {image.width}×{image.height}"
    if abs(width * image.height / (height * image.width) - 1) > 0.02:
        raise InputError(f"{message} when upright. Save the mask at the upright image's size.")
    builder.add_fault(record.file, None, f"{message}; resized.")


def _make_mask_file(
    builder: LabelSetBuilder,
    record: ImageRecord,
    values: MaskValues,
    mapping: ClassMapping,
    legend: Legend | None,
) -> MaskFile:
    _check_size(builder, record, values.size)
    class_indices, counts, unmapped = {}, dict[int, int](), dict[int, int]()
    for value, count in values.counts.items():
        key = mapping.get_key(values, value)
        if key not in mapping.class_indices:
            unmapped[key] = count
        class_indices[value] = index = mapping.class_indices.get(key, UNKNOWN)
        counts[index] = counts.get(index, 0) + count
    if unmapped:
        key, total = max(unmapped, key=unmapped.__getitem__), sum(unmapped.values())
        remedy = f"Add it to {legend.path if legend else 'classes.txt'}"
        if not mapping.by_colour:
            order = "whose lines name the values from 0 up, the background's too"
            raise InputError(f"class id {key} has no name. {remedy}, {order}.")
        colour = ",".join(map(str, key.to_bytes(3)))
        if total > MAX_UNMAPPED_FRACTION * sum(counts.values()):
            raise InputError(f"the colour {colour} has no class. {remedy}.")
        message = f"pixels of colours with no class, such as {colour}: {total:,}; ignored."
        builder.add_fault(record.file, None, message)
    return MaskFile(record.file.path, record.header[:2], class_indices, counts)


def _add_instances(builder: LabelSetBuilder, record: ImageRecord, name: str) -> None:
    values, palette = read_mask_values(record.file.path)
    _check_size(builder, record, values.shape[::-1])
    id_count = len(np.unique(values))
    if id_count > 10_000:
        raise InputError(f"it has {id_count:,} colours, like a photo. Export masks as PNG.")
    scale = np.divide(record.header[:2], values.shape[::-1])
    for instance_id, parts in vectorise_regions(values, values != 0).items():
        # Pascal VOC draws a void band around its objects.
        is_void = palette and instance_id == UNKNOWN and 2 < id_count < UNKNOWN
        outline = shapely.transform(merge_parts(parts), lambda points: points * scale)
        builder.add_object(record, 0, IGNORE if is_void else name, outline=outline)


def write_files(export: ExportContext) -> None:
    names = list(export.labels.classes)
    if export.labels.task != "class_map":
        names = ["background", *names]
    if len(names) > UNKNOWN:
        raise InputError(f"Masks hold {UNKNOWN} classes, and this set has {len(names):,}.")
    for sample in export.labels.samples:
        check_patch_size(sample.width, sample.height)
    palette = [*ID_PALETTE[:UNKNOWN], VOID_COLOUR]
    for sample, _, stem in export.export_images("images"):
        if sample.read_class_map and export.labels.task == "class_map":
            indices = sample.read_class_map().indices
        else:
            indices = _rasterise_objects(export, sample)
        write_mask(export.prepare_path("masks", f"{stem}.png"), indices, palette)
    entries = [*zip(names, palette, strict=False), ("void", VOID_COLOUR)]
    lines = ["{}:{},{},{}::".format(name, *colour) for name, colour in entries]
    export.write_lines("labelmap.txt", ["# label:color_rgb:parts:actions", *lines])
    export.write_lines("classes.txt", names)


def _rasterise_objects(export: ExportContext, sample: Sample) -> np.ndarray:
    from rasterio import Affine, features

    objects = sample.objects or Objects.empty()
    export.record_loss("Objects merged into the pixels of their class", len(objects))
    export.record_loss("Scores dropped", len(objects) * export.has_scores)
    # Later labels cover earlier ones, and predictions with higher scores cover lower ones.
    objects = objects[np.argsort(objects.scores, kind="stable")]
    layers = [(sample.ignored, UNKNOWN), *zip(objects.shapes(), objects.classes + 1, strict=True)]
    shapes = [(shape, index) for shape, index in layers if shape]
    # With this offset, a pixel centre on an edge counts on the left and top only, as in training.
    offset = Affine.translation(1e-7, 1e-7)
    return features.rasterize(shapes, (sample.height, sample.width), transform=offset, dtype="u1")
