"""The state that all writers share: output paths, and counts of lost information."""

import shutil
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
from shapely import Geometry

from phytolens.core.errors import InputError
from phytolens.core.sample import LabelSet, Sample
from phytolens.formats.labels.layout import find_split, parse_directory
from phytolens.formats.labels.shapes import has_holes
from phytolens.formats.mask_files import build_mask_names
from phytolens.formats.sample_pixels import (
    is_embedded,
    is_raster,
    list_sidecar_names,
    read_embedded_image,
)


class ExportObject(NamedTuple):
    """One object to write."""

    class_index: int
    label: str
    box: np.ndarray
    outline: Geometry | None
    score: float | None


@dataclass(eq=False)
class ExportContext:
    labels: LabelSet
    directory: Path
    copy_images: bool
    losses: Counter[str] = field(default_factory=Counter)

    @cached_property
    def has_scores(self) -> bool:
        return any(s.objects and (s.objects.scores != 1).any() for s in self.labels.samples)

    def iter_objects(self, sample: Sample) -> Iterator[ExportObject]:
        objects = sample.objects
        if objects is None:
            return
        for index, class_index in enumerate(objects.classes):
            outline = None if objects.outlines is None else objects.outlines[index]
            yield ExportObject(
                int(class_index),
                self.labels.classes[class_index],
                objects.boxes[index],
                outline or None,
                round(float(objects.scores[index]), 6) if self.has_scores else None,
            )

    def record_loss(self, description: str, count: int = 1) -> None:
        if count:
            self.losses[description] += count

    def record_lost_outline(self, item: ExportObject) -> None:
        self.record_loss("Outlines reduced to their boxes", item.outline is not None)

    def record_lost_holes(self, item: ExportObject) -> None:
        self.record_loss("Objects whose holes were filled", has_holes(item.outline))

    def record_lost_ignore_region(self, sample: Sample) -> None:
        description = "Images whose ignore regions now read as background, so do not train on them"
        self.record_loss(description, bool(sample.ignored))

    def export_images(self, subdirectory: str = "") -> Iterator[tuple[Sample, str, str]]:
        """Yield each sample, its image's path relative to `subdirectory`, and that path's stem.

        The path includes the sample's split as a directory. With `copy_images`, the image is
        copied there.
        """
        samples = self.labels.samples
        names = [_prefix_split(sample.name, sample) for sample in samples]
        if subdirectory:
            shorter = [_prefix_split(_strip_layout_directories(s), s) for s in samples]
            names = shorter if len(set(shorter)) == len(names) else names
        for sample, name, mask_name in zip(samples, names, build_mask_names(names), strict=True):
            if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
                raise InputError(f"The image name {name} resolves outside the output directory.")
            if self.copy_images:
                self._copy_image(sample.path, self.prepare_path(subdirectory, name))
            yield sample, name, mask_name.removesuffix(".png")

    def prepare_path(self, *parts: str) -> Path:
        """Return an output path, after creating its parent directory."""
        path = self.directory.joinpath(*parts)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def write_lines(self, name: str, lines: list[str]) -> None:
        self.prepare_path(name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")

    def _copy_image(self, image: Path, target: Path) -> None:
        if not image.exists():
            self.record_loss("Images that were not found, and so not copied")
        elif is_embedded(image):
            target.write_bytes(read_embedded_image(image))
        elif image.suffix.lower() == ".vrt":
            from rasterio.shutil import copy

            copy(image.absolute(), target, driver="VRT")  # Rewrites the paths of its sources.
        else:
            shutil.copyfile(image, target)
            if is_raster(image):
                for old, new in zip(_list_sidecars(image), _list_sidecars(target), strict=True):
                    if old.is_file():
                        shutil.copyfile(old, new)


def _list_sidecars(path: Path) -> list[Path]:
    return [*map(Path, list_sidecar_names(path)), path.with_suffix(".prj"), Path(f"{path}.msk")]


def _prefix_split(name: str, sample: Sample) -> str:
    named_split = find_split(PurePosixPath(name).parts[:-1])
    return name if sample.split in (None, named_split) else f"{sample.split}/{name}"


def _strip_layout_directories(sample: Sample) -> str:
    """Return `site/a.jpg` for `train/images/site/a.jpg`."""
    *directories, name = PurePosixPath(sample.name).parts
    remaining = [
        directory
        for directory in directories
        if parse_directory(directory).role != "images"
        and not (sample.split and parse_directory(directory).split)
    ]
    return "/".join([*remaining, name])
