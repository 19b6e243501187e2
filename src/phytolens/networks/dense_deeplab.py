"""Lin and Gao's DeepLabV3+, with a densely joined DRN, AIM-ASPP and a three-way decoder."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import torch
from timm.models.resnet import Bottleneck
from torch import Tensor, nn
from torch.nn import functional

from phytolens.networks.blocks import build_encoder, conv_bn_act, upsample
from phytolens.networks.pixel_network import (
    PixelNetwork,
    broadcast_like,
    build_conv_stack,
    pool_globally,
)

ASPP_WIDTH, LOW_WIDTH = 256, 48
RATES = (6, 12, 18)


class Drn(NamedTuple):
    blocks: tuple[int, ...]
    resnet: str
    """The ImageNet network whose bottlenecks have the same shapes."""


DRNS = {
    "drn-54": Drn((3, 4, 6, 3), "resnet50.a1_in1k"),
    "drn-105": Drn((3, 4, 23, 3), "resnet101.a1_in1k"),
}
GROUP_PLANES = (64, 128, 256, 512)
GROUP_STRIDES = (2, 2, 2, 1)
GROUP_DILATIONS = (1, 2, 4, 2)


def build_bottleneck_group(
    inputs: int, planes: int, count: int, stride: int, dilation: int
) -> nn.Sequential:
    outputs = planes * Bottleneck.expansion
    shortcut = conv_bn_act(inputs, outputs, 1, stride)[:2]
    first = Bottleneck(inputs, planes, stride, shortcut, dilation=dilation)
    rest = (Bottleneck(outputs, planes, dilation=dilation) for _ in range(count - 1))
    return nn.Sequential(first, *rest)


class DenseDrn(nn.Module):
    """Gives the low feature, at 1/4, and the middle one, at 1/16."""

    channels = (256, 512)

    def __init__(self, blocks: Sequence[int], dense: bool) -> None:
        super().__init__()
        self.dense = dense
        self.stem = nn.Sequential(
            conv_bn_act(3, 16, 7), conv_bn_act(16, 16), conv_bn_act(16, 32, stride=2)
        )
        self.groups = nn.ModuleList()
        inputs = 32
        for layout in zip(GROUP_PLANES, blocks, GROUP_STRIDES, GROUP_DILATIONS, strict=True):
            self.groups.append(build_bottleneck_group(inputs, *layout))
            outputs = layout[0] * Bottleneck.expansion
            inputs = outputs + inputs * dense
        self.degrid = build_conv_stack(outputs, self.channels[1], 2)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        joined = self.stem(images)
        outputs = [self.groups[0](joined)]
        for group, last_stride in zip(self.groups[1:], GROUP_STRIDES, strict=False):
            if self.dense:
                joined = torch.cat([outputs[-1], functional.avg_pool2d(joined, last_stride)], 1)
            outputs.append(group(joined if self.dense else outputs[-1]))
        return outputs[0], self.degrid(outputs[-1])

    @torch.no_grad()
    def load_pretrained(self, resnet: nn.Module) -> None:
        """Copy a ResNet's bottlenecks. The dense links start at zero, so they disturb nothing."""
        for number, group in enumerate(self.groups, 1):
            reference = resnet.get_submodule(f"layer{number}").state_dict()
            for name, target in group.state_dict().items():
                source = reference[name]
                if target.shape == source.shape:
                    target.copy_(source)
                elif target.shape[1] > source.shape[1]:
                    target.zero_()[:, : source.shape[1]] = source


class Interaction(nn.Module):
    """AIM: each branch takes in its neighbours, as C(i) = CBR(A(i)) + B(i)."""

    def __init__(self, count: int, width: int) -> None:
        super().__init__()
        self.own = nn.ModuleList(conv_bn_act(width, width) for _ in range(count))
        self.mixed = nn.ModuleList(conv_bn_act(width, width) for _ in range(count))

    def forward(self, branches: list[Tensor]) -> list[Tensor]:
        own = [layer(branch) for layer, branch in zip(self.own, branches, strict=True)]
        return [
            own[i] + mix(reduce(torch.add, own[max(i - 1, 0) : i + 2]))
            for i, mix in enumerate(self.mixed)
        ]


class Aspp(nn.Module):
    def __init__(self, inputs: int, aim: bool, width: int = ASPP_WIDTH) -> None:
        super().__init__()
        dilated = (conv_bn_act(inputs, width, dilation=rate) for rate in RATES)
        self.branches = nn.ModuleList([conv_bn_act(inputs, width, 1), *dilated])
        # No batch norm: a batch of one would give it a single value.
        self.pooled = nn.Sequential(nn.Conv2d(inputs, width, 1), nn.ReLU())
        count = len(self.branches) + 1
        self.interaction = Interaction(count, width) if aim else nn.Identity()
        self.fuse = conv_bn_act(count * width, width, 1)

    def forward(self, features: Tensor) -> Tensor:
        branches = [branch(features) for branch in self.branches]
        branches.append(broadcast_like(self.pooled(pool_globally(features)), features))
        return self.fuse(torch.cat(self.interaction(branches), dim=1))


class DenseDeeplab(PixelNetwork):
    """`encoder` is `drn-54`, `drn-105` or a timm name. `middle_width` 0 drops the third way."""

    stride = 16

    def __init__(
        self,
        class_count: int,
        *,
        pretrained: bool = False,
        encoder: str = "drn-54",
        dense: bool = True,
        aim: bool = True,
        middle_width: int = 48,
    ) -> None:
        super().__init__()
        if encoder in DRNS:
            self.encoder = DenseDrn(DRNS[encoder].blocks, dense)
            if pretrained:
                self.encoder.load_pretrained(build_encoder(DRNS[encoder].resnet, pretrained=True))
            low, middle = DenseDrn.channels
        else:
            library = build_encoder(
                encoder, pretrained, features_only=True, output_stride=16, out_indices=(-4, -1)
            )
            self.encoder = library
            low, middle = library.feature_info.channels()
        self.aspp = Aspp(middle, aim)
        self.low = conv_bn_act(low, LOW_WIDTH, 1)
        self.middle = conv_bn_act(middle, middle_width, 1) if middle_width else None
        self.refine = build_conv_stack(ASPP_WIDTH + middle_width + LOW_WIDTH, ASPP_WIDTH, 2)
        self.classifier = nn.Conv2d(ASPP_WIDTH, class_count, 1)

    def compute_class_scores(self, images: Tensor) -> Tensor:
        """At 1/4: the loss and prediction do the last bilinear upsampling."""
        low, middle = self.encoder(images)
        deep = self.aspp(middle)
        if self.middle is not None:
            deep = torch.cat([deep, self.middle(middle)], dim=1)
        return self.classifier(self.refine(torch.cat([upsample(deep, 4), self.low(low)], dim=1)))
