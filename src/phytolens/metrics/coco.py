"""COCO average precision (AP), without the limit of 100 detections per image."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from phytolens.metrics.overlaps import Overlaps

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
RECALL_THRESHOLDS = np.linspace(0, 1, 101)


class AveragePrecision(NamedTuple):
    """AP at IoU 0.5 to 0.95, at 0.5 and at 0.75. All are NaN if there are no labels."""

    ap: float
    ap50: float
    ap75: float


UNDEFINED = AveragePrecision(np.nan, np.nan, np.nan)


def compute_average_precision(images: Sequence[Overlaps]) -> AveragePrecision:
    """Compute COCO AP, averaged over the classes that have labels.

    Parameters
    ----------
    images : sequence of Overlaps
        Box or mask overlaps, one for each image.

    Returns
    -------
    AveragePrecision
    """
    labelled = {int(index) for image in images for index in np.unique(image.labelled_classes)}
    return average_over_classes([compute_class_ap(images, index) for index in labelled])


def average_over_classes(classes: Sequence[AveragePrecision]) -> AveragePrecision:
    """Average the APs that are not NaN."""
    defined = [scores for scores in classes if not np.isnan(scores.ap)]
    return AveragePrecision(*np.mean(defined or [UNDEFINED], axis=0).tolist())


def compute_class_ap(images: Sequence[Overlaps], class_index: int) -> AveragePrecision:
    """Compute COCO AP for one class."""
    images = [image.filter_by_class(class_index) for image in images]
    label_count = sum(len(image.labelled_classes) for image in images)
    if not label_count:
        return UNDEFINED
    order = np.argsort(-np.concatenate([image.scores for image in images]), kind="stable")
    ignored_fractions = np.concatenate([image.ignored_fractions for image in images])[order]
    ap_by_threshold = []
    for iou_threshold in IOU_THRESHOLDS:
        matched = np.concatenate([_match_greedily(image, iou_threshold) for image in images])[order]
        is_counted = matched | (ignored_fractions < iou_threshold)
        ap_by_threshold.append(_integrate_precision(matched[is_counted], label_count))
    return AveragePrecision(float(np.mean(ap_by_threshold)), ap_by_threshold[0], ap_by_threshold[5])


def _match_greedily(image: Overlaps, iou_threshold: float) -> np.ndarray:
    """Match predictions, by descending score, to the unmatched label with the highest IoU."""
    eligible = image.ious >= iou_threshold
    predictions, labels = image.pairs[eligible].T
    # pycocotools breaks ties for the earlier prediction and the later label.
    order = np.lexsort((-labels, -image.ious[eligible], predictions, -image.scores[predictions]))
    is_true_positive, matched_labels = np.zeros(len(image.scores), bool), set()
    for prediction, label in zip(predictions[order].tolist(), labels[order].tolist(), strict=True):
        if not is_true_positive[prediction] and label not in matched_labels:
            is_true_positive[prediction] = True
            matched_labels.add(label)
    return is_true_positive


def _integrate_precision(is_true_positive: np.ndarray, label_count: int) -> float:
    counts = np.cumsum(is_true_positive)
    precision = np.append(counts / np.arange(1, len(is_true_positive) + 1), 0)
    envelope = np.maximum.accumulate(precision[::-1])[::-1]
    return float(envelope[np.searchsorted(counts / label_count, RECALL_THRESHOLDS)].mean())
