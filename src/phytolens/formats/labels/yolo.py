"""YOLO: a text file for each image, with a box or a polygon in fractions on each line."""

import re
from collections.abc import Iterator
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np
import yaml

from phytolens.core.errors import InputError
from phytolens.core.sample import LabelSet, Sample
from phytolens.formats.labels.builder import ImageRecord, LabelSetBuilder
from phytolens.formats.labels.classes import CLASS_LISTS, LABEL_MAPS, Legend, find_legend
from phytolens.formats.labels.export import ExportContext, ExportObject
from phytolens.formats.labels.faults import LabelFile
from phytolens.formats.labels.layout import Split, parse_directory, parse_split
from phytolens.formats.labels.parsers import file_matches, read_yaml
from phytolens.formats.labels.repair import parse_points
from phytolens.formats.labels.shapes import get_exterior_rings, join_rings
from phytolens.formats.labels.source import LabelSource, is_image, list_files, make_absolute
from phytolens.formats.text import read_text

SUFFIXES = (".txt",)
_LEGEND_FILES = ("data.yaml", "*.yaml", "*.yml", *CLASS_LISTS)
_PARENTS_SEARCHED = 3
_ROW_PATTERN = rb"\A\W{0,8}\d[\d.]*(?:[ \t,]+-?[\d.]+(?:[eE][-+]?\d+)?){4}"
_NOT_LABELS = re.compile(r"(readme|license|licence|requirements|notes)\b.*", re.IGNORECASE)


def find_files(source: LabelSource) -> list[Path]:
    paths = [path for path in source.get_files(*SUFFIXES) if _is_label_candidate(path)]
    if source.yaml_path:
        return [*paths, source.yaml_path]
    empty = bool(paths) and all(parse_directory(p.parts[-2]).role == "labels" for p in paths)
    empty = empty or (source.root / "data.yaml").is_file()
    return paths if empty or any(file_matches(path, _ROW_PATTERN, 256) for path in paths) else []


def _is_label_candidate(path: Path) -> bool:
    is_list = path.name.lower() in (*CLASS_LISTS, *LABEL_MAPS) or "ImageSets" in path.parts
    if is_list or parse_split(path.stem) or _NOT_LABELS.fullmatch(path.name):
        return file_matches(path, _ROW_PATTERN, 256) and path.name.lower() not in LABEL_MAPS
    return True


def read_files(source: LabelSource, paths: list[Path]) -> LabelSet:
    builder = LabelSetBuilder(source, "yolo")

    @cache
    def get_legend(directory: Path) -> Legend:
        yaml_paths = [source.yaml_path] if source.yaml_path else []
        depth = max(0, len(directory.parts) - len(source.root.parts)) + _PARENTS_SEARCHED
        legend = (
            find_legend([path.parent for path in yaml_paths], [path.name for path in yaml_paths])
            or find_legend([directory, *islice(directory.parents, depth)], _LEGEND_FILES)
            or Legend(dict(enumerate(source.classes or ())))
        )
        builder.declare_classes(legend.names.values())
        return legend

    texts = [path for path in paths if path != source.yaml_path]
    legends = {get_legend(directory).path for directory in sorted({path.parent for path in texts})}
    yaml_files = {path for path in (*legends, source.yaml_path) if path and path.suffix[1] in "yY"}
    listed = dict(entry for path in yaml_files for entry in _read_listed_images(source, path))
    for file in map(LabelFile, texts):
        with builder.catch_errors(file):
            image = source.find_by_stem(file.path, file.path.stem)
            if image is None and not file_matches(file.path, _ROW_PATTERN, 256):
                continue
            _read_file(builder, file, image, get_legend(file.path.parent))
    for image, split in listed.items():
        if image not in builder.records and source.images is None:
            file = LabelFile(_get_label_path(image))
            with builder.catch_errors(file):
                _read_file(builder, file, image, get_legend(file.path.parent))
        if record := builder.records.get(image):
            record.split = split or record.split
    builder.report_unlabelled_images()
    return builder.build()


def _read_file(
    builder: LabelSetBuilder, file: LabelFile, image: Path | None, legend: Legend
) -> None:
    record = builder.add_image(file, image)
    if record is None:
        return
    if not file.path.exists():
        message = "no such label file; by YOLO's rule its image holds no objects."
        builder.add_fault(file, None, message)
        return
    for line, text in enumerate(read_text(file.path, limit=64 << 20).splitlines(), 1):
        if fields := text.partition("#")[0].split():
            with builder.catch_errors(file, line):
                _add_row(builder, record, line, fields, legend)


def _add_row(
    builder: LabelSetBuilder, record: ImageRecord, line: int, fields: list[str], legend: Legend
) -> None:
    try:
        class_id, *values = [float(field.replace(",", ".")) for field in fields]
    except ValueError:
        values = []
    if len(values) < 4 or not class_id.is_integer():
        raise InputError(
            "a row is a class id, then x, y, width and height or the points of a polygon, "
            f"separated by spaces. This one is {' '.join(fields)[:60]!r}."
        )
    name = legend.names.get(int(class_id))
    if not name:
        remedy = f"Add it to {legend.path}" if legend.path else "List the names in classes.txt"
        raise InputError(f"class id {fields[0]} has no name. {remedy}.")
    score = values.pop() if len(values) % 2 else None
    if max(values) > 4:
        raise InputError("these look like pixels. YOLO takes fractions of the image, from 0 to 1.")
    width, height = record.header[:2]
    if len(values) > 4:
        builder.add_object(record, line, name, None, parse_points(values) * (width, height), score)
        return
    x, y, w, h = values
    box = (x - w / 2) * width, (y - h / 2) * height, (x + w / 2) * width, (y + h / 2) * height
    builder.add_object(record, line, name, box, score=score)


def _read_listed_images(source: LabelSource, path: Path) -> Iterator[tuple[Path, Split | None]]:
    """Yield the images of each split in a data.yaml. Its `download` key is never used."""
    document = read_yaml(path)
    if "kpt_shape" in document:
        raise InputError(f"{path} is a set of keypoints. Export it as boxes or polygons.")
    splits: dict[Path, Split | None] = {}
    for key in ("train", "val", "valid", "test"):
        entries = document.get(key, [])
        for entry in entries[:1000] if isinstance(entries, list) else [entries]:
            for image in _list_images(_resolve_entry(path.parent, document.get("path"), entry)):
                # Images in two splits are in neither: validating on them would be a leak.
                split = parse_split(key)
                splits[image] = split if splits.get(image, split) == split else None
    for image, split in splits.items():
        if source.path == path.parent or _get_label_path(image).is_relative_to(source.path):
            yield image, split


def _resolve_entry(directory: Path, base: object, entry: object) -> Path | None:
    """Resolve a data.yaml path. Roboflow writes `../train/images` for `./train/images`."""
    if not isinstance(entry, str) or not entry.strip():
        return None
    parts = [part for part in re.split(r"[\\/]+", entry) if part not in ("", "..")]
    candidates = [directory.joinpath(*parts[start:]) for start in range(min(len(parts), 20))]
    declared_path = f"{base}/{entry}" if isinstance(base, str) and base else entry
    if not re.match(r"[\\/]{2}", declared_path):
        candidates.insert(1, directory / declared_path)
    return next((make_absolute(path) for path in candidates if path.exists()), None)


def _list_images(path: Path | None) -> list[Path]:
    if path is None:
        return []
    if path.is_dir():
        return [path for path in list_files(path) if is_image(path)]
    lines = read_text(path).splitlines() if path.suffix == ".txt" else []
    images = (_resolve_entry(path.parent, None, line.strip()) for line in lines)
    return [image for image in images if image and is_image(image)]


def _get_label_path(image: Path) -> Path:
    head, separator, tail = image.with_suffix(".txt").as_posix().rpartition("/images/")
    return Path(f"{head}/labels/{tail}" if separator else tail)


def write_files(export: ExportContext) -> None:
    outlined = export.labels.task == "instances"
    for sample, _, stem in export.export_images("images"):
        export.record_lost_ignore_region(sample)
        rows = [_format_row(export, sample, item, outlined) for item in export.iter_objects(sample)]
        export.write_lines(f"labels/{stem}.txt", rows)
    splits = {sample.split for sample in export.labels.samples}
    # Ultralytics requires both `train` and `val`.
    directories = {"train": "images", "val": "images"} if None in splits else {}
    directories = directories or {s: f"images/{s}" for s in ("train", "val", "test") if s in splits}
    document = directories | {"names": dict(enumerate(export.labels.classes))}
    text = yaml.safe_dump(document, sort_keys=False, allow_unicode=True)
    export.prepare_path("data.yaml").write_text(text, encoding="utf-8")


def _format_row(export: ExportContext, sample: Sample, item: ExportObject, outlined: bool) -> str:
    low, high = item.box.reshape(2, 2)
    if item.outline is not None:
        export.record_lost_holes(item)
        is_multipart = len(get_exterior_rings(item.outline)) > 1
        export.record_loss("Objects whose parts were joined by a zero-width line", is_multipart)
        points = join_rings(item.outline)
    elif outlined:  # A set may not mix boxes with polygons.
        export.record_loss("Boxes written as polygons of four corners")
        points = item.box[[[0, 1], [2, 1], [2, 3], [0, 3]]]
    else:
        points = np.array([(low + high) / 2, high - low])
    fractions = (f"{value:.8f}" for value in (points / (sample.width, sample.height)).ravel())
    score = [] if item.score is None else [str(item.score)]
    return " ".join([str(item.class_index), *fractions, *score])
