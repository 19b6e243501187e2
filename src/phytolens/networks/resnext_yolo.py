"""Wang, Zhu and Yun's YOLOv3, with a ResNeXt encoder, ResNeXt blocks in its neck, and Mish."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from timm.models.resnet import Bottleneck
from torch import Tensor, nn
from torch.nn import functional

from phytolens.core.errors import InputError
from phytolens.networks.base import Network, Targets
from phytolens.networks.blocks import build_encoder, conv_bn_act
from phytolens.networks.yolo_head import (
    ANCHORS_PER_CELL,
    COCO_ANCHORS,
    Candidates,
    compute_yolo_loss,
    decode_levels,
    select_detections,
)

Activation = Callable[[], nn.Module]
NECK_WIDTHS = (512, 256, 128)
"""At strides 32, 16 and 8."""
CARDINALITY = 32
OBJECTNESS_BIAS = -5.0  # Nearly every candidate is background.


class ResNeXtBlock(nn.Module):
    """1×1 to half the channels, a 3×3 in 32 groups, and 1×1 back, beside a shortcut."""

    def __init__(self, channels: int, activation: Activation) -> None:
        super().__init__()
        width = channels // 2
        self.branch = nn.Sequential(
            conv_bn_act(channels, width, 1, activation=activation),
            conv_bn_act(width, width, groups=CARDINALITY, activation=activation),
            conv_bn_act(width, channels, 1, activation=nn.Identity),
        )

    def forward(self, features: Tensor) -> Tensor:
        return functional.relu(features + self.branch(features))


class Scale(nn.Module):
    """One level of the neck, with its predictions."""

    def __init__(
        self, inputs: int, width: int, outputs: int, resnext: bool, activation: Activation
    ) -> None:
        super().__init__()
        conv = partial(conv_bn_act, activation=activation)
        if resnext:
            self.trunk = nn.Sequential(ResNeXtBlock(inputs, activation), conv(inputs, width, 1))
        else:
            self.trunk = nn.Sequential(
                *(conv(inputs, width, 1), conv(width, 2 * width)),
                *(conv(2 * width, width, 1), conv(width, 2 * width)),
                conv(2 * width, width, 1),
            )
        self.widen = conv(width, 2 * width)
        self.predict = nn.Conv2d(2 * width, ANCHORS_PER_CELL * outputs, 1)
        assert self.predict.bias is not None
        nn.init.constant_(self.predict.bias[4::outputs], OBJECTNESS_BIAS)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        features = self.trunk(features)
        return features, self.predict(self.widen(features))


def replace_activations(encoder: nn.Module, activation: Activation) -> None:
    """All but the one that follows a bottleneck's shortcut."""
    for parent in list(encoder.modules()):
        for name, child in parent.named_children():
            after_shortcut = isinstance(parent, Bottleneck) and name == "act3"
            if isinstance(child, nn.ReLU | nn.LeakyReLU) and not after_shortcut:
                setattr(parent, name, activation())


class ResNeXtYolo(Network):
    """`anchors` are nine widths and heights in pixels, smallest first."""

    task = "boxes"
    nms_iou = 0.45
    anchors: Tensor

    def __init__(
        self,
        class_count: int,
        *,
        pretrained: bool = False,
        encoder: str = "resnext50_32x4d.a1h_in1k",
        resnext_neck: bool = True,
        mish: bool = True,
        anchors: Sequence[Sequence[float]] = COCO_ANCHORS,
    ) -> None:
        super().__init__()
        if [len(pair) for pair in anchors] != [2] * len(COCO_ANCHORS) or np.min(anchors) <= 0:
            raise InputError("YOLO's anchors are nine pairs of a positive width and height.")
        self.register_buffer("anchors", torch.tensor(anchors).float(), persistent=False)
        activation: Activation = nn.Mish if mish else partial(nn.LeakyReLU, 0.1)
        self.encoder = build_encoder(
            encoder, pretrained, features_only=True, out_indices=(-3, -2, -1)
        )
        replace_activations(self.encoder, activation)
        channels = self.encoder.feature_info.channels()[::-1]
        routed = (0, *NECK_WIDTHS[1:])
        self.scales = nn.ModuleList(
            Scale(count + extra, width, 5 + class_count, resnext_neck, activation)
            for count, extra, width in zip(channels, routed, NECK_WIDTHS, strict=True)
        )
        self.routes = nn.ModuleList(
            conv_bn_act(2 * width, width, 1, activation=activation) for width in NECK_WIDTHS[1:]
        )

    def candidates(self, images: Tensor) -> Candidates:
        *finer, coarsest = self.encoder(images)
        features, prediction = self.scales[0](coarsest)
        levels = [prediction]
        for route, scale in zip(self.routes, self.scales[1:], strict=True):
            above = functional.interpolate(route(features), scale_factor=2.0)
            features, prediction = scale(torch.cat([above, finer.pop()], dim=1))
            levels.insert(0, prediction)
        return decode_levels(levels, self.anchors)

    def loss(self, images: Tensor, targets: Targets) -> Tensor:
        return compute_yolo_loss(self.candidates(images), self.anchors, targets)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        return select_detections(self.candidates(images))
