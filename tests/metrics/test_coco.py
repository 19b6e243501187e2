from dataclasses import replace

import numpy as np
import pytest
import shapely
from pycocotools import mask as run_lengths
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from phytolens.core.masks import rasterize
from phytolens.core.objects import Objects, ellipse_rings
from phytolens.metrics.coco import compute_average_precision
from phytolens.metrics.overlaps import compute_box_overlaps, compute_mask_overlaps
from tests.support.random_objects import make_noisy_predictions, make_random_labels

SIDE, CLASSES = 200, 3
CROWD = Objects.from_boxes([[0, 0, 70, SIDE]] * CLASSES, classes=range(CLASSES))


def convert_to_coco(images, crowd=()):
    annotations = []
    for image_id, objects in enumerate(images):
        for part, is_crowd in [(objects, 0), *((area, 1) for area in crowd)]:
            for index, shape in enumerate(part.shapes()):
                mask = np.asfortranarray(rasterize(shape, SIDE, SIDE))
                annotations.append(
                    {
                        "id": len(annotations) + 1,
                        "image_id": image_id,
                        "category_id": int(part.classes[index]),
                        "bbox": [*part.boxes[index, :2], *part.sizes[index]],
                        "segmentation": run_lengths.encode(mask),
                        "area": shape.area,
                        "score": part.scores[index],
                        "iscrowd": is_crowd,
                    }
                )
    coco = COCO()
    coco.dataset = {
        "images": [{"id": i, "width": SIDE, "height": SIDE} for i in range(len(images))],
        "categories": [{"id": index} for index in range(CLASSES)],
        "annotations": annotations,
    }
    coco.createIndex()
    return coco


def compute_reference_ap(predicted, labelled, kind, crowd):
    scorer = COCOeval(convert_to_coco(labelled, crowd), convert_to_coco(predicted), kind)
    scorer.params.maxDets, scorer.params.areaRng = [10**6], [[0, 1e10]]
    scorer.evaluate()
    scorer.accumulate()
    precision = np.ma.masked_less(scorer.eval["precision"], 0)
    return precision.mean(), precision[0].mean(), precision[5].mean()


def add_outlines(objects):
    outlines = shapely.polygons(ellipse_rings(objects.boxes, 12))
    return replace(objects, outlines=outlines)


def make_random_images(seed, counts, class_count):
    rng = np.random.default_rng(seed)
    labelled = [make_random_labels(rng, count, SIDE, class_count) for count in counts]
    return [make_noisy_predictions(rng, labels, SIDE, CLASSES) for labels in labelled], labelled


@pytest.mark.parametrize("crowd", [[], [CROWD]])
@pytest.mark.parametrize(("seed", "counts", "class_count"), [(0, (130, 0), 1), (1, (9, 30, 4), 3)])
def test_box_ap_matches_pycocotools(seed, counts, class_count, crowd):
    predicted, labelled = make_random_images(seed, counts, class_count)
    ignored = CROWD.shapes()[0] if crowd else None
    images = [
        compute_box_overlaps(*pair, ignored) for pair in zip(predicted, labelled, strict=True)
    ]
    expected = compute_reference_ap(predicted, labelled, "bbox", crowd)
    assert expected[0] > 0.02
    assert compute_average_precision(images) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("crowd", [[], [CROWD]])
@pytest.mark.parametrize("seed", range(2))
def test_mask_ap_matches_pycocotools(seed, crowd):
    images = make_random_images(seed, (25, 0, 12), 2)
    predicted, labelled = ([add_outlines(objects) for objects in side] for side in images)
    ignored = CROWD.shapes()[0] if crowd else None
    overlaps = [
        compute_mask_overlaps(*pair, ignored) for pair in zip(predicted, labelled, strict=True)
    ]
    expected = compute_reference_ap(predicted, labelled, "segm", crowd)
    assert compute_average_precision(overlaps) == pytest.approx(expected, abs=1e-9)


def test_ap_is_zero_without_predictions_and_nan_without_labels():
    some = Objects.from_boxes([[0, 0, 5, 5]])
    assert compute_average_precision([compute_mask_overlaps(Objects.empty(), some)]) == (0, 0, 0)
    assert np.isnan(compute_average_precision([compute_box_overlaps(some, Objects.empty())])).all()
