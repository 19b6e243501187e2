"""A photo with a tree and a part for each pixel, and the shape tools that labelling shares."""

from dataclasses import dataclass

import cv2
import numpy as np
import shapely

from phytolens.core.class_map import ClassMap
from phytolens.core.masks import trace_outline
from phytolens.core.objects import Objects, make_polygonal
from phytolens.core.sample import Example
from phytolens.formats.images import resize

BACKGROUND, CROWN, TRUNK = range(3)


@dataclass(eq=False)
class LabelledPhoto:
    kind: str
    pixels: np.ndarray
    ids: np.ndarray
    """uint8: each pixel's tree, or 0."""
    parts: np.ndarray
    """uint8. The foliage of any tree is crown here, whether or not that tree has an id."""
    valid_mask: np.ndarray
    """uint8: 0 where a tree without an id may stand."""
    name: str = ""

    def resized(self, width: int, height: int) -> LabelledPhoto:
        maps = (self.ids, self.parts, self.valid_mask)
        ids, parts, valid_mask = (_resize_labels(each, width, height) for each in maps)
        return LabelledPhoto(
            self.kind, resize(self.pixels, width, height), ids, parts, valid_mask, self.name
        )

    def example(self, weight: float = 1.0) -> Example:
        present = np.flatnonzero(np.bincount(self.ids.ravel())[1:]) + 1
        outlines = [trace_outline(self.ids == tree) for tree in present]
        objects = Objects.empty()
        if outlines:
            objects = Objects.from_outlines(make_polygonal(shapely.simplify(outlines, 0.8)))
        return Example(
            self.pixels, objects, ClassMap(self.parts), self.valid_mask > 0, self.name, weight
        )


def _resize_labels(labels: np.ndarray, width: int, height: int) -> np.ndarray:
    """Without the staircase that enlarging by nearest neighbours leaves on edges."""
    values = np.flatnonzero(np.bincount(labels.ravel())).astype(np.uint8)
    best, result = np.zeros((2, height, width), np.uint8)
    for value in values:
        share = resize((labels == value) * np.uint8(255), width, height)
        result[share > best] = value
        best = np.maximum(best, share)
    return result


def morph(mask: np.ndarray, operation: int, radius: float) -> np.ndarray:
    """One of OpenCV's morphological operations, with a disc."""
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * max(1, round(radius)) + 1,) * 2)
    return cv2.morphologyEx(mask.astype(np.uint8), operation, disc) > 0


def compute_envelope(mask: np.ndarray, radius: float) -> np.ndarray:
    """A crown as people outline it: gaps between twigs closed, holes filled, specks dropped."""
    closed = morph(mask, cv2.MORPH_CLOSE, radius).astype(np.uint8)
    contours, _ = cv2.findContours(closed, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    min_side = 0.08 * max(map(cv2.contourArea, contours), default=0)
    large = [contour for contour in contours if cv2.contourArea(contour) >= min_side]
    return cv2.drawContours(np.zeros_like(closed), large, -1, 1, cv2.FILLED) > 0


def get_bounds(mask: np.ndarray) -> np.ndarray:
    left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
    return np.array([left, top, left + width, top + height])
