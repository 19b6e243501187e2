import numpy as np
import pytest
from sklearn import metrics

from phytolens.core.class_map import UNKNOWN, ClassMap
from phytolens.metrics.confusion import ConfusionMatrix


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
@pytest.mark.parametrize("seed", range(3))
def test_metrics_match_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    # Class 3 is only predicted, and class 4 is nowhere.
    labels = rng.choice([0, 1, 1, 2, UNKNOWN], (2, 30, 40)).astype(np.uint8)
    predictions = np.where(
        rng.random(labels.shape) < 0.6, labels % 4, rng.integers(4, size=labels.shape)
    )
    predictions = predictions.astype(np.uint8)
    total = ConfusionMatrix.empty(5)
    for predicted, labelled in zip(predictions, labels, strict=True):
        total += ConfusionMatrix.from_class_maps(ClassMap(predicted), ClassMap(labelled), 5)
    pixels = labels[labels != UNKNOWN], predictions[labels != UNKNOWN]
    assert total.pixel_accuracy == pytest.approx(metrics.accuracy_score(*pixels))
    assert total.mean_class_accuracy == pytest.approx(metrics.balanced_accuracy_score(*pixels))
    assert total.mean_iou == pytest.approx(metrics.jaccard_score(*pixels, average="macro"))
    assert total.class_iou[:4] == pytest.approx(metrics.jaccard_score(*pixels, average=None))
    assert total.class_precision[:4] == pytest.approx(
        metrics.precision_score(*pixels, average=None)
    )
    assert np.isnan(total.class_iou[4])


def test_unpredicted_pixel_counts_as_error():
    labelled = ClassMap(np.zeros((1, 4), np.uint8))
    predicted = ClassMap(np.array([[0, 0, 0, UNKNOWN]], np.uint8))
    confusion = ConfusionMatrix.from_class_maps(predicted, labelled, 2)
    assert (confusion.pixel_accuracy, confusion.mean_iou) == (0.75, 0.75)
