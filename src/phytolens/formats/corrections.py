"""The append-only log of corrections to a crown inventory. docs/review.md specifies it."""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import numpy as np
import shapely
from pydantic import AfterValidator, BaseModel, Field, FiniteFloat, TypeAdapter

from phytolens.core.errors import InputError
from phytolens.core.objects import Objects, make_polygonal
from phytolens.formats.output_files import atomic_write

CORRECTIONS_FILE = "corrections.jsonl"
FORMAT_VERSION = 1


def round_box(values: Iterable[float]) -> tuple[float, float, float, float]:
    """Validate a box and round it to 0.01 px, so that boxes can be compared exactly."""
    left, top, right, bottom = box = [round(float(value), 2) for value in values]
    if not (np.isfinite(box).all() and left < right and top < bottom):
        raise ValueError(f"expected finite xmin < xmax and ymin < ymax, got {box}")
    return left, top, right, bottom


def _validate_wkt(text: str) -> str:
    if shapely.from_wkt(text, on_invalid="ignore") is None:
        raise ValueError("invalid WKT")
    return text


type Box = Annotated[tuple[float, float, float, float], AfterValidator(round_box)]
type Wkt = Annotated[str, AfterValidator(_validate_wkt)]


@dataclass(frozen=True)
class Crown:
    """A crown, in raster pixels."""

    box: Box
    label: str
    outline: Wkt | None = None
    """None means the ellipse in the box."""
    score: FiniteFloat | None = None
    """The model's score; None for a crown that the user drew or changed."""


@dataclass(frozen=True)
class RasterSignature:
    """Identifies a raster by name, size and content, independently of its location."""

    path: str
    size: tuple[int, int]
    sample: tuple[float, ...]


@dataclass(frozen=True)
class Edit:
    """One undoable change. It refers to boxes, not ids, so it also applies to a later run."""

    image: RasterSignature
    remove: tuple[Box, ...] = ()
    keep: tuple[Crown, ...] = ()
    check: Wkt | None = None
    uncheck: Wkt | None = None
    action: Literal["edit"] = "edit"


@dataclass(frozen=True)
class _HistoryStep:
    action: Literal["undo", "redo"]


class _Header(BaseModel):
    format: Literal["phytolens-corrections"]
    version: int


type _Entry = Annotated[Edit | _HistoryStep, Field(discriminator="action")]
_ENTRY_ADAPTER: TypeAdapter[_Entry] = TypeAdapter(_Entry)


class CorrectionLog:
    """The corrections in one inventory. Only the holder of the review lock may append.

    Attributes
    ----------
    edits, undone_edits : list of Edit
        The edits in effect, and the redo stack.
    """

    def __init__(self, directory: Path) -> None:
        self.path = directory / CORRECTIONS_FILE
        self.edits: list[Edit] = []
        self.undone_edits: list[Edit] = []
        self._valid_length = 0
        if self.path.exists():
            with self.path.open("rb") as file:
                for line_number, line in enumerate(file, start=1):
                    self._read_line(line, line_number)

    def append(self, entry: Edit | Literal["undo", "redo"]) -> None:
        """Sync an entry to disk, and then apply it."""
        if not self._valid_length:
            header = _Header(format="phytolens-corrections", version=FORMAT_VERSION)
            with atomic_write(self.path) as partial:
                length = partial.write_bytes(f"{header.model_dump_json()}\n".encode())
            self._valid_length = length
        members = asdict(entry) if isinstance(entry, Edit) else {"action": entry}
        members = {"time": datetime.now(UTC).isoformat(timespec="seconds")} | members
        line = json.dumps({key: value for key, value in members.items() if value}) + "\n"
        parsed = _ENTRY_ADAPTER.validate_python(members)
        with self.path.open("r+b") as file:
            file.seek(self._valid_length - 1)
            separator = b"" if file.read(1) == b"\n" else b"\n"
            # Drop any partial line left by a crash or a full disk.
            file.truncate(self._valid_length)
            file.write(separator + line.encode())
            file.flush()
            os.fsync(file.fileno())
            self._valid_length = file.tell()
        self._apply(parsed)

    def _read_line(self, line: bytes, line_number: int) -> None:
        try:
            if line_number > 1 and line.strip():
                self._apply(_ENTRY_ADAPTER.validate_python(json.loads(line)))
            elif line_number == 1 and _Header(**json.loads(line)).version > FORMAT_VERSION:
                raise InputError(f"{self.path} has a newer format version. Upgrade phytolens.")
        except (ValueError, TypeError, RecursionError) as error:
            if line_number > 1 and not line.endswith(b"\n"):
                return
            remedy = "Correct or delete the line." if line_number > 1 else "Move the file away."
            message = f"{self.path}:{line_number}: not a valid corrections entry. {remedy}"
            raise InputError(message) from error
        self._valid_length += len(line)

    def _apply(self, entry: _Entry) -> None:
        if isinstance(entry, Edit):
            self.edits.append(entry)
            self.undone_edits.clear()
        elif entry.action == "undo" and self.edits:
            self.undone_edits.append(self.edits.pop())
        elif entry.action == "redo" and self.undone_edits:
            self.edits.append(self.undone_edits.pop())


class ReviewState(NamedTuple):
    """The net effect of the edits to one raster."""

    kept: dict[Box, Crown]
    """The crowns that override any prediction."""
    checked: shapely.Geometry
    """The area in which `kept` is complete."""


def replay_edits(edits: Iterable[Edit]) -> ReviewState:
    """Apply one raster's edits in order."""
    kept: dict[Box, Crown] = {}
    areas = [shapely.Polygon()]
    for edit in edits:
        for box in edit.remove:
            kept.pop(box, None)
        kept.update((crown.box, crown) for crown in edit.keep)
        if edit.check:
            areas.append(make_polygonal(shapely.from_wkt(edit.check)))
        if edit.uncheck:
            areas = [shapely.union_all(areas) - make_polygonal(shapely.from_wkt(edit.uncheck))]
    checked = shapely.union_all(areas) or shapely.Polygon()
    shapely.prepare(checked)
    return ReviewState(kept, checked)


def convert_to_objects(crowns: Sequence[Crown], classes: Sequence[str]) -> Objects:
    """Convert crowns to `Objects`. A crown that the user drew or changed gets a score of 1."""
    class_indices = {name.casefold(): index for index, name in enumerate(classes)}
    return Objects(
        np.reshape([crown.box for crown in crowns], (-1, 4)).astype(float),
        np.array([1.0 if crown.score is None else crown.score for crown in crowns]),
        np.array([class_indices[crown.label.casefold()] for crown in crowns], np.int64),
        make_polygonal(
            shapely.from_wkt(np.array([crown.outline for crown in crowns], dtype=object))
        ),
    )
