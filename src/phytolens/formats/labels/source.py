"""Discovery of label files under a path, and of the image that each one refers to."""

import operator
import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, takewhile
from pathlib import Path, PurePosixPath

from phytolens.core.errors import InputError, format_option
from phytolens.core.sample import Sample
from phytolens.formats.images import PHOTO_SUFFIXES, walk_files
from phytolens.formats.labels.layout import (
    Split,
    find_sibling_directories,
    find_split,
    parse_directory,
)
from phytolens.formats.output_files import is_output_directory

IMAGE_SUFFIXES = PHOTO_SUFFIXES | {".vrt", ".img"}
_SUFFIXES = IMAGE_SUFFIXES | {".json", ".xml", ".txt", ".csv", ".tsv"}
_SUFFIXES |= {".gpkg", ".shp", ".geojson", ".fgb"}
MAX_FILES = 2_000_000
_MAX_LINEAR_CANDIDATES = 8


def make_absolute(path: str | Path) -> Path:
    """Make a path absolute without resolving symlinks, of which a dataset may consist."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def list_files(directory: Path) -> list[Path]:
    files = []
    # `walk_files` skips the masks in an output directory, but they can be read as labels.
    has_masks = is_output_directory(directory) and (directory / "masks").is_dir()
    masks = [directory / "masks"] if has_masks else []
    for path in chain.from_iterable(walk_files(top, _SUFFIXES) for top in (directory, *masks)):
        files.append(path)
        if len(files) > MAX_FILES:
            raise InputError(f"{directory} holds over {MAX_FILES:,} files. Give a subdirectory.")
    return sorted(set(files), key=str)


def _normalise(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


@dataclass(eq=False)
class LabelSource:
    """The location of a dataset, and the options for reading it."""

    path: Path
    """A directory of labels, or one label file."""
    images: Path | Sequence[Sample] | None = None
    """Where the images are, if not with the labels."""
    classes: Sequence[str] | None = None
    label_column: str | None = None
    needs_images: bool = True
    yaml_path: Path | None = None
    """The YAML file of a YOLO set, where that is what the user gave."""

    @cached_property
    def root(self) -> Path:
        return self.path if self.path.is_dir() else self.path.parent

    def get_files(self, *suffixes: str) -> list[Path]:
        """Return the candidate label files with one of `suffixes`."""
        files = self._files_under_root if self.path == self.root else [self.path]
        return [path for path in files if path.suffix.lower() in suffixes]

    @cached_property
    def references(self) -> dict[Path, Sample]:
        if self.images is None or isinstance(self.images, Path):
            return {}
        return {make_absolute(sample.path): sample for sample in self.images}

    @cached_property
    def is_single_image(self) -> bool:
        """Whether the user selected one image, so that labels of other images are skipped."""
        return isinstance(self.images, Path) and self.images.is_file()

    @cached_property
    def primary_images(self) -> list[Path]:
        if self.images is None:
            return [path for path in self._files_under_root if is_image(path)]
        if not isinstance(self.images, Path):
            return list(self.references)
        if self.images.is_dir():
            return [path for path in list_files(self.images) if is_image(path)]
        return [self.images]

    @cached_property
    def sibling_images(self) -> list[Path]:
        """Images outside a directory that holds labels alone, such as `annotations`."""
        if self.images is not None:
            return []
        files = [p for d in find_sibling_directories(self.root, "images") for p in list_files(d)]
        if parse_directory(self.root.name).role == "labels":
            files += sorted(self.root.parent.glob("[!.]*"))
        return [path for path in files if is_image(path)]

    def find_split(self, path: Path) -> Split | None:
        """Return the split named by the directories between the root and `path`."""
        return find_split(path.parts[_count_common_prefix(path.parts, self.root.parts) : -1])

    def find_image(self, label_file: Path, declared_name: str) -> Path | None:
        """Find the image for `declared_name`, which may be a path on another computer."""
        name = PurePosixPath(declared_name.strip().replace("\\", "/"))
        if name.suffix.lower() not in IMAGE_SUFFIXES:
            return self.find_by_stem(label_file, name.name) if name.name else None
        # Opening //host/share would reach the network on Windows.
        if self.images is None and not str(name).startswith("//"):
            for relative in (name, name.name):
                if os.path.isfile(label_file.parent / relative):  # noqa: PTH113
                    return make_absolute(label_file.parent / relative)
        return self._find_best_match(label_file, name.name, name.parts[:-1])

    def find_by_stem(
        self, label_file: Path, stem: str, exclude: frozenset[Path] = frozenset()
    ) -> Path | None:
        return self._find_best_match(label_file, stem, (), exclude)

    def _find_best_match(
        self,
        label_file: Path,
        name: str,
        declared_directories: Sequence[str],
        exclude: frozenset[Path] = frozenset(),
    ) -> Path | None:
        def get_candidates(index: dict[str, list[Path]]) -> list[Path]:
            images = index.get(_normalise(name), [])
            if len(images) > _MAX_LINEAR_CANDIDATES:  # Such as 0001.jpg in many directories.
                keys = _make_qualified_keys(name, declared_directories or label_file.parts[:-1])
                images = next(filter(None, map(index.get, keys)), images)
            return [p for p in images if not (p in exclude or self._is_other_split(p, label_file))]

        candidates = get_candidates(self._primary_index) or get_candidates(self._sibling_index)
        if len(candidates) < 2:
            return next(iter(candidates), None)
        ranks = {p: _rank_candidate(p, label_file, declared_directories) for p in candidates}
        first, second = sorted(candidates, key=ranks.__getitem__, reverse=True)[:2]
        if ranks[first] == ranks[second]:
            raise InputError(
                f"{label_file}: its image may be {first} or {second}. "
                f"Give the right directory with {format_option('images')}, or move one of the two."
            )
        return first

    def _is_other_split(self, image: Path, label_file: Path) -> bool:
        if self.images is not None:
            return False
        prefix_length = _count_common_prefix(image.parts, label_file.parts)
        first, second = (find_split(path.parts[prefix_length:-1]) for path in (image, label_file))
        return bool(first and second and first != second)

    @cached_property
    def _files_under_root(self) -> list[Path]:
        return list_files(self.root)

    @cached_property
    def _primary_index(self) -> dict[str, list[Path]]:
        return _index_by_name(self.primary_images)

    @cached_property
    def _sibling_index(self) -> dict[str, list[Path]]:
        return _index_by_name(self.sibling_images)


def _index_by_name(images: Iterable[Path]) -> dict[str, list[Path]]:
    index = defaultdict(list)
    for image in images:
        index[_normalise(image.name)].append(image)
        index[_normalise(image.stem)].append(image)
    for name, duplicates in list(index.items()):
        for image in duplicates if len(duplicates) > _MAX_LINEAR_CANDIDATES else ():
            for key in _make_qualified_keys(name, image.parts[:-1]):
                index[key].append(image)
    return index


def _make_qualified_keys(name: str, directories: Sequence[str]) -> list[str]:
    """Prefix `name` with its last three, two and one directories, without their roles."""
    qualifiers = [text for d in directories if (text := parse_directory(d).remainder)][-3:]
    return ["/".join([*qualifiers[start:], _normalise(name)]) for start in range(len(qualifiers))]


def _count_common_prefix(first: Sequence[str], second: Sequence[str]) -> int:
    return sum(takewhile(bool, map(operator.eq, first, second, strict=False)))


def _rank_candidate(
    image: Path, label_file: Path, declared_directories: Sequence[str]
) -> tuple[int, ...]:
    """Return a sort key for how well an image's path matches the label file's."""
    prefix_length = _count_common_prefix(image.parts, label_file.parts)
    directories = [parse_directory(name) for name in image.parts[prefix_length:-1]]
    label_directories = [parse_directory(d).remainder for d in label_file.parts[prefix_length:-1]]
    words = {*label_directories, *declared_directories, *label_file.stem.casefold().split("_")}
    matching_name_count = sum(d.remainder in words for d in directories if d.remainder)
    return (
        _count_common_prefix(image.parts[-2::-1], declared_directories[::-1]),
        not (directories and directories[-1].role == "labels"),
        prefix_length,
        matching_name_count,
        -sum(bool(directory.remainder) for directory in directories),
        -len(directories),
    )
