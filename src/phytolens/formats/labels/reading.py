"""Format detection and `read_labels`."""

from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Literal

from phytolens.core.errors import InputError, emit_warning, format_option
from phytolens.core.sample import Fault, LabelSet, Sample
from phytolens.formats.labels.faults import FatalFault
from phytolens.formats.labels.layout import find_sibling_directories
from phytolens.formats.labels.source import LabelSource, is_image, make_absolute
from phytolens.formats.output_files import is_output_directory

LabelFormat = Literal["coco", "yolo", "voc", "labelme", "csv", "gpkg", "masks"]
_MODULES = {"csv": "deepforest", "gpkg": "gis"}
# Layers and masks come last: a set in another format often has plot boundaries or masks beside it.
_FORMAT_TIERS = (("coco", "labelme", "voc", "yolo", "csv"), ("gpkg",), ("masks",))
_MAX_SHOWN = 5
_ANY_FORMAT = "COCO, Labelme, VOC, YOLO or DeepForest CSV, a GIS layer, or `images` and `masks`"

type Images = str | Path | Sequence[Sample] | None


def import_format(format: str) -> ModuleType:
    """Import a format's module: `SUFFIXES`, `find_files`, `read_files` and `write_files`."""
    formats = [name for tier in _FORMAT_TIERS for name in tier]
    if format not in formats:
        raise InputError(f"There is no label format {format!r}. Choose from {', '.join(formats)}.")
    return import_module(f"phytolens.formats.labels.{_MODULES.get(format, format)}")


def read_labels(
    path: str | Path,
    images: Images = None,
    *,
    classes: Sequence[str] | None = None,
    format: LabelFormat | None = None,
    label_column: str | None = None,
    bands: str | Sequence[int] | None = None,
    needs_images: bool = True,
    strict: bool = True,
) -> LabelSet:
    """Read a labelled dataset, or predictions, in any supported format.

    Parameters
    ----------
    path : str or Path
        The dataset's directory, its label file, an image with labels beside it, or a reviewed
        inventory.
    images : str, Path or sequence of Sample, optional
        The image directory or one image, if the images are not with the labels. For predictions,
        the samples of the reference labels, whose names the predictions then take.
    classes : sequence of str, optional
        Names for class ids, if no file in the dataset names them.
    format : {"coco", "yolo", "voc", "labelme", "csv", "gpkg", "masks"}, optional
        The format to read. By default it is detected.
    label_column : str, optional
        The column of a layer or table that holds the class.
    bands : str or sequence of int, optional
        The 1-based red, green and blue bands, for rasters without band tags.
    needs_images : bool, default True
        If False, keep a sample whose image is missing, provided that the labels give its size.
    strict : bool, default True
        If False, list errors in the result's ``faults``, and neither raise nor warn.

    Returns
    -------
    LabelSet
        The samples, class names, task, format and faults.

    Raises
    ------
    PhytolensError
        If no labels are found or, with `strict`, if a fault cannot be repaired.
    """
    for given in (path, images):
        if isinstance(given, str | Path) and not Path(given).exists():
            raise InputError(f"{given} does not exist. Check the path.")
    image_source = make_absolute(images) if isinstance(images, str | Path) else images
    source = LabelSource(make_absolute(path), image_source, classes, label_column, needs_images)
    labels = _read_source(source, format)
    if bands is not None:
        from phytolens.formats.raster_bands import parse_bands

        rgb = parse_bands(bands)
        labels = replace(labels, samples=[replace(sample, bands=rgb) for sample in labels.samples])
    errors = [fault for fault in labels.faults if isinstance(fault, FatalFault)]
    if strict and errors:
        raise InputError(_summarise_faults(errors, path))
    if strict and labels.faults:
        emit_warning(_summarise_faults(labels.faults, path))
    return labels


def _read_source(source: LabelSource, format: str | None) -> LabelSet:
    if is_output_directory(source.root) and (source.root / "crowns.gpkg").exists():
        from phytolens.formats.inventory_reader import InventoryReader
        from phytolens.formats.labels.review import read_reviewed_inventory

        if source.path == source.root and source.references:
            source = replace(source, path=source.path / "crowns.csv")
        elif source.path == source.root:
            return read_reviewed_inventory(source.root)
        elif source.images is None and source.path.stem == "crowns":
            rasters = InventoryReader(source.root).rasters
            samples = [Sample(r.name, r.path, r.width, r.height) for r in rasters]
            source = replace(source, images=samples)
    for candidate in _list_candidate_sources(source):
        if detected := _detect_format(candidate, format):
            name, paths = detected
            return import_format(name).read_files(candidate, paths)
    raise InputError(
        f"No labels found in {source.path}. Give a set in {format or _ANY_FORMAT}. "
        "Results of phytolens in its subfolders are skipped: give such a directory itself."
    )


def _list_candidate_sources(source: LabelSource) -> list[LabelSource]:
    """List the possible locations of the labels, the most likely first."""
    path = source.path
    if path.is_dir():
        if source.images is not None:
            return [source]
        siblings = find_sibling_directories(path, "labels")
        return [source, *(replace(source, path=directory, images=path) for directory in siblings)]
    if path.suffix.lower() in (".yaml", ".yml"):
        return [replace(source, path=path.parent, yaml_path=path)]
    if path.suffix.lower() in (".dbf", ".shx", ".prj") and path.with_suffix(".shp").exists():
        return [replace(source, path=path.with_suffix(".shp"))]
    if is_image(path) and source.images is None:
        directories = [path.parent, *find_sibling_directories(path.parent, "labels")]
        return [source, *(replace(source, path=other, images=path) for other in directories)]
    return [source]


def _detect_format(source: LabelSource, format: str | None) -> tuple[str, list[Path]] | None:
    format = format or ("yolo" if source.yaml_path else None)
    for tier in [(format,)] if format else _FORMAT_TIERS:
        matches = {
            name: paths for name in tier if (paths := import_format(name).find_files(source))
        }
        if len(matches) > 1:
            kinds = ", ".join(f"{name} ({paths[0]})" for name, paths in matches.items())
            raise InputError(
                f"{source.path} holds labels in several formats: {kinds}. Give the path "
                f"of one, or choose with {format_option('format')}."
            )
        if matches:
            return matches.popitem()
    # A single file with a known suffix goes to its reader, which reports what is wrong with it.
    if source.path.is_file() and not is_image(source.path):
        for name in [format] if format else _FORMAT_TIERS[0]:
            if source.get_files(*import_format(name).SUFFIXES):
                return name, [source.path]
    return None


def _summarise_faults(faults: Sequence[Fault], path: str | Path) -> str:
    lines = [str(fault) for fault in faults[:_MAX_SHOWN]]
    if len(faults) > _MAX_SHOWN:
        lines.append(
            f"... and {len(faults) - _MAX_SHOWN:,} more. `phytolens check {path}` lists all."
        )
    return "\n".join(lines)
