"""The metrics of one set of predictions: overall, by class and by image."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from shapely import Geometry

from phytolens.core.objects import Objects
from phytolens.metrics.coco import average_over_classes, compute_class_ap
from phytolens.metrics.confusion import ConfusionMatrix
from phytolens.metrics.neon import (
    PrecisionRecall,
    average_over_images,
    compute_neon_score,
    count_matches,
    pool_counts,
)
from phytolens.metrics.overlaps import Overlaps, compute_box_overlaps, compute_mask_overlaps

MetricRow = dict[str, float]
"""Metric values by key. An undefined metric is NaN."""

METRIC_TITLES = {
    "f1": "F1",
    "precision": "Precision",
    "recall": "Recall",
    "f1_with_class": "F1 with class",
    "mask_f1": "Mask F1",
    "box_ap": "Box AP",
    "box_ap50": "Box AP50",
    "box_ap75": "Box AP75",
    "mask_ap": "Mask AP",
    "mask_ap50": "Mask AP50",
    "mask_ap75": "Mask AP75",
    "pixel_accuracy": "Pixel accuracy",
    "mean_class_accuracy": "Mean class accuracy",
    "mean_iou": "Mean IoU",
    "iou": "IoU",
    "accuracy": "Accuracy",
    "labelled": "Labelled",
    "predicted": "Predicted",
}


@dataclass(frozen=True)
class Scorecard:
    """Metric values for the whole set, for each class and for each image."""

    overall: MetricRow
    by_class: dict[str, MetricRow]
    by_image: list[tuple[str, MetricRow]]

    def as_json(self) -> dict[str, object]:
        return {
            **_replace_nan(self.overall),
            "by_class": {name: _replace_nan(row) for name, row in self.by_class.items()},
            "by_image": [{"image_path": name, **_replace_nan(row)} for name, row in self.by_image],
        }

    def class_table(self) -> tuple[list[str], list[list[str]]]:
        """Return the column titles and a formatted row for each class."""
        keys = list(next(iter(self.by_class.values()), ()))
        rows = [[name, *map(format_metric, row.values())] for name, row in self.by_class.items()]
        return ["Class", *(METRIC_TITLES[key] for key in keys)], rows


def format_metric(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else "-" if math.isnan(value) else f"{value:.4f}"


class ImageOverlaps(NamedTuple):
    """The box overlaps of one image, and its mask overlaps if both sides have outlines."""

    name: str
    boxes: Overlaps
    masks: Overlaps | None

    @classmethod
    def from_objects(
        cls,
        name: str,
        predicted: Objects,
        labelled: Objects,
        ignored: Geometry | None,
        by_masks: bool,
    ) -> ImageOverlaps:
        masks = compute_mask_overlaps(predicted, labelled, ignored) if by_masks else None
        return cls(name, compute_box_overlaps(predicted, labelled, ignored), masks)


def score_objects(
    images: Sequence[ImageOverlaps], classes: Sequence[str], threshold: float
) -> Scorecard:
    """Compute detection and instance segmentation metrics.

    Parameters
    ----------
    images : sequence of Compared
        The overlaps of each image.
    classes : sequence of str
        The class names, by index.
    threshold : float
        The minimum score for precision, recall and F1. AP uses every prediction.

    Returns
    -------
    Scorecard
    """
    thresholded = [image.boxes.filter_by_score(threshold) for image in images]
    masks = [image.masks for image in images if image.masks is not None]
    counts = [count_matches(image) for image in thresholded]
    overall = _make_detection_row(average_over_images(counts))
    if len(classes) > 1:
        overall["f1_with_class"] = compute_neon_score(
            image.filter_same_class() for image in thresholded
        ).f1
    if masks:
        overall["mask_f1"] = compute_neon_score(
            m.filter_by_score(threshold).filter_same_class() for m in masks
        ).f1
    by_class: dict[str, MetricRow] = {}
    for index, name in enumerate(classes):
        class_counts = [count_matches(image.filter_by_class(index)) for image in thresholded]
        by_class[name] = {
            "labelled": sum(count.labelled for count in class_counts),
            "predicted": sum(count.predicted for count in class_counts),
            **_make_detection_row(pool_counts(class_counts)),
        }
    for kind, overlaps in (("box", [image.boxes for image in images]), ("mask", masks)):
        if overlaps:
            scores = [compute_class_ap(overlaps, index) for index in range(len(classes))]
            overall |= _add_prefix(kind, average_over_classes(scores)._asdict())
            for name, class_scores in zip(classes, scores, strict=True):
                by_class[name] |= _add_prefix(kind, class_scores._asdict())
    by_image = []
    for image, count in zip(images, counts, strict=True):
        f1 = pool_counts([count]).f1 if count.labelled or count.predicted else math.nan
        row = {"f1": f1, "labelled": count.labelled, "predicted": count.predicted}
        by_image.append((image.name, row))
    return Scorecard(overall, by_class, by_image)


def score_class_maps(
    images: Sequence[tuple[str, ConfusionMatrix]], classes: Sequence[str]
) -> Scorecard:
    """Compute semantic segmentation metrics.

    Parameters
    ----------
    images : sequence of (str, Confusion)
        Each image's name and confusion matrix.
    classes : sequence of str
        The class names, by index.

    Returns
    -------
    Scorecard
    """
    total = sum((confusion for _, confusion in images), ConfusionMatrix.empty(len(classes)))
    columns = {
        "labelled": total.labelled.tolist(),
        "iou": total.class_iou.tolist(),
        "accuracy": total.class_accuracy.tolist(),
        "precision": total.class_precision.tolist(),
    }
    by_class = {
        name: {key: column[index] for key, column in columns.items()}
        for index, name in enumerate(classes)
    }
    by_image = [(name, _make_pixel_row(confusion)) for name, confusion in images]
    return Scorecard(_make_pixel_row(total), by_class, by_image)


def _make_detection_row(detection: PrecisionRecall) -> MetricRow:
    return {"f1": detection.f1, **detection._asdict()}


def _make_pixel_row(confusion: ConfusionMatrix) -> MetricRow:
    keys = ("mean_iou", "pixel_accuracy", "mean_class_accuracy")
    return {key: getattr(confusion, key) for key in keys}


def _add_prefix(kind: str, row: Mapping[str, float]) -> MetricRow:
    return {f"{kind}_{key}": value for key, value in row.items()}


def _replace_nan(row: MetricRow) -> dict[str, float | None]:
    return {key: None if math.isnan(value) else value for key, value in row.items()}
