"""Objects in an image, whether labelled or predicted."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import shapely
from numpy.typing import ArrayLike


@dataclass(frozen=True, eq=False)
class Objects:
    """Parallel arrays, in pixels with y down and (0, 0) at the first pixel's outer corner.

    Attributes
    ----------
    boxes : numpy.ndarray
        (N, 4), as xmin, ymin, xmax, ymax.
    scores : numpy.ndarray
        (N,), from 0 to 1. A label's score is 1.
    classes : numpy.ndarray
        (N,) class indices.
    outlines : numpy.ndarray or None
        (N,) shapely polygons or multipolygons; None for an object that has only a box.
    """

    boxes: np.ndarray
    scores: np.ndarray
    classes: np.ndarray
    outlines: np.ndarray | None = None

    def __post_init__(self) -> None:
        count = len(self.boxes)
        columns = [self.scores, self.classes] + ([] if self.outlines is None else [self.outlines])
        if self.boxes.shape != (count, 4) or any(column.shape != (count,) for column in columns):
            raise ValueError(
                "Expected (N, 4) boxes and (N,) scores, classes and outlines, got "
                f"{[array.shape for array in (self.boxes, *columns)]}"
            )

    @classmethod
    def from_boxes(
        cls, boxes: ArrayLike, scores: ArrayLike | None = None, classes: ArrayLike | None = None
    ) -> Objects:
        corners = np.asarray(boxes, dtype=np.float64).reshape(-1, 4)
        count = len(corners)
        return cls(
            corners,
            np.ones(count) if scores is None else np.asarray(scores, dtype=np.float64),
            np.zeros(count, np.int64) if classes is None else np.asarray(classes, dtype=np.int64),
        )

    @classmethod
    def from_outlines(
        cls, outlines: ArrayLike, scores: ArrayLike | None = None, classes: ArrayLike | None = None
    ) -> Objects:
        shapes = np.asarray(outlines, dtype=object)
        return replace(cls.from_boxes(shapely.bounds(shapes), scores, classes), outlines=shapes)

    @classmethod
    def empty(cls) -> Objects:
        return cls.from_boxes([])

    @classmethod
    def concatenate(cls, parts: Sequence[Objects]) -> Objects:
        if not parts:
            return cls.empty()
        outlines = None
        if any(part.outlines is not None for part in parts):
            outlines = np.concatenate(
                [np.full(len(p), None) if p.outlines is None else p.outlines for p in parts]
            )
        return cls(
            np.concatenate([part.boxes for part in parts]),
            np.concatenate([part.scores for part in parts]),
            np.concatenate([part.classes for part in parts]),
            outlines,
        )

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, index: slice | np.ndarray | list[int]) -> Objects:
        outlines = None if self.outlines is None else self.outlines[index]
        return Objects(self.boxes[index], self.scores[index], self.classes[index], outlines)

    @property
    def centres(self) -> np.ndarray:
        return (self.boxes[:, :2] + self.boxes[:, 2:]) / 2

    @property
    def sizes(self) -> np.ndarray:
        """Each box's width and height."""
        return self.boxes[:, 2:] - self.boxes[:, :2]

    def shapes(self) -> np.ndarray:
        """Each object's outline, or its box where it has none."""
        rectangles = shapely.box(*self.boxes.T)
        if self.outlines is None:
            return rectangles
        return np.where(shapely.is_missing(self.outlines), rectangles, self.outlines)

    def get_outlines(self) -> np.ndarray:
        """Each object's outline, or the ellipse in its box where it has none."""
        outlines = np.full(len(self), None) if self.outlines is None else self.outlines.copy()
        if (missing := shapely.is_missing(outlines)).any():
            outlines[missing] = shapely.polygons(ellipse_rings(self.boxes[missing]))
        return outlines

    def transformed(self, scale: ArrayLike = 1.0, offset: ArrayLike = 0.0) -> Objects:
        """Multiply coordinates by `scale`, then add `offset`. Each is a number or (x, y)."""
        factor, shift = np.asarray(scale, dtype=np.float64), np.asarray(offset, dtype=np.float64)
        boxes = (self.boxes.reshape(-1, 2, 2) * factor + shift).reshape(-1, 4)
        outlines = self.outlines
        if outlines is not None:
            outlines = shapely.transform(outlines, lambda points: points * factor + shift)
        return Objects(boxes, self.scores, self.classes, outlines)

    def clipped(self, width: float, height: float) -> Objects:
        """Clip objects to an image's bounds, and drop those with nothing inside it."""
        boxes = np.clip(self.boxes, 0, [width, height, width, height])
        inside = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
        outlines = self.outlines
        if outlines is not None:
            outlines = outlines.copy()
            is_clipped = (boxes != self.boxes).any(axis=1) & ~shapely.is_missing(outlines)
            frame = shapely.box(0, 0, width, height)
            outlines[is_clipped] = make_polygonal(
                shapely.intersection(make_polygonal(outlines[is_clipped]), frame)
            )
            boxes[is_clipped] = shapely.bounds(outlines[is_clipped])
            inside &= ~shapely.is_empty(outlines)
        return Objects(boxes, self.scores, self.classes, outlines)[inside]


def make_polygonal(shapes: Any) -> Any:
    """Valid polygons from shapes that may self-intersect or contain lines and points."""
    array = np.array(shapes, dtype=object, ndmin=1)
    is_invalid = ~shapely.is_valid(array) & ~shapely.is_missing(array)
    array[is_invalid] = shapely.make_valid(
        array[is_invalid], method="structure", keep_collapsed=False
    )
    type_ids = (shapely.GeometryType.MISSING, shapely.GeometryType.POLYGON)
    is_mixed = ~np.isin(shapely.get_type_id(array), (*type_ids, shapely.GeometryType.MULTIPOLYGON))
    array[is_mixed] = shapely.buffer(array[is_mixed], 0)
    return array if np.ndim(shapes) else array[0]


def unit_circle(count: int) -> np.ndarray:
    """`count` evenly spaced directions as (x, y), starting along x and turning towards y."""
    angles = np.arange(count) * (2 * np.pi / count)
    return np.stack([np.cos(angles), np.sin(angles)], axis=1)


def ellipse_rings(boxes: np.ndarray, count: int = 32) -> np.ndarray:
    """(N, count, 2) points on the ellipse in each box."""
    centres, radii = (boxes[:, :2] + boxes[:, 2:]) / 2, (boxes[:, 2:] - boxes[:, :2]) / 2
    return centres[:, None] + radii[:, None] * unit_circle(count)
