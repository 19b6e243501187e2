"""Class names, and the files that list them."""

import fnmatch
import os
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from phytolens.core.errors import InputError
from phytolens.formats.labels.parsers import read_yaml
from phytolens.formats.mask_files import Colour
from phytolens.formats.tables import Row, read_table
from phytolens.formats.text import read_text

IGNORE = "__ignore__"
"""The label of an ignore region."""
DEFAULT_CLASS = "tree"
MAX_CLASSES = 10_000
CLASS_LISTS = ("classes.txt", "class_names.txt", "labels.txt", "obj.names", "classes.names")
LABEL_MAPS = ("labelmap.txt", "label_colors.txt", "class_dict.csv", "_classes.csv")

_CHANNELS = r"(?P<r>\d{1,3})[,\s]+(?P<g>\d{1,3})[,\s]+(?P<b>\d{1,3})"
_NAME_THEN_COLOUR = re.compile(rf"(?P<name>.+?)[:,\s]+{_CHANNELS}(:.*)?")
_COLOUR_THEN_NAME = re.compile(rf"{_CHANNELS}[,\s]+(?P<name>.+)")
_INVISIBLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u200b\ud800-\udfff\ufeff\ufffe\uffff]")
_NUMBERED = re.compile(r"(\d{1,9})\s*[:,\s]\s*(\S.*)")


def normalise_name(name: str) -> str:
    """Normalise Unicode and whitespace, and remove control characters."""
    return " ".join(_INVISIBLE.sub(" ", unicodedata.normalize("NFC", name)).split())


@lru_cache(maxsize=MAX_CLASSES)
def get_class_key(name: str) -> str:
    """Return a key that is equal for `Tree`, `tree` and `tree `."""
    return normalise_name(name).casefold()


def is_background(name: str) -> bool:
    return get_class_key(name).strip("_") == "background"


def is_void(name: str) -> bool:
    return get_class_key(name).strip("_") in ("void", "ignore", "unlabeled", "unlabelled")


@dataclass(frozen=True)
class Legend:
    """The names of class ids, and their colours if a label map gives them."""

    names: dict[int, str]
    path: Path | None = None
    colours: dict[Colour, int] = field(default_factory=dict)


def find_legend(directories: Iterable[Path], file_names: Iterable[str]) -> Legend | None:
    """Read the first file that matches one of the glob patterns `file_names`, by directory."""
    for directory in directories:
        try:
            names = {name.lower(): name for name in sorted(os.listdir(directory)) if name[0] != "."}  # noqa: PTH208
        except OSError:
            continue
        for pattern in file_names:
            for name in fnmatch.filter(names, pattern.lower()):
                if (legend := read_legend(directory / names[name])).names:
                    return legend
    return None


def read_legend(path: Path) -> Legend:
    """Read a class list, a label map, a colour table or a YOLO data.yaml."""
    if path.suffix.lower() in (".yaml", ".yml"):
        legend = _read_yaml_names(path)
    elif path.name.lower() == "_classes.csv":
        rows = read_table(path, ("pixel value", "class"))
        legend = Legend(
            {_parse_byte(row, "pixel value"): row.get_text("class") for row in rows}, path
        )
    elif path.suffix.lower() == ".csv":
        legend = _read_colour_table(path)
    else:
        lines = [line.strip() for line in read_text(path, limit=1 << 20).splitlines()]
        parse = _parse_label_map if path.name.lower() in LABEL_MAPS else _parse_class_list
        legend = parse(path, lines)
    if len(legend.names) > MAX_CLASSES:
        raise InputError(f"{path} names over {MAX_CLASSES:,} classes, which is the limit.")
    return legend


def _parse_class_list(path: Path, lines: list[str]) -> Legend:
    names = [line for line in lines if line]
    if names[:1] == [IGNORE]:  # Labelme gives it the id -1.
        names = names[1:]
    numbered = [match for name in names if (match := _NUMBERED.fullmatch(name))]
    ids = sorted(int(match[1]) for match in numbered)
    if ids == list(range(len(names))):
        return Legend({int(match[1]): match[2] for match in numbered}, path)
    return Legend(dict(enumerate(names)), path)


def _parse_label_map(path: Path, lines: list[str]) -> Legend:
    legend = Legend({}, path)
    for line_number, line in enumerate(lines, 1):
        match = _NAME_THEN_COLOUR.fullmatch(line) or _COLOUR_THEN_NAME.fullmatch(line)
        if line.startswith("# ") or (not match and line[:1] in ("", "#")):
            continue
        if not match:
            raise InputError(f"{path}:{line_number}: write each class as name:red,green,blue.")
        colour = int(match["r"]), int(match["g"]), int(match["b"])
        _add_colour(legend, match["name"], colour, line_number)
    return legend


def _read_colour_table(path: Path) -> Legend:
    legend = Legend({}, path)
    for row in read_table(path, ("name", "r", "g", "b")):
        red, green, blue = (_parse_byte(row, channel) for channel in "rgb")
        _add_colour(legend, row.get_text("name"), (red, green, blue), row.line)
    return legend


def _parse_byte(row: Row, column: str) -> int:
    value = row.parse_number(column)
    if value is None or value not in range(256):
        raise row.build_error(f"{column} must be an integer from 0 to 255.")
    return int(value)


def _add_colour(legend: Legend, name: str, colour: Colour, line: int) -> None:
    if not name or max(colour) > 255:
        raise InputError(f"{legend.path}:{line}: a class needs a name, and channels up to 255.")
    other = legend.names.get(legend.colours.get(colour, -1), name)
    if get_class_key(other) != get_class_key(name):
        raise InputError(f"{legend.path}:{line}: {name} has the colour of {other}. Change one.")
    legend.colours[colour] = len(legend.names)
    legend.names[len(legend.names)] = name


def _read_yaml_names(path: Path) -> Legend:
    document = read_yaml(path)
    names = document.get("names", []) if isinstance(document, dict) else []
    if isinstance(names, list):
        names = {str(index): name for index, name in enumerate(names)}
    if not isinstance(names, dict) or not all(
        re.fullmatch("[0-9]{1,9}", key) and isinstance(name, str) for key, name in names.items()
    ):
        raise InputError(f"{path}: `names` must be a list of names, or map each id to a name.")
    return Legend(dict(sorted((int(key), name) for key, name in names.items())), path)
