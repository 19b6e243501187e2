import numpy as np
import pytest

from phytolens.core.objects import Objects
from phytolens.inference.suppression import apply_nms


def suppress(objects, iou):
    return objects[apply_nms(objects.boxes, objects.scores, iou)]


def test_chain_keeps_both_ends_when_the_middle_scores_lowest():
    chain = Objects.from_boxes([[0, 0, 10, 10], [4, 0, 14, 10], [8, 0, 18, 10]], [0.9, 0.5, 0.8])
    assert suppress(chain, 0.25).scores.tolist() == [0.9, 0.8]


@pytest.mark.parametrize("count", [0, 1, 40, 600])
def test_agrees_with_torchvision(count):
    torch, ops = pytest.importorskip("torch"), pytest.importorskip("torchvision.ops")
    random = np.random.default_rng(count)
    corners = random.uniform(0, 200, (count, 2))
    boxes = np.hstack([corners, corners + random.uniform(5, 40, (count, 2))])
    scores = random.random(count)
    expected = ops.nms(torch.tensor(boxes), torch.tensor(scores), 0.25)
    assert apply_nms(boxes, scores, 0.25).tolist() == expected.tolist()


def test_ties_do_not_depend_on_order():
    twins = Objects.from_boxes([[0, 0, 10, 10], [1, 0, 11, 10]])
    assert suppress(twins, 0.25).boxes.tolist() == suppress(twins[::-1], 0.25).boxes.tolist()
