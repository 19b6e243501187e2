import numpy as np
import pytest
import shapely

from phytolens.core.errors import InputError
from phytolens.core.objects import ellipse_rings
from phytolens.core.spec import ModelSpec
from phytolens.inference.model import Model

SPEC = ModelSpec("any", "boxes", ("Tree",))
PIXELS = np.zeros((50, 70, 3), np.uint8)


def create_fixed_model(boxes, scores, **more):
    boxes = np.array(boxes, np.float32)
    outputs = {"boxes": boxes, "scores": np.array(scores), "classes": np.zeros(len(boxes), int)}
    return Model(SPEC, lambda image: outputs | more)


def test_low_score_duplicate_and_padding_candidates_are_dropped():
    boxes = [[0, 0, 20, 20], [1, 1, 21, 21], [30, 30, 40, 40], [72, 5, 90, 20], [60, 40, 80, 60]]
    actual = create_fixed_model(boxes, [0.9, 0.8, 0.1, 0.9, 0.5]).predict_tile_objects(PIXELS)
    assert actual.boxes.tolist() == [[0, 0, 20, 20], [60, 40, 70, 50]]


def test_ring_is_scaled_into_image_bounds():
    boxes = np.array([[60.0, 10, 80, 30]])
    outline = (
        create_fixed_model(boxes, [1], rings=ellipse_rings(boxes, 16))
        .predict_tile_objects(PIXELS)
        .outlines[0]
    )
    assert outline.is_valid
    assert outline.bounds == pytest.approx((60, 10, 70, 30))


def test_mask_spans_its_box():
    mask = np.zeros((1, 8, 8), np.float32)
    mask[0, :, 4:] = 1
    actual = create_fixed_model([[10, 20, 50, 40]], [1], masks=mask).predict_tile_objects(PIXELS)
    assert actual.outlines[0].equals(shapely.box(30, 20, 50, 40))


def test_coarse_class_scores_align_with_odd_sized_image():
    def predict_halves(image):
        assert image.shape == (64, 96, 3)
        scores = np.zeros((1, 2, 16, 24), np.float32)
        scores[0, 0, :, :10] = scores[0, 1, :, 10:] = 1
        return {"class_scores": scores}

    classes = Model(SPEC, predict_halves).predict_tile_scores(PIXELS).argmax(2)
    assert classes.shape == (50, 70)
    assert (classes == (np.arange(70) >= 40)).all()


def test_wrong_task_error_names_required_output():
    with pytest.raises(InputError, match="needs a class map"):
        create_fixed_model([[0, 0, 9, 9]], [1]).predict_tile_scores(PIXELS)


def test_float64_logits_are_upsampled():
    model = Model(SPEC, lambda _: {"class_scores": np.full((1, 2, 4, 4), 7.0)})
    assert model.predict_tile_scores(PIXELS) == pytest.approx(7)
