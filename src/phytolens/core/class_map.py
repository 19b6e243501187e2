"""A class for each pixel, whether labelled or predicted."""

from dataclasses import dataclass

import cv2
import numpy as np

UNKNOWN = 255
"""The index of pixels that have no class. Training and scoring skip them."""


@dataclass(frozen=True, eq=False)
class ClassMap:
    """A semantic segmentation.

    Attributes
    ----------
    indices : numpy.ndarray
        (height, width) uint8 class indices; 255 where the class is unknown.
    """

    indices: np.ndarray

    def __post_init__(self) -> None:
        if self.indices.ndim != 2 or self.indices.dtype != np.uint8:
            raise ValueError(
                f"Expected a 2-D uint8 array, got {self.indices.dtype} {self.indices.shape}"
            )

    def resized(self, width: int, height: int) -> ClassMap:
        """Resample by nearest neighbour."""
        if self.indices.shape == (height, width):
            return self
        nearest = cv2.INTER_NEAREST_EXACT
        return ClassMap(cv2.resize(self.indices, (width, height), interpolation=nearest))

    def pixel_counts(self, class_count: int) -> np.ndarray:
        """Count the pixels of each class."""
        return np.bincount(self.indices.ravel(), minlength=class_count)[:class_count]
