import numpy as np
import pytest
import torch
from torchvision.ops import roi_align

from phytolens.core.spec import ModelSpec
from phytolens.inference.model import load_model
from phytolens.networks.catalogue import build_network
from phytolens.networks.instances import sample_boxes
from phytolens.training.export import export, load_network
from phytolens.training.torch_model import as_model


def test_sampling_boxes_agrees_with_roi_align():
    torch.manual_seed(0)
    maps = torch.randn(2, 3, 10, 14)
    corners = torch.rand(2, 5, 2) * 20
    boxes = torch.cat([corners, corners + 2 + torch.rand(2, 5, 2) * 15], 2)
    expected = roi_align(maps, list(boxes), 8, 1 / 4, sampling_ratio=1, aligned=True)
    torch.testing.assert_close(sample_boxes(maps, boxes, 8, 4), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("bias", "count"), [(0.0, 3), (-20.0, 0)])
def test_only_the_best_candidates_get_masks(bias, count):
    torch.manual_seed(0)
    network = build_network("instances", 2, max_objects=3).eval()
    torch.nn.init.constant_(network.head.heat.bias, bias)
    images = torch.randn(1, 3, 64, 96)
    with torch.no_grad():
        actual = network(images)
        network.max_objects = 1000
        best = network(images)["scores"].sort(descending=True).values[:3]
    assert actual["masks"].shape == (count, 28, 28)
    assert torch.equal(actual["scores"], best)


@pytest.mark.slow
def test_transformer_with_parts_exports_at_any_size_and_round_trips(tmp_path):
    torch.manual_seed(0)
    options = {"encoder": "vit_small_patch14_reg4_dinov2", "part_count": 3}
    spec = ModelSpec("instances", "instances", ("tree",), options, part_classes=("a", "b", "c"))
    network = build_network("instances", 1, **options)
    export(network, spec, tmp_path / "model.onnx")
    pixels = np.random.default_rng(0).integers(256, size=(70, 150, 3), dtype=np.uint8)
    expected = as_model(network, spec).predict_tile_scores(pixels)
    for model in (
        load_model(tmp_path / "model.onnx"),
        as_model(*load_network(tmp_path / "model.onnx")),
    ):
        np.testing.assert_allclose(model.predict_tile_scores(pixels), expected, atol=1e-3)
