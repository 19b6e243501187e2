"""What every network in the catalogue must do. Registering one enrols it here."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

from phytolens.core.boxes import box_iou
from phytolens.core.class_map import UNKNOWN, ClassMap
from phytolens.core.objects import Objects
from phytolens.core.spec import ModelSpec
from phytolens.inference.model import load_model
from phytolens.networks.catalogue import NETWORKS, build_network
from phytolens.training import validation
from phytolens.training.checkpoint import load_weights, save_weights
from phytolens.training.crops import Batches, build_targets
from phytolens.training.export import export, load_network
from phytolens.training.loop import fit
from phytolens.training.paper_recipes import FLIPS, derive_network_options
from phytolens.training.recipe import Recipe
from phytolens.training.torch_model import as_model, normalise_images
from tests.support.drawn_discs import drawn_discs

SIDE = 64
TINY = Recipe(
    steps=120, batch=4, crop=(SIDE, SIDE), learning_rate=5e-4, warmup=0.1, augmentation=FLIPS
)
SMALL_MASK_RCNN = {"encoder": "resnet50", "side": SIDE, "detections": 10}
EXAMPLES = [drawn_discs(seed) for seed in range(24)]
UNSEEN = [drawn_discs(seed) for seed in range(100, 106)]
BLANK = np.zeros((SIDE, SIDE, 3), np.uint8)


VARIANTS = {name: (name, {}) for name in NETWORKS} | {
    "canopy-detector": ("detector", {"canopy": True})
}


def build(variant):
    name, variant_options = VARIANTS[variant]
    task = NETWORKS[name].task
    classes = ("ground", "disc") if task == "class_map" else ("disc",)
    options = (
        SMALL_MASK_RCNN if name.endswith("mask-rcnn") else derive_network_options(name, EXAMPLES)
    )
    options = options | variant_options
    torch.manual_seed(0)
    network = build_network(name, len(classes), **options)
    if name.endswith("mask-rcnn"):
        network.roi_heads.fg_bg_sampler.batch_size_per_image = 16  # 512 take seconds a step.
    shape = {key: getattr(network, key) for key in ("stride", "fixed_side", "nms_iou")}
    return network, ModelSpec(name, task, classes, options, **shape)


def loss_on(examples, network, spec, batch):
    pixels, fields = Batches(examples, spec, replace(TINY, batch=batch))[0]
    images = normalise_images(pixels.permute(0, 3, 1, 2).float(), spec)
    return network.train().loss(images, build_targets(torch.device("cpu"), fields, None))


def assert_same_outputs(first, second, tolerance):
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_allclose(first[name], second[name], tolerance, tolerance, err_msg=name)


@pytest.fixture(scope="module", params=VARIANTS)
def fresh(request):
    return build(request.param)


@pytest.fixture(scope="module", params=VARIANTS)
def trained(request):
    network, spec = build(request.param)
    return fit(network, spec, EXAMPLES, TINY, device="cpu").network, spec


def test_the_catalogue_gives_the_networks_task(fresh):
    network, spec = fresh
    assert network.task == spec.task


def test_gradients_reach_every_parameter(fresh):
    network, spec = fresh
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            torch.nn.init.ones_(module.weight)  # Residual branches start closed.
    loss_on(EXAMPLES, network, spec, batch=2).backward()
    gradients = {name: parameter.grad for name, parameter in network.named_parameters()}
    network.zero_grad()
    missed = [name for name, grad in gradients.items() if grad is None or not grad.any()]
    assert not missed


def test_single_unlabelled_crop_has_finite_loss(fresh):
    unknown = ClassMap(np.full((SIDE, SIDE), UNKNOWN, np.uint8))
    empty = replace(EXAMPLES[0], pixels=BLANK, objects=Objects.empty(), class_map=unknown)
    with torch.no_grad():
        assert loss_on([empty], *fresh, batch=1).isfinite()


def test_blank_image_of_odd_size_gives_valid_output(fresh):
    network, spec = fresh
    prediction = as_model(network, spec).predict_tile(BLANK[:37, :53], threshold=0.05)
    if spec.task == "class_map":
        assert prediction.class_scores.shape == (37, 53, 2)
        assert np.isfinite(prediction.class_scores).all()
    else:
        boxes = prediction.objects.boxes
        assert ((boxes >= 0) & (boxes <= [53, 37, 53, 37])).all()


@pytest.fixture(scope="module")
def calibrated(fresh):
    """An untrained network with batch norm statistics from data, and scores above the floor."""
    network, spec = copy.deepcopy(fresh)
    with torch.no_grad():
        for module in network.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.reset_running_stats()
                module.momentum = None
                # Random residual branches at full scale would amplify rounding errors.
                module.weight.fill_(1 if module.weight.any() else 0.1)
                # So would a deep, random chain of half-active ReLUs, so most start active.
                module.bias.fill_(1.5 if spec.task == "class_map" else 0)
        for name, parameter in network.named_parameters():
            if name.endswith("bias"):
                parameter.clamp_(min=-1.5)
        loss_on(EXAMPLES, network, spec, batch=4)
        for name, variance in network.named_buffers():
            if name.endswith("running_var") and spec.task == "class_map":
                variance.clamp_(min=0.1)  # A channel that was constant would explode elsewhere.
    return network.eval(), spec


def test_untrained_export_matches_torch(calibrated, tmp_path):
    network, spec = calibrated
    export(network, spec, tmp_path / "model.onnx")
    pixels = drawn_discs(7, spec.fixed_side or 96, spec.fixed_side or 64).pixels
    expected = as_model(network, spec).runtime(pixels)
    assert all(values.size for values in expected.values())
    assert_same_outputs(
        load_model(tmp_path / "model.onnx", workers=1).runtime(pixels), expected, 5e-3
    )


def test_untrained_int8_export_approximates_torch(calibrated, tmp_path):
    network, spec = calibrated
    pixels = EXAMPLES[0].pixels
    export(network, spec, tmp_path / "model.onnx", [pixels])
    expected = as_model(network, spec).runtime(pixels)
    actual = load_model(tmp_path / "model.onnx", workers=1).runtime(pixels)
    if spec.task == "class_map":
        scores = [outputs["class_scores"].ravel() for outputs in (actual, expected)]
        assert np.corrcoef(scores)[0, 1] > 0.8
    else:
        assert actual["scores"].mean() == pytest.approx(expected["scores"].mean(), rel=0.15)
        assert box_iou(expected["boxes"], actual["boxes"]).max(1).mean() > 0.4


@pytest.mark.slow
def test_network_learns_drawn_discs(trained):
    assert validation.validate(as_model(*trained), UNSEEN).score > 0.8


@pytest.mark.slow
def test_saved_weights_load(trained, tmp_path):
    save_weights(tmp_path / "weights.safetensors", *trained)
    loaded = as_model(*load_weights(tmp_path / "weights.safetensors"))
    assert loaded.spec == trained[1]
    before = validation.validate(as_model(*trained), UNSEEN).score
    assert validation.validate(loaded, UNSEEN).score == pytest.approx(before, abs=0.02)


@pytest.mark.slow
def test_export_matches_torch_and_round_trips(trained, tmp_path):
    network, spec = trained
    export(network, spec, tmp_path / "model.onnx")
    exported, original = load_model(tmp_path / "model.onnx", workers=1), as_model(network, spec)
    back = as_model(*load_network(tmp_path / "model.onnx"))
    other_size = drawn_discs(7, spec.fixed_side or 160, spec.fixed_side or 96).pixels
    for pixels in (UNSEEN[0].pixels, other_size, BLANK, BLANK + 125):
        assert_same_outputs(exported.runtime(pixels), original.runtime(pixels), 2e-3)
        assert_same_outputs(back.runtime(pixels), original.runtime(pixels), 2e-3)


@pytest.mark.slow
def test_int8_export_keeps_score_and_round_trips(trained, tmp_path):
    network, spec = trained
    export(network, spec, tmp_path / "model.onnx", [example.pixels for example in EXAMPLES[:8]])
    before = validation.validate(as_model(network, spec), UNSEEN).score
    assert (
        validation.validate(load_model(tmp_path / "model.onnx", workers=1), UNSEEN).score
        > before - 0.1
    )
    back = as_model(*load_network(tmp_path / "model.onnx"))
    assert validation.validate(back, UNSEEN).score > before - 0.1
