import math

import pytest
import torch

from phytolens.networks.base import Targets
from phytolens.networks.centre_loss import compute_centre_loss, measure_ray_lengths
from phytolens.networks.centres import (
    SIDE_UNIT,
    Maps,
    decode_centres,
)


def one_peak():
    heat = torch.full((1, 2, 8, 10), -9.0)
    heat[0, 1, 3, 6] = 9
    sides = torch.full((1, 4, 8, 10), math.log(5 / SIDE_UNIT))
    return Maps(heat, sides, torch.full((1, 16, 8, 10), 5.0))


def targets(box, valid_mask=True):
    return Targets(
        torch.tensor([[box]]).float(),
        torch.tensor([[1]]),
        torch.ones(1, 1),
        torch.full((1, 1, 32, 2), math.nan),
        torch.full((1, 32, 40), valid_mask),
    )


def test_a_peak_decodes_to_its_box_and_rays_stay_inside_it():
    actual = decode_centres(one_peak())
    assert actual["classes"].tolist() == [1]
    assert actual["boxes"][0].tolist() == pytest.approx([21, 9, 31, 19])
    assert actual["rings"][0, 2].tolist() == pytest.approx([31, 19])


def test_the_loss_is_small_only_for_the_right_box():
    assert compute_centre_loss(one_peak(), targets([21, 9, 31, 19])) < 1
    assert compute_centre_loss(one_peak(), targets([1, 19, 11, 29])) > 15


def test_peak_in_ignore_region_has_no_loss():
    valid_mask, unknown = (
        compute_centre_loss(one_peak(), targets([1, 19, 11, 29], k)) for k in (True, False)
    )
    assert valid_mask - unknown == pytest.approx(9, abs=0.05)


def test_rays_of_a_rectangle_reach_its_sides_and_corners():
    ring = torch.tensor([[[0.0, 0], [8, 0], [8, 2], [0, 2]]])
    lengths = measure_ray_lengths(ring, torch.tensor([[0.0, 0, 8, 2]]))[0]
    assert lengths[::2].tolist() == pytest.approx([1, math.sqrt(2)] * 4)


def test_size_gain_lowers_the_score_of_a_small_object():
    score = decode_centres(one_peak(), size_gain=10)["scores"].item()
    assert score == pytest.approx(1 / (1 + math.exp(-9 - 10 * math.log(5 / SIDE_UNIT))))
