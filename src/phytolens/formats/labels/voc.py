"""Pascal VOC, as LabelImg saves it: an XML file of boxes for each image."""

from pathlib import Path, PurePosixPath, PureWindowsPath
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

from phytolens.core.errors import InputError
from phytolens.core.sample import LabelSet, Sample
from phytolens.formats.labels.builder import LabelSetBuilder, parse_size
from phytolens.formats.labels.deepforest import BOX_COLUMNS
from phytolens.formats.labels.export import ExportContext
from phytolens.formats.labels.faults import LabelFile
from phytolens.formats.labels.layout import Split, iter_dataset_roots, parse_split
from phytolens.formats.labels.parsers import file_matches, read_xml
from phytolens.formats.labels.shapes import round_coordinates
from phytolens.formats.labels.source import LabelSource
from phytolens.formats.text import read_text

SUFFIXES = (".xml",)


def find_files(source: LabelSource) -> list[Path]:
    paths = [path for path in source.get_files(*SUFFIXES) if not path.name.endswith(".aux.xml")]
    return paths if any(file_matches(path, rb"<annotation[\s>]", 4096) for path in paths) else []


def read_files(source: LabelSource, paths: list[Path]) -> LabelSet:
    builder = LabelSetBuilder(source, "voc")
    splits = _read_image_sets(source)
    for path in paths:
        file = LabelFile(path, "object", rb"<object[\s>]")
        with builder.catch_errors(file):
            _read_file(builder, file, splits.get(path.stem))
    builder.report_unlabelled_images()
    return builder.build()


def _read_file(builder: LabelSetBuilder, file: LabelFile, split: Split | None) -> None:
    source, root = builder.source, read_xml(file.path)
    if root.tag != "annotation":
        builder.add_fault(file, None, "not a Pascal VOC file; skipped.")
        return
    name = PureWindowsPath(root.findtext("filename", "").strip())
    image = (
        source.find_image(file.path, str(name))
        or source.find_by_stem(file.path, file.path.stem)
        or source.find_by_stem(file.path, name.stem)
    )
    size = parse_size(_parse_number(root, "size/width"), _parse_number(root, "size/height"))
    record = builder.add_image(file, image, name.name or f"{file.path.stem}.jpg", size)
    if record is None:
        return
    record.split = split or record.split
    for item, element in enumerate(root.iterfind("object"), 1):
        with builder.catch_errors(file, item):
            corners = [_parse_number(element, f"bndbox/{corner}") for corner in BOX_COLUMNS]
            box = [value for value in corners if value is not None]
            if len(box) < 4:
                raise InputError(f"it has no <bndbox> with <{BOX_COLUMNS[corners.index(None)]}>.")
            score = _parse_number(element, "score")
            builder.add_object(record, item, element.findtext("name", ""), box, score=score)


def _parse_number(parent: Element, path: str) -> float | None:
    # ElementTree is much slower for a path with a slash than for two plain tags.
    outer, _, tag = path.rpartition("/")
    element = parent.find(outer) if outer else parent
    text = "" if element is None else element.findtext(tag, "").strip()
    try:
        return float(text.replace(",", ".")) if text else None
    except ValueError:
        raise InputError(f"<{tag}> is {text[:40]!r}. Write a number.") from None


def _read_image_sets(source: LabelSource) -> dict[str, Split | None]:
    """Read the split of each image stem from VOC's ImageSets/Main."""
    return {
        stem.strip(): parse_split(path.stem)
        for directory in iter_dataset_roots(source.root)
        for path in directory.glob("ImageSets/Main/*.txt")
        if parse_split(path.stem)
        for stem in read_text(path).splitlines()
    }


def write_files(export: ExportContext) -> None:
    for sample, name, stem in export.export_images():
        export.record_lost_ignore_region(sample)
        root = _make_annotation(export, sample, PurePosixPath(name))
        indent(root, "\t")
        ElementTree(root).write(export.prepare_path(f"{stem}.xml"), "utf-8")


def _make_annotation(export: ExportContext, sample: Sample, name: PurePosixPath) -> Element:
    root = _add_children(Element("annotation"), folder=name.parent.name, filename=name.name)
    _add_children(SubElement(root, "size"), width=sample.width, height=sample.height, depth=3)
    _add_children(root, segmented=0)
    for item in export.iter_objects(sample):
        export.record_lost_outline(item)
        element = SubElement(root, "object")
        _add_children(element, name=item.label, pose="Unspecified", truncated=0, difficult=0)
        corners = dict(zip(BOX_COLUMNS, round_coordinates(item.box), strict=True))
        _add_children(SubElement(element, "bndbox"), **corners)
        if item.score is not None:
            _add_children(element, score=item.score)
    return root


def _add_children(element: Element, **children: object) -> Element:
    for tag, value in children.items():
        SubElement(element, tag).text = str(value)
    return element
