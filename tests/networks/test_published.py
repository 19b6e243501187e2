"""The published networks against known counts, and their new blocks against their formulas."""

import numpy as np
import pytest
import timm
import torch
from scipy import ndimage, special
from torch import nn
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode
from torchvision.models.detection import maskrcnn_resnet50_fpn
from torchvision.models.vgg import cfgs, make_layers
from torchvision.ops import FeaturePyramidNetwork

from phytolens.core.errors import InputError
from phytolens.core.spec import ModelSpec
from phytolens.inference.model import load_model
from phytolens.networks import attention_mask_rcnn as rcnn
from phytolens.networks import dense_deeplab, fusion_fcn, multiscale_fcn
from phytolens.networks.catalogue import build_network
from phytolens.training.export import export


@pytest.fixture(autouse=True)
def seeded_and_without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def shapes_of(name, class_count=1, **options):
    """A network without values, which is quick to build and to run."""
    with torch.device("meta"):
        return build_network(name, class_count, **options).eval()


def count(module, kinds=nn.Module):
    parts = (part for part in module.modules() if isinstance(part, kinds))
    return sum(parameter.numel() for part in parts for parameter in part.parameters(recurse=False))


def layers(module, kinds):
    return [layer for layer in module.modules() if isinstance(layer, kinds)]


def image(side):
    return torch.empty(1, 3, side, side, device="meta")


class Times(nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def forward(self, features):
        return self.factor * features


@pytest.mark.parametrize(("encoder", "expected"), [("drn-54", 35_296_176), ("drn-105", 54_288_304)])
def test_drn_without_dense_links_has_the_plain_drns_parameters(encoder, expected):
    assert count(shapes_of("dense-deeplab", encoder=encoder, dense=False).encoder) == expected


def test_dense_drn_has_the_papers_links_dilations_and_strides():
    encoder = shapes_of("dense-deeplab").encoder
    inputs = [group[0].conv1.in_channels for group in encoder.groups]
    assert inputs == np.cumsum([32, 256, 512, 1024]).tolist()
    assert [group[-1].conv2.dilation[0] for group in encoder.groups] == [1, 2, 4, 2]
    assert not layers(encoder, nn.MaxPool2d)
    low, middle = encoder(image(128))
    assert (low.shape[1:], middle.shape[1:]) == ((256, 32, 32), (512, 8, 8))


def test_dense_drn_initialisation_equals_resnet():
    resnet = timm.create_model("resnet26", zero_init_last=False).eval()
    encoder = dense_deeplab.DenseDrn((2, 2, 2, 2), dense=True).eval()
    encoder.load_pretrained(resnet)
    for block in encoder.groups[1]:
        block.conv2.dilation = block.conv2.padding = (1, 1)
    joined = torch.randn(1, 256 + 32, 8, 8)
    torch.testing.assert_close(encoder.groups[1](joined), resnet.layer2(joined[:, :256]))


def test_aim_follows_its_formula():
    interaction = dense_deeplab.Interaction(5, 1)
    interaction.own = nn.ModuleList(Times(factor) for factor in (1, 2, 3, 4, 5))
    interaction.mixed = nn.ModuleList(Times(-1) for _ in range(5))
    branches = [torch.tensor(10.0**power) for power in range(5)]
    # C(i) = own(i) - (own(i-1) + own(i) + own(i+1)) leaves the neighbours alone.
    assert [-c.item() for c in interaction(branches)] == [20, 301, 4020, 50300, 4000]


def test_the_decoder_has_three_ways_and_the_baselines_two():
    assert shapes_of("dense-deeplab").refine[0][0].in_channels == 256 + 48 + 48
    baseline = shapes_of("deeplabv3plus")
    assert baseline.refine[0][0].in_channels == 256 + 48
    assert not layers(baseline, dense_deeplab.Interaction)


def test_fusion_fcn_has_the_papers_layers():
    network = shapes_of("fusion-fcn", 11)
    first_eight = layers(network.encoder.blocks, nn.Conv2d)
    # VGG's count has biases, which the batch norms hold here.
    assert sum(conv.weight.numel() + conv.out_channels for conv in first_eight) == 2_325_568
    dilations = [conv.dilation[0] for conv in layers(network.encoder, nn.Conv2d)]
    assert dilations == [1] * 8 + [2] * 4 + [4] * 4
    decoding = layers(network.decoder, nn.Conv2d | nn.ConvTranspose2d)
    assert len([conv for conv in decoding if conv.kernel_size == (3, 3)]) + 1 == 10
    ratios = [(step.reduce[0].out_channels, step.up[0].out_channels) for step in network.decoder]
    assert ratios == [(64, 256), (32, 128), (16, 64)]
    assert (network.context.out_channels, network.classifier.in_channels) == (8, 64 + 8)


def test_fusion_fcns_encoder_starts_as_vgg():
    vgg = make_layers(cfgs["E"], batch_norm=True).eval()
    encoder = fusion_fcn.Encoder(dilated=True).eval()
    encoder.load_pretrained(vgg)
    images = torch.randn(1, 3, 16, 16)
    torch.testing.assert_close(encoder(images)[0][2], vgg[:26](images))
    assert encoder.dilated[1][3][0].weight.equal(layers(vgg, nn.Conv2d)[15].weight)


def test_response_normalisation_is_torchs():
    images = 50 * torch.randn(2, 3, 4, 4)
    reference = functional.local_response_norm(images, 5, alpha=5 * 1e-4, beta=0.75)
    torch.testing.assert_close(fusion_fcn.normalise_response(images), reference)


def test_global_fusion_moves_every_pixel_by_the_encoders_mean():
    network = build_network("fusion-fcn", 3, dilated=False).eval()
    images = torch.randn(1, 3, 16, 24)
    mean = network.encoder(fusion_fcn.normalise_response(images))[1].mean((0, 2, 3))
    context = network.context.weight[..., 0, 0] @ mean + network.context.bias
    shift = network.classifier.weight[:, 64:, 0, 0] @ context
    with_context = network.compute_class_scores(images)
    network.classifier.weight[:, 64:] = 0
    difference = with_context - network.compute_class_scores(images)
    torch.testing.assert_close(difference, shift[:, None, None].expand(1, 3, 16, 24))


def test_channel_kernels_are_ecas():
    assert [rcnn.get_kernel_size(channels) for channels in (256, 512, 1024, 2048)] == [5, 5, 5, 7]


def test_attention_follows_its_formula():
    attention, features = rcnn.Attention(256), torch.randn(1, 256, 5, 6)
    x, kernel = features[0].numpy(), attention.channel.weight[0, 0].numpy()
    pooled = (x.mean((1, 2)), x.max((1, 2)))
    x = x * special.expit(sum(np.correlate(v, kernel, "same") for v in pooled))[:, None, None]
    planes = zip((x.mean(0), x.max(0)), attention.spatial.weight[0].numpy(), strict=True)
    x = x * special.expit(sum(ndimage.correlate(*pair, mode="constant") for pair in planes))
    np.testing.assert_allclose(attention(features)[0], x, atol=1e-5)


def test_attention_ends_each_stage_of_resnet_101():
    encoder = shapes_of("attention-mask-rcnn").encoder
    places = [name for name, layer in encoder.named_modules() if isinstance(layer, rcnn.Attention)]
    assert places == ["layer1.2.se", "layer2.3.se", "layer3.22.se", "layer4.2.se"]


def test_fusion_gives_every_level_all_four():
    fusion = rcnn.Fusion([1] * 4, width=4)
    fusion.convs = nn.ModuleList(Times(factor) for factor in (1, 2, 3, 4))
    sides = (16, 8, 4, 2)
    levels = [torch.randn(1, 1, side, side) for side in sides]
    fused = fusion(levels)
    assert [level.shape for level in fused] == [(1, 4, side, side) for side in sides]
    means = torch.stack([(index + 1) * level.mean() for index, level in enumerate(levels)])
    for level in fused:
        torch.testing.assert_close(level.mean((0, 2, 3)), means)
    torch.testing.assert_close(fused[3][0, 3], 4 * levels[3][0, 0])
    torch.testing.assert_close(fused[1][0, 1], 2 * levels[1][0, 0])


def test_the_pyramid_without_fusion_is_torchvisions():
    channels = [2, 3, 4, 5]
    ours, theirs = rcnn.Pyramid(channels, fusion=False), FeaturePyramidNetwork(channels, 256)
    own_convs = [*ours.laterals, ours.top, *ours.smooth]
    for own, other in zip(own_convs, layers(theirs, nn.Conv2d), strict=True):
        own.load_state_dict(other.state_dict())
    levels = [torch.randn(1, n, 16 >> index, 16 >> index) for index, n in enumerate(channels)]
    torch.testing.assert_close(ours(levels)[:4], list(theirs(dict(enumerate(levels))).values()))


def test_mask_rcnn_has_torchvisions_parameters():
    with torch.device("meta"):
        reference = maskrcnn_resnet50_fpn(weights_backbone=None, num_classes=2)
    assert count(shapes_of("mask-rcnn", encoder="resnet50")) == count(reference)


@pytest.mark.slow
def test_exported_mask_rcnn_returns_empty_outputs_without_detections(tmp_path):
    options = {"encoder": "resnet50", "side": 64}
    network = build_network("mask-rcnn", 1, **options)
    network.roi_heads.box_predictor.cls_score.bias[0] = 100
    export(network, ModelSpec("mask-rcnn", "instances", ("tree",), options), tmp_path / "m.onnx")
    outputs = load_model(tmp_path / "m.onnx", workers=1).runtime(np.zeros((64, 64, 3), np.uint8))
    assert [len(values) for values in outputs.values()] == [0] * 4


@pytest.mark.parametrize("pooling", [False, True])
@pytest.mark.parametrize("levels", [1, 4])
def test_multiscale_fcn_fuses_its_levels_at_full_size(pooling, levels):
    network = shapes_of("multiscale-fcn", 3, pooling=pooling, levels=levels)
    assert network.compute_class_scores(image(64)).shape == (1, 3, 64, 64)
    assert network.classifier.in_channels == 3 * levels
    assert len(layers(network.encoder, nn.Conv2d)) == (18 if pooling else 23)
    assert multiscale_fcn.PatchClassifier(network).compute_class_scores(image(16)).shape == (
        1,
        3,
        1,
        1,
    )


def test_multiscale_upsampling_starts_bilinear():
    features = torch.randn(1, 2, 5, 5)
    bilinear = functional.interpolate(features, scale_factor=2, mode="bilinear")
    doubled = multiscale_fcn.build_upsampling(2)(features)
    torch.testing.assert_close(doubled[..., 1:-1, 1:-1], bilinear[..., 1:-1, 1:-1])


def test_yolov3_has_the_known_parameters_and_flops(monkeypatch):
    monkeypatch.setattr("phytolens.networks.resnext_yolo.decode_levels", lambda *_: None)
    network = shapes_of("yolov3")
    with FlopCounterMode(display=False) as counter:
        network.candidates(image(512))
    assert count(network) == 61_523_734
    assert round(counter.get_total_flops() / 1e9, 1) == 98.9
    assert {layer.negative_slope for layer in layers(network, nn.LeakyReLU)} == {0.1}


def test_resnext_yolos_encoder_takes_most_of_its_flops():
    with FlopCounterMode(display=False) as counter:
        shapes_of("resnext-yolo").encoder(image(512))
    assert round(counter.get_total_flops() / 1e9, 1) == 44.2


def test_resnext_yolo_has_the_papers_layers():
    network = shapes_of("resnext-yolo")
    assert count(network.encoder) == 22_979_904
    neck = layers(nn.ModuleList([network.scales, network.routes]), nn.Conv2d)
    assert [conv.groups for conv in neck].count(32) == 3
    assert len(neck) == 11 + 3 * 3
    # Two in each of 16 + 3 blocks, the stem, and the neck's 11 but for the 3 that predict.
    assert len(layers(network, nn.Mish)) == 2 * 19 + 1 + 8
    assert not layers(shapes_of("resnext-yolo", mish=False), nn.Mish)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("multiscale-fcn", {"levels": 5}),
        ("mask-rcnn", {"encoder": "vgg16"}),
        ("mask-rcnn", {"side": 500}),
        ("yolov3", {"anchors": [[10, 10]]}),
    ],
)
def test_invalid_options_are_rejected(name, options):
    with pytest.raises(InputError):
        build_network(name, 1, **options)


@pytest.mark.parametrize(
    "name", ["dense-deeplab", "deeplabv3plus", "fusion-fcn", "fcn", "mask-rcnn", "yolov3"]
)
def test_failed_weight_download_raises_input_error(name, monkeypatch):
    def offline(*_, **__):
        raise OSError("no connection")

    monkeypatch.setattr(timm, "create_model", offline)
    with pytest.raises(InputError, match="could not be downloaded"):
        shapes_of(name, pretrained=True)
