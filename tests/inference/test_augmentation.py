import numpy as np
import pytest
import shapely

from phytolens.core.objects import unit_circle
from tests.support.orchards import (
    create_disc_model,
    draw_orchard,
    find_discs,
    find_discs_and_canopy,
)

DISCS = [(40, 30, 12), (130, 70, 20)]
SCENE = draw_orchard(190, 110, DISCS)
BOXES = np.array([[x - r, y - r, x + r, y + r] for x, y, r in DISCS])


def predict(runtime, **options):
    return create_disc_model(runtime, fixed_side=None).predict(SCENE, gsd=0.1, **options)


def test_flips_leave_an_equivariant_model_unchanged():
    plain, averaged = predict(find_discs_and_canopy), predict(find_discs_and_canopy, tta=True)
    np.testing.assert_allclose(averaged.objects.boxes, BOXES, atol=1e-4)
    np.testing.assert_allclose(averaged.objects.scores, 0.8)
    assert np.array_equal(averaged.canopy, plain.canopy)
    assert plain.canopy.shape == (110, 190)
    assert plain.canopy.sum() == pytest.approx(np.pi * (12**2 + 20**2), rel=0.03)


def test_directional_bias_cancels():
    def shifted(pixels):
        outputs = find_discs_and_canopy(pixels)
        canopy = np.roll(outputs["canopy"], 1, axis=3)
        return outputs | {"boxes": outputs["boxes"] + (2, 1, 2, 1), "canopy": canopy}

    prediction = predict(shifted, tta=True)
    np.testing.assert_allclose(prediction.objects.boxes, BOXES, atol=1e-4)
    assert np.nonzero(prediction.canopy[:, 90:])[1].mean() == pytest.approx(39.5, abs=0.5)


def test_detection_of_one_pass_scores_a_quarter():
    def with_false_positive(pixels):
        outputs = find_discs(pixels)
        boxes = np.vstack([outputs["boxes"], [70, 20, 85, 35]])
        return {"boxes": boxes, "scores": np.full(3, 0.8), "classes": np.zeros(3, int)}

    assert len(predict(with_false_positive).objects) == 3
    assert len(predict(with_false_positive, tta=True).objects) == 2
    scores = predict(with_false_positive, tta=True, threshold=0).objects.scores
    assert sorted(scores) == pytest.approx([0.2] * 4 + [0.8] * 2)


@pytest.mark.parametrize(("count", "phase"), [(16, 0), (32, 0), (12, 0.5)])
def test_asymmetric_rings_keep_their_shape(count, phase):
    angle = phase * 2 * np.pi / count
    rays = unit_circle(count) @ [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
    pixels = draw_orchard(128, 96, [(60, 50, 30)])
    pixels[20:50, 60:90, 0] = 70  # Marks the quadrant in which the outline is shorter.

    def with_rings(image):
        outputs = find_discs(image)
        centre = outputs["boxes"].reshape(2, 2).mean(axis=0)
        columns, rows = (centre + rays * 15 * 1.01).astype(int).T
        is_short = (image[rows, columns, 0] == 70) & (np.abs(rays) > 0.1).all(axis=1)
        return outputs | {"rings": (centre + rays * np.where(is_short, 15, 30)[:, None])[None]}

    model = create_disc_model(with_rings, fixed_side=None)
    plain, averaged = (model.predict(pixels, gsd=0.1, tta=tta).objects for tta in (False, True))
    assert plain.outlines[0].area < 0.9 * np.pi * 30**2
    assert shapely.hausdorff_distance(plain.outlines[0], averaged.outlines[0]) < 1e-3


def test_no_detections():
    model = create_disc_model(fixed_side=None)
    assert len(model.predict(draw_orchard(64, 64, []), gsd=0.1, tta=True).objects) == 0
