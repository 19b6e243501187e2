import numpy as np
import pytest
import torch

from phytolens.core.spec import ModelSpec
from phytolens.networks.catalogue import build_network
from phytolens.training.torch_model import as_model
from phytolens.training.transfer import transfer
from tests.support.disc_sets import TINY_NETWORK, disc_scene


def built(name, task, classes, **options):
    spec = ModelSpec(name, task, classes, TINY_NETWORK | options)
    return build_network(name, len(classes), **spec.options), spec


@pytest.mark.parametrize("classes", [("sky", "Tree", "road"), ("road", "sky", "water", "bush")])
def test_reordered_class_keeps_its_scores(classes):
    old = built("segmenter", "class_map", ("tree", "road", "sky"), detail=True)
    new = built("segmenter", "class_map", classes, detail=True)
    assert transfer(*old, *new) == 1
    pixels, _ = disc_scene(0, 64, 64)
    before, after = (as_model(*model).predict_tile_scores(pixels) for model in (old, new))
    np.testing.assert_allclose(after[..., classes.index("sky")], before[..., 2], atol=1e-5)


def test_new_classes_start_from_the_source_class():
    old, new = built("detector", "boxes", ("Tree",)), built("detector", "boxes", ("oak", "pine"))
    transfer(*old, *new)
    assert torch.equal(new[0].head.heat.weight, old[0].head.heat.weight.expand(2, -1, -1, -1))


def test_another_task_keeps_the_backbone():
    old, (network, spec) = (
        built("detector", "boxes", ("Tree",)),
        built("segmenter", "class_map", ("a",)),
    )
    assert 0.5 < transfer(*old, network, spec) < 1
    for one, other in zip(old[0].backbone.parameters(), network.backbone.parameters(), strict=True):
        assert torch.equal(one, other)
