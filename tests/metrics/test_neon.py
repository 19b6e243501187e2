import csv
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
import shapely

from phytolens.core.objects import Objects
from phytolens.metrics import neon
from phytolens.metrics.neon import (
    MatchCounts,
    average_over_images,
    compute_neon_score,
    count_matches,
    pool_counts,
)
from phytolens.metrics.overlaps import compute_box_overlaps
from tests.support.random_objects import make_noisy_predictions, make_random_labels


def read_plots(path):
    rows = defaultdict(list)
    with path.open() as file:
        for row in csv.DictReader(file):
            numbers = [row[key] for key in ("xmin", "ymin", "xmax", "ymax")]
            rows[row["image_path"]].append([*map(float, numbers), float(row.get("score", 1))])
    arrays = {name: np.array(values) for name, values in rows.items()}
    return {name: Objects.from_boxes(a[:, :4], a[:, 4]) for name, a in arrays.items()}


def test_score_of_published_deepforest_predictions(public_data):
    directory = public_data / "crowns" / "neon-benchmark"
    predicted = read_plots(directory / "deepforest-on-test.csv")
    plots = [
        compute_box_overlaps(predicted.get(name, Objects.empty()), labels)
        for name, labels in read_plots(directory / "test" / "annotations.csv").items()
    ]
    score = compute_neon_score(plots)
    assert (*score, score.f1) == pytest.approx((0.6378, 0.7745, 0.6995), abs=5e-5)
    assert compute_neon_score(plot.filter_by_score(0.2) for plot in plots).f1 == pytest.approx(
        0.7291, abs=5e-5
    )


@pytest.mark.parametrize("seed", range(10))
def test_sparse_solver_matches_dense_solver(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    labels = make_random_labels(rng, 60)
    overlaps = compute_box_overlaps(make_noisy_predictions(rng, labels), labels)
    untied = replace(
        overlaps, intersection_areas=overlaps.intersection_areas * (1 + overlaps.ious / 100)
    )
    expected = count_matches(untied)
    monkeypatch.setattr(neon, "_MAX_DENSE_CELLS", 0)
    assert count_matches(untied) == expected


def test_matching_maximises_area_not_iou():
    labels = Objects.from_boxes([[0, 0, 10, 10]])
    predicted = Objects.from_boxes([[0, 0, 9, 9], [0, 0, 30, 30]])
    assert count_matches(compute_box_overlaps(predicted, labels)).true_positives == 0


def test_false_positive_in_ignore_region_is_not_counted():
    labels = Objects.from_boxes([[44, 0, 64, 20]])
    predicted = Objects.from_boxes([[44, 0, 64, 20], [70, 0, 90, 20], [35, 50, 55, 70]])
    overlaps = compute_box_overlaps(predicted, labels, shapely.box(50, 0, 100, 100))
    assert count_matches(overlaps) == MatchCounts(true_positives=1, predicted=2, labelled=1)


def test_classes_are_disregarded_by_default():
    boxes = [[0, 0, 10, 10]]
    overlaps = compute_box_overlaps(
        Objects.from_boxes(boxes, classes=[1]), Objects.from_boxes(boxes)
    )
    assert compute_neon_score([overlaps]).f1 == 1
    assert compute_neon_score([overlaps.filter_same_class()]).f1 == 0


def test_images_without_labels_or_predictions():
    perfect, missed, empty, false = (
        MatchCounts(4, 4, 4),
        MatchCounts(0, 0, 1),
        MatchCounts(0, 0, 0),
        MatchCounts(0, 2, 0),
    )
    assert average_over_images([perfect, missed]) == (0.5, 0.5)
    assert average_over_images([perfect, empty]) == (1, 1)
    assert average_over_images([perfect, false]) == (0.5, 1)
    assert pool_counts([perfect, missed, false]) == (4 / 6, 4 / 5)
    assert compute_neon_score([compute_box_overlaps(Objects.empty(), Objects.empty())]).f1 == 0


def test_twenty_thousand_overlapping_crowns():
    corners = np.mgrid[0:200, 0:100].reshape(2, -1).T * 20.0
    labels = Objects.from_boxes(np.hstack([corners, corners + 26]))
    overlaps = compute_box_overlaps(labels[100:].transformed(offset=3), labels)
    assert count_matches(overlaps) == (19_900, 19_900, 20_000)
