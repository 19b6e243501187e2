"""Semantic segmentation metrics."""

from dataclasses import dataclass

import numpy as np

from phytolens.core.class_map import UNKNOWN, ClassMap

_CHUNK_PIXELS = 1 << 22


@dataclass(frozen=True, eq=False)
class ConfusionMatrix:
    """A confusion matrix. Matrices of several images can be added. Undefined metrics are NaN."""

    counts: np.ndarray
    """(C, C + 1) pixel counts, by labelled class (rows) and predicted class (columns). The last
    column counts labelled pixels with no predicted class."""

    @classmethod
    def empty(cls, class_count: int) -> ConfusionMatrix:
        return cls(np.zeros((class_count, class_count + 1), np.int64))

    @classmethod
    def from_class_maps(
        cls, predicted: ClassMap, labelled: ClassMap, class_count: int
    ) -> ConfusionMatrix:
        """Count the pixels of one image, excluding those labelled `UNKNOWN`."""
        if predicted.indices.shape != labelled.indices.shape:
            shapes = f"{predicted.indices.shape} and {labelled.indices.shape}"
            raise ValueError(f"predicted and labelled must have the same shape, got {shapes}")
        predictions, labels = predicted.indices.ravel(), labelled.indices.ravel()
        side = UNKNOWN + 1
        counts = np.zeros(side * side, np.int64)
        for start in range(0, len(labels), _CHUNK_PIXELS):
            chunk = slice(start, start + _CHUNK_PIXELS)
            cells = labels[chunk].astype(np.uint16) * side + predictions[chunk]
            counts += np.bincount(cells, minlength=side * side)
        rows = counts.reshape(side, side)[:class_count]
        return cls(np.column_stack([rows[:, :class_count], rows[:, class_count:].sum(axis=1)]))

    def __add__(self, other: ConfusionMatrix) -> ConfusionMatrix:
        return ConfusionMatrix(self.counts + other.counts)

    @property
    def labelled(self) -> np.ndarray:
        return self.counts.sum(axis=1)

    @property
    def predicted(self) -> np.ndarray:
        return self.counts.sum(axis=0)[:-1]

    @property
    def pixel_accuracy(self) -> float:
        return float(_divide(self.counts.trace(), self.counts.sum()))

    @property
    def class_accuracy(self) -> np.ndarray:
        """The recall of each class."""
        return _divide(self.counts.diagonal(), self.labelled)

    @property
    def class_precision(self) -> np.ndarray:
        return _divide(self.counts.diagonal(), self.predicted)

    @property
    def class_iou(self) -> np.ndarray:
        true_positives = self.counts.diagonal()
        return _divide(true_positives, self.labelled + self.predicted - true_positives)

    @property
    def mean_class_accuracy(self) -> float:
        return _average_defined(self.class_accuracy)

    @property
    def mean_iou(self) -> float:
        """The mean IoU of the classes that occur in the labels or the predictions."""
        return _average_defined(self.class_iou)


def _divide(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return numerator / np.where(denominator > 0, denominator, np.nan)


def _average_defined(values: np.ndarray) -> float:
    defined = values[~np.isnan(values)]
    return float(defined.mean()) if len(defined) else np.nan
