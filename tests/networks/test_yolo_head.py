import math

import pytest
import torch

from phytolens.networks.base import Targets
from phytolens.networks.yolo_head import (
    COCO_ANCHORS,
    STRIDES,
    compute_yolo_loss,
    decode_levels,
    select_detections,
)

ANCHORS = torch.tensor(COCO_ANCHORS).float()
WIDTH, HEIGHT = 192, 128
# The fifth anchor, 62×45, in column 5 and row 2 at stride 16, with the second of two classes.
BOX = [84 - 31 * 1.1, 40 - 22.5, 84 + 31 * 1.1, 40 + 22.5]
ANSWER = [math.log(0.25 / 0.75), 0, math.log(1.1), 0, 20, -20, 20]


def silent_levels():
    return [torch.full((1, 21, HEIGHT // s, WIDTH // s), -20.0) for s in STRIDES]


def answering_levels():
    levels = silent_levels()
    levels[1][0, 7:14, 2, 5] = torch.tensor(ANSWER)
    return levels


def labelled():
    """The box and a row of padding."""
    valid_mask = torch.ones(1, HEIGHT, WIDTH, dtype=torch.bool)
    boxes, classes = torch.tensor([[BOX, [0, 0, 1, 1]]]), torch.tensor([[1, -1]])
    return Targets(boxes, classes, torch.tensor([[1.0, 0]]), torch.empty(0), valid_mask)


def loss_of(levels, targets):
    return compute_yolo_loss(decode_levels(levels, ANCHORS), ANCHORS, targets)


def test_centres_are_sigmoid_offsets_and_sizes_are_exponential():
    actual = select_detections(decode_levels(answering_levels(), ANCHORS))
    torch.testing.assert_close(actual["boxes"], torch.tensor([BOX]))
    assert (actual["scores"].tolist(), actual["classes"].tolist()) == ([1], [1])


def test_the_loss_is_least_where_decoding_gives_the_label():
    levels = [level.requires_grad_() for level in answering_levels()]
    loss_of(levels, labelled()).backward()
    assert max(level.grad.abs().max() for level in levels) < 1e-4
    assert loss_of(silent_levels(), labelled()) > loss_of(levels, labelled()) + 10


def test_false_positive_in_ignore_region_has_no_loss():
    levels, targets = answering_levels(), labelled()
    least = loss_of(levels, targets).item()
    levels[0][0, 4, 14, 20] = 5
    assert loss_of(levels, targets).item() == pytest.approx(least + 5, abs=0.01)
    targets.valid_mask[0, 112:120, 160:168] = False
    assert loss_of(levels, targets).item() == pytest.approx(least)
