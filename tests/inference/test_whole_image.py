from dataclasses import replace

import numpy as np
import pytest

from phytolens.core.class_map import UNKNOWN
from phytolens.core.grid import Window
from phytolens.inference.whole_image import (
    compute_class_map,
    iter_score_strips,
    predict_scaled_image,
)
from phytolens.metrics.neon import count_matches
from phytolens.metrics.overlaps import compute_box_overlaps
from tests.support.disc_sets import colour_model, disc_scene, greenness


@pytest.mark.parametrize(
    ("size", "side"), [((100, 70), None), ((1500, 90), None), ((700, 500), 256)]
)
def test_objects_are_detected_once_across_seams(size, side):
    pixels, discs = disc_scene(0, *size)
    actual = predict_scaled_image(colour_model(fixed_side=side), pixels).objects
    overlaps = compute_box_overlaps(actual, discs)
    assert count_matches(overlaps) == (len(discs),) * 3
    assert (overlaps.ious > 0.99).sum() == len(discs)


def test_blending_preserves_pixelwise_scores():
    pixels, _ = disc_scene(1, 700, 500)
    scores = predict_scaled_image(colour_model("class_map", fixed_side=256), pixels).class_scores
    np.testing.assert_allclose(scores[..., 1], greenness(pixels), atol=1e-3)


def test_overlapping_tile_scores_are_blended():
    tiles = iter(range(100))
    model = replace(
        colour_model("class_map", fixed_side=256),
        runtime=lambda _: {"class_scores": np.full((1, 2, 256, 256), next(tiles), np.float32)},
    )
    row = predict_scaled_image(model, np.zeros((10, 400, 3), np.uint8)).class_scores[0, :, 0]
    assert (row[0], row[-1]) == (0, 1)
    assert np.abs(np.diff(row)).max() < 0.05


def test_skipped_windows_are_unknown():
    pixels, _ = disc_scene(2, 900, 300)
    frame = Window(0, 0, 900, 300)

    def read(window):
        return None if window.left > 0 else pixels[window.slices_in(frame)]

    strips = iter_score_strips(colour_model("class_map", fixed_side=256), read, frame, 2)
    indices = compute_class_map(np.concatenate(list(strips))).indices
    assert (indices[:, :200] == (greenness(pixels) > 0)[:, :200]).all()
    assert (indices[:, 256:] == UNKNOWN).all()
