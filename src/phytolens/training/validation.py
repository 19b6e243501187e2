"""A model's validation score, and the threshold that maximises it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from phytolens.core.masks import trace_outline
from phytolens.core.objects import Objects
from phytolens.core.sample import Example
from phytolens.core.spec import ModelSpec
from phytolens.inference.execution import ordered_map
from phytolens.inference.model import Model
from phytolens.inference.whole_image import compute_class_map, predict_scaled_image
from phytolens.metrics.coco import compute_average_precision
from phytolens.metrics.confusion import ConfusionMatrix
from phytolens.metrics.neon import (
    MatchCounts,
    average_over_images,
    compute_neon_score,
    count_matches,
)
from phytolens.metrics.overlaps import Overlaps
from phytolens.metrics.scorecard import ImageOverlaps, Scorecard, score_class_maps, score_objects

THRESHOLDS = np.arange(5, 96) / 100
SMOOTHING = 0.04
"""F1 is averaged over thresholds this near, since on few images its raw peak is noise."""
SHIFT_PER_LABEL = 0.4
"""To move this far from its default, a threshold must gain as much F1 as one label is worth."""


class Validation(NamedTuple):
    score: float
    """For objects, F1 near the best threshold. For class maps, mean IoU."""
    threshold: float


def compute_selection_metric(model: Model, examples: Sequence[Example]) -> float:
    """The metric that selects weights. On few objects F1 is noisy, so it is averaged with AP."""
    evaluation = evaluate_examples(model, examples)
    best = evaluation.find_best().score
    return (
        best
        if evaluation.class_maps
        else (best + compute_average_precision(evaluation.get_overlaps()).ap) / 2
    )


def validate(model: Model, examples: Sequence[Example]) -> Validation:
    """The score and the threshold, from one pass of the model."""
    return evaluate_examples(model, examples).find_best()


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A model's results on each example, from which its scores at any threshold follow."""

    spec: ModelSpec
    objects: list[ImageOverlaps]
    class_maps: list[tuple[str, ConfusionMatrix]]

    def take(self, count: int) -> Evaluation:
        return Evaluation(self.spec, self.objects[:count], self.class_maps[:count])

    def find_best(self) -> Validation:
        if self.class_maps:
            return Validation(self.compute_score(0), self.spec.threshold)
        return find_best_threshold(self.get_overlaps(), self.spec.threshold)

    def compute_score(self, threshold: float) -> float:
        if self.class_maps:
            return self.build_scorecard(threshold).overall["mean_iou"]
        return compute_neon_score(
            i.filter_by_score(threshold).filter_same_class() for i in self.get_overlaps()
        ).f1

    def build_scorecard(self, threshold: float) -> Scorecard:
        if self.class_maps:
            return score_class_maps(self.class_maps, self.spec.classes)
        return score_objects(self.objects, self.spec.classes, threshold)

    def get_overlaps(self) -> list[Overlaps]:
        """Masks where the model gives them, else boxes."""
        return [image.masks or image.boxes for image in self.objects]


def evaluate_examples(model: Model, examples: Sequence[Example]) -> Evaluation:
    """An instance model is scored on its masks."""
    spec = model.spec

    def compare_objects(example: Example) -> ImageOverlaps:
        predicted = (
            predict_scaled_image(model, example.pixels, THRESHOLDS[0]).objects or Objects.empty()
        )
        ignored = None if example.valid_mask is None else trace_outline(~example.valid_mask)
        labelled = example.objects or Objects.empty()
        return ImageOverlaps.from_objects(
            example.name, predicted, labelled, ignored, spec.task == "instances"
        )

    def compare_maps(example: Example) -> tuple[str, ConfusionMatrix]:
        scores = predict_scaled_image(model, example.pixels).class_scores
        assert scores is not None and example.class_map is not None
        return example.name, ConfusionMatrix.from_class_maps(
            compute_class_map(scores), example.class_map, len(spec.classes)
        )

    if spec.task == "class_map":
        return Evaluation(spec, [], list(ordered_map(compare_maps, examples, model.workers)))
    return Evaluation(spec, list(ordered_map(compare_objects, examples, model.workers)), [])


def find_best_threshold(images: Sequence[Overlaps], default: float) -> Validation:
    """The peak of the smoothed F1 curve, held nearer to `default` the fewer the labels are."""
    kernel = np.exp(-(((THRESHOLDS[:, None] - THRESHOLDS) / SMOOTHING) ** 2) / 2)
    smooth = kernel @ compute_f1_curve(images) / kernel.sum(axis=1)
    if not smooth.any():
        return Validation(0.0, default)
    label_count = sum(len(image.labelled_classes) for image in images)
    penalty = ((THRESHOLDS - default) / SHIFT_PER_LABEL) ** 2 / label_count
    return Validation(float(smooth.max()), float(THRESHOLDS[(smooth - penalty).argmax()]))


def compute_f1_curve(images: Sequence[Overlaps]) -> np.ndarray:
    """The NEON score at each of `THRESHOLDS`, where a true positive needs the right class too."""
    counts = [_count_by_threshold(image.filter_same_class()) for image in images]
    return np.array(
        [average_over_images(row[i] for row in counts).f1 for i in range(len(THRESHOLDS))]
    )


def _count_by_threshold(image: Overlaps) -> list[MatchCounts]:
    dropped = np.searchsorted(np.sort(image.scores), THRESHOLDS)
    _, first, inverse = np.unique(dropped, return_index=True, return_inverse=True)
    counts = [count_matches(image.filter_by_score(THRESHOLDS[index])) for index in first]
    return [counts[index] for index in inverse]
