"""Conventions for directory names: images or labels, and train, val or test."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple

Split = Literal["train", "val", "test"]
Role = Literal["images", "labels"]

_SPLITS: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
_SPLIT = "|".join(_SPLITS)
_INSTANCES = "leaves|instances?|segmentationobject"
_ROLE_PATTERNS: dict[Role, str] = {
    "images": "images?|imgs?|jpegimages|rgb|photos?|pictures?|frames?|rasters?",
    "labels": "annot|annotations?|anns?|labels?|masks?|gt|ground.?truths?|xmls?|segs?|"
    f"segmentations?|segmentationclass|{_INSTANCES}",
}


class DirectoryName(NamedTuple):
    role: Role | None
    remainder: str
    """The name without its role: `train` for `trainannot` and for `images_train`."""
    split: Split | None


@lru_cache(maxsize=4096)
def parse_directory(name: str) -> DirectoryName:
    name = name.casefold()
    for role, words in _ROLE_PATTERNS.items():
        pattern = rf"(?:(.+)[_ -]|({_SPLIT}))?(?:{words})|(?:{words})[_ -]({_SPLIT})"
        if match := re.fullmatch(pattern, name):
            remainder = "".join(filter(None, match.groups()))
            return DirectoryName(role, remainder, parse_split(remainder))
    return DirectoryName(None, name, parse_split(name))


def parse_split(word: str) -> Split | None:
    """Return `val` for `valid`, `Validation` and `val2017`."""
    return _SPLITS.get(re.sub(r"\d{4}$", "", word.casefold()))


def find_split(directories: Iterable[str]) -> Split | None:
    return next(filter(None, (parse_directory(name).split for name in directories)), None)


def parse_split_from_file_name(path: Path) -> Split | None:
    """Return `val` for `instances_val2017.json`."""
    return next(filter(None, map(parse_split, re.split(r"[\W_]+", path.stem))), None)


def is_instance_directory(directory: str) -> bool:
    return bool(re.search(f"(?:{_INSTANCES})$", directory.casefold()))


def iter_dataset_roots(root: Path) -> Iterator[Path]:
    """Yield `root`, then its parents while the name is a role or a split, as in `train/masks`."""
    for directory in (root, *root.parents):
        yield directory
        role, _, split = parse_directory(directory.name)
        if not (role or split):
            return


def find_sibling_directories(root: Path, role: Role) -> list[Path]:
    """Find the counterparts of `root` that have `role`: `images/val` for `labels/val`."""
    directories = []
    for directory in (root, root.parent):
        parsed = parse_directory(directory.name)
        if parsed.role == role or (directory != root and parsed.role is None):
            continue
        try:
            siblings = sorted(set(directory.parent.iterdir()) - {directory})
        except PermissionError:
            continue
        for sibling in siblings:
            counterpart = sibling / root.relative_to(directory)
            if _are_paired(parsed, parse_directory(sibling.name), role) and counterpart.is_dir():
                directories.append(counterpart)
    return directories


def _are_paired(parsed: DirectoryName, other: DirectoryName, role: Role) -> bool:
    if other.role == role:
        if role == "images" and parsed.role is None and parsed.split is None:
            return other.remainder in ("", parsed.remainder)
        return other.remainder == parsed.remainder
    if role == "images" and parsed.role and other.role is None:
        return other.remainder == parsed.remainder or bool(other.split and not parsed.remainder)
    return False
