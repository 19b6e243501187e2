"""The papers' metrics on a test set, and their bootstrap distribution over test images."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from phytolens.core.class_map import ClassMap
from phytolens.core.masks import rasterize
from phytolens.core.objects import Objects
from phytolens.core.sample import Example
from phytolens.core.spec import ModelSpec
from phytolens.metrics.coco import compute_average_precision
from phytolens.metrics.confusion import ConfusionMatrix
from phytolens.metrics.overlaps import Overlaps, compute_box_overlaps, compute_mask_overlaps

RESAMPLE_COUNT = 200
ModelOutput = ClassMap | Objects


class ImageComparison(NamedTuple):
    """One image's prediction against its labels."""

    pixels: ConfusionMatrix | None = None
    objects: Overlaps | None = None


def compare(predicted: ModelOutput, example: Example, spec: ModelSpec) -> ImageComparison:
    if isinstance(predicted, ClassMap):
        return ImageComparison(
            ConfusionMatrix.from_class_maps(predicted, example.class_map, len(spec.classes))
        )
    labelled = example.objects or Objects.empty()
    if spec.task == "boxes":
        return ImageComparison(objects=compute_box_overlaps(predicted, labelled))
    confident = predicted[predicted.scores >= spec.threshold]
    cover = (
        rasterize_objects(objects, *example.pixels.shape[1::-1])
        for objects in (confident, labelled)
    )
    return ImageComparison(
        ConfusionMatrix.from_class_maps(*cover, 2), compute_mask_overlaps(predicted, labelled)
    )


def rasterize_objects(objects: Objects, width: int, height: int) -> ClassMap:
    mask = np.zeros((height, width), np.uint8)
    for shape in objects.shapes():
        mask |= rasterize(shape, width, height)
    return ClassMap(mask)


def compute_metrics(images: Sequence[ImageComparison], threshold: float) -> dict[str, float]:
    """In percent. Recall counts the labels that a box above `threshold` meets at 0.5 IoU."""
    fractions = {}
    if images[0].pixels is not None:
        total = ConfusionMatrix(sum(image.pixels.counts for image in images))
        fractions |= {"mIoU": total.mean_iou, "pixel accuracy": total.pixel_accuracy}
    if images[0].objects is not None:
        overlaps = [image.objects for image in images]
        fractions |= dict(
            zip(("mAP", "AP50", "AP75"), compute_average_precision(overlaps), strict=True)
        )
        confident = [image.filter_by_score(threshold) for image in overlaps]
        matches = sum(len(np.unique(image.pairs[image.ious >= 0.5, 1])) for image in confident)
        fractions["recall"] = matches / max(
            sum(len(image.labelled_classes) for image in confident), 1
        )
    return {name: round(100 * float(fraction), 2) for name, fraction in fractions.items()}


def bootstrap_metric(
    images: Sequence[ImageComparison], threshold: float, metric: str
) -> list[float]:
    """`metric` on bootstrap draws of the images. Every variant gets the same draws."""
    draws = np.random.default_rng(0).integers(len(images), size=(RESAMPLE_COUNT, len(images)))
    return [compute_metrics([images[index] for index in draw], threshold)[metric] for draw in draws]


def score_constant_baseline(
    train: Sequence[Example], test: Sequence[Example], spec: ModelSpec
) -> Any:
    """The scores of the majority class everywhere, or of one training image's objects."""
    if spec.task == "class_map":
        counts = sum(example.class_map.pixel_counts(len(spec.classes)) for example in train)
        predictions = [ClassMap(np.full_like(e.class_map.indices, np.argmax(counts))) for e in test]
    else:
        by_count = sorted((e.objects for e in train if e.objects), key=len)
        predictions = [by_count[len(by_count) // 2]] * len(test)
    compared = [compare(predicted, e, spec) for predicted, e in zip(predictions, test, strict=True)]
    return compute_metrics(compared, spec.threshold)
