"""Sparse overlaps of predicted and labelled objects, the input of every detection metric."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import shapely
from shapely import Geometry

from phytolens.core.boxes import paired_intersections, paired_iou
from phytolens.core.masks import rasterize
from phytolens.core.objects import Objects


@dataclass(frozen=True, eq=False)
class Overlaps:
    """The intersecting pairs of one image. No dense N by M matrix is built."""

    scores: np.ndarray
    predicted_classes: np.ndarray
    ignored_fractions: np.ndarray
    """The fraction of each prediction that lies in the ignore region."""
    labelled_classes: np.ndarray
    pairs: np.ndarray
    """(K, 2): the index of a prediction and of a label."""
    intersection_areas: np.ndarray
    ious: np.ndarray

    def filter_by_score(self, threshold: float) -> Overlaps:
        """Keep the predictions with a score of at least `threshold`."""
        return self._filter_objects(
            self.scores >= threshold, np.ones_like(self.labelled_classes, bool)
        )

    def filter_by_class(self, index: int) -> Overlaps:
        """Keep the predictions and labels of one class."""
        return self._filter_objects(self.predicted_classes == index, self.labelled_classes == index)

    def filter_same_class(self) -> Overlaps:
        """Keep the pairs whose prediction and label have the same class."""
        predicted, labelled = self.pairs.T
        return self._filter_pairs(
            self.predicted_classes[predicted] == self.labelled_classes[labelled]
        )

    def _filter_pairs(self, keep_mask: np.ndarray) -> Overlaps:
        return replace(
            self,
            pairs=self.pairs[keep_mask],
            intersection_areas=self.intersection_areas[keep_mask],
            ious=self.ious[keep_mask],
        )

    def _filter_objects(self, predictions: np.ndarray, labels: np.ndarray) -> Overlaps:
        filtered = self._filter_pairs(predictions[self.pairs[:, 0]] & labels[self.pairs[:, 1]])
        first, second = filtered.pairs.T
        new_indices = np.cumsum(predictions)[first], np.cumsum(labels)[second]
        return replace(
            filtered,
            scores=self.scores[predictions],
            predicted_classes=self.predicted_classes[predictions],
            ignored_fractions=self.ignored_fractions[predictions],
            labelled_classes=self.labelled_classes[labels],
            pairs=np.stack(new_indices, axis=1) - 1,
        )


def compute_box_overlaps(
    predicted: Objects, labelled: Objects, ignored: Geometry | None = None
) -> Overlaps:
    """Compute the overlaps of bounding boxes.

    Parameters
    ----------
    predicted, labelled : Objects
        The predictions and labels of one image.
    ignored : shapely.Geometry, optional
        The ignore region, in pixels.

    Returns
    -------
    Overlaps
    """
    pairs = _find_intersecting_pairs(predicted, labelled)
    first, second = predicted.boxes[pairs[:, 0]], labelled.boxes[pairs[:, 1]]
    fractions = _compute_coverage(shapely.box(*predicted.boxes.T), ignored)
    return Overlaps(
        predicted.scores,
        predicted.classes,
        fractions,
        labelled.classes,
        pairs,
        paired_intersections(first, second),
        paired_iou(first, second),
    )


def compute_mask_overlaps(
    predicted: Objects, labelled: Objects, ignored: Geometry | None = None
) -> Overlaps:
    """Compute the overlaps of rasterised outlines, as COCO does.

    An object without an outline fills its box. The parameters are those of `compute_box_overlaps`.
    """
    pairs = _find_intersecting_pairs(predicted, labelled)
    predicted_shapes, labelled_shapes = predicted.shapes(), labelled.shapes()
    # Pairs are sorted by prediction, so a small cache bounds the memory of a mosaic.
    get_predicted_mask = lru_cache(1)(lambda index: _LocalMask(predicted_shapes[index]))
    get_labelled_mask = lru_cache(1024)(lambda index: _LocalMask(labelled_shapes[index]))
    intersections, unions = np.zeros((2, len(pairs)))
    for row, (prediction, label) in enumerate(pairs.tolist()):
        first, second = get_predicted_mask(prediction), get_labelled_mask(label)
        intersections[row] = first.count_intersection(second)
        unions[row] = first.area + second.area - intersections[row]
    fractions = _compute_coverage(predicted_shapes, ignored)
    ious = intersections / np.maximum(unions, 1)
    return Overlaps(
        predicted.scores, predicted.classes, fractions, labelled.classes, pairs, intersections, ious
    )


def _find_intersecting_pairs(predicted: Objects, labelled: Objects) -> np.ndarray:
    tree = shapely.STRtree(shapely.box(*labelled.boxes.T))
    return tree.query(shapely.box(*predicted.boxes.T)).T


def _compute_coverage(shapes: np.ndarray, region: Geometry | None) -> np.ndarray:
    if region is None:
        return np.zeros(len(shapes))
    shapely.prepare(region)
    areas = shapely.area(shapes)
    fractions = shapely.covers(region, shapes).astype(float)
    partial = np.flatnonzero((fractions == 0) & (areas > 0) & shapely.intersects(region, shapes))
    fractions[partial] = shapely.area(shapes[partial] & region) / areas[partial]
    return fractions


class _LocalMask:
    """A rasterised outline, cropped to its bounding box."""

    def __init__(self, shape: Geometry) -> None:
        bounds = np.nan_to_num(shape.bounds)
        self.low, self.high = np.floor(bounds[:2]).astype(int), np.ceil(bounds[2:]).astype(int)
        moved = shapely.transform(shape, lambda points: points - self.low)
        self.mask = rasterize(moved, *(self.high - self.low))
        self.area = np.count_nonzero(self.mask)

    def count_intersection(self, other: _LocalMask) -> int:
        low = np.maximum(self.low, other.low)
        high = np.maximum(np.minimum(self.high, other.high), low)
        return int(np.count_nonzero(self._crop(low, high) & other._crop(low, high)))

    def _crop(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        (left, top), (right, bottom) = low - self.low, high - self.low
        return self.mask[top:bottom, left:right]
