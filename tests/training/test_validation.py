import numpy as np
import pytest

from phytolens.core.class_map import ClassMap
from phytolens.core.objects import Objects
from phytolens.core.sample import Example
from phytolens.metrics.overlaps import compute_box_overlaps
from phytolens.training.validation import find_best_threshold, validate
from tests.support.disc_sets import colour_model, disc_scene, greenness


def candidates(true_scores, false_scores):
    scores = [*true_scores, *false_scores]
    boxes = [[20 * index, 0, 20 * index + 10, 10] for index in range(len(scores))]
    labels = Objects.from_boxes(boxes[: len(true_scores)])
    return compute_box_overlaps(Objects.from_boxes(boxes, scores), labels)


def test_the_threshold_falls_between_false_and_true_objects():
    best = find_best_threshold([candidates([0.8, 0.85, 0.9], [0.4, 0.5])] * 20, default=0.3)
    assert 0.55 < best.threshold < 0.75
    assert best.score == pytest.approx(1, abs=1e-3)


def test_one_false_object_among_few_labels_does_not_move_the_threshold_far():
    image = candidates([0.9] * 8, [0.7])
    assert find_best_threshold([image], default=0.3).threshold == 0.3
    assert find_best_threshold([image] * 30, default=0.3).threshold > 0.7


def test_smoothing_prefers_broad_peak():
    image = candidates([0.51] * 4, [0.495] + [0.2] * 9)
    assert 0.25 < find_best_threshold([image] * 100, default=0.9).threshold < 0.45


def test_threshold_is_unchanged_without_detections():
    assert find_best_threshold([candidates([0.01], [0.5])], default=0.3)[:2] == (0, 0.3)


def test_validation_predicts_once_per_image_and_skips_ignore_regions():
    pixels, discs = disc_scene(0)
    left = discs[discs.centres[:, 0] < 64]
    valid_mask = np.tile(np.arange(128) < 64, (128, 1))
    model = colour_model()
    assert validate(model, [Example(pixels, left)]).score < 0.9
    assert validate(model, [Example(pixels, left, valid_mask=valid_mask)]).score == pytest.approx(1)
    calls = []
    counted = type(model)(model.spec, lambda image: calls.append(1) or model.runtime(image))
    assert 0.1 < validate(counted, [Example(pixels, discs)] * 3).threshold < 0.8
    assert len(calls) == 3


def test_class_maps_score_their_mean_iou():
    pixels, _ = disc_scene(0)
    truth = (greenness(pixels) > 0).astype(np.uint8)
    model = colour_model("class_map")
    assert validate(model, [Example(pixels, class_map=ClassMap(truth))]).score == 1
    all_bare = validate(model, [Example(pixels, class_map=ClassMap(0 * truth))]).score
    assert all_bare == pytest.approx((1 - truth.mean()) / 2)
