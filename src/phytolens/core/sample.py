"""Labelled images, the common form of all label formats."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from phytolens.core.class_map import ClassMap
from phytolens.core.objects import Objects

Task = Literal["boxes", "instances", "class_map"]


@dataclass(frozen=True, eq=False)
class Sample:
    """One upright image and its labels. Pixels and class maps stay on disk until they are read."""

    name: str
    """The `image_path` of tables: relative to the dataset's directory, with forward slashes."""
    path: Path
    width: int
    height: int
    objects: Objects | None = None
    read_class_map: Callable[[], ClassMap] | None = None
    ignored: Any = None
    """A shapely area, in pixels, of ignore regions: neither object nor background."""
    gsd: float | None = None
    """Ground sample distance in m/pixel."""
    split: Literal["train", "val", "test"] | None = None
    """The split that the dataset assigns."""
    bands: tuple[int, ...] | None = None
    """The numbers of the red, green and blue bands, where the file has no tags."""


@dataclass(frozen=True)
class Fault:
    """A problem in a label file, and how it was repaired."""

    path: Path
    message: str
    line: int | None = None

    def __str__(self) -> str:
        return f"{self.path}{'' if self.line is None else f':{self.line}'}: {self.message}"


@dataclass(frozen=True, eq=False)
class LabelSet:
    samples: list[Sample]
    classes: tuple[str, ...]
    task: Task
    format: str = ""
    faults: list[Fault] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Example:
    """Pixels and labels in memory, at the scale that a network sees them."""

    pixels: np.ndarray
    """(height, width, 3) uint8 RGB."""
    objects: Objects | None = None
    class_map: ClassMap | None = None
    valid_mask: np.ndarray | None = None
    """A boolean mask of where `objects` is complete. None means everywhere."""
    name: str = ""
    weight: float = 1.0
    """How often training draws a crop from here, relative to the other examples."""
    scale: float = 1.0
    """Factor from `pixels` to the network's scale, applied when a crop is drawn."""
