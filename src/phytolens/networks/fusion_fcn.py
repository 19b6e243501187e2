"""Dong, Li and Fu's 26-layer network, which fuses low-level and global features."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from phytolens.networks.blocks import build_encoder, conv_bn_act
from phytolens.networks.pixel_network import (
    PixelNetwork,
    broadcast_like,
    build_conv_stack,
    pool_globally,
)

VGG_BLOCKS = ((64, 2), (128, 2), (256, 4))
"""The width and the number of convolutions before each pooling."""
DILATED_WIDTH = 512
LOW_TO_HIGH, GLOBAL_TO_HIGH = 4, 8


def normalise_response(images: Tensor, alpha: float = 1e-4, beta: float = 0.75) -> Tensor:
    """Local response normalisation with a window that spans all three colours."""
    return images * (1 + alpha * (images * images).sum(dim=1, keepdim=True)) ** -beta


class Encoder(nn.Module):
    """VGG-19's sixteen convolutions, with dilation in place of its later poolings."""

    def __init__(self, dilated: bool) -> None:
        super().__init__()
        self.blocks, self.dilated = nn.ModuleList(), nn.ModuleList()
        inputs = 3
        for width, count in VGG_BLOCKS:
            self.blocks.append(build_conv_stack(inputs, width, count))
            inputs = width
        if dilated:
            self.dilated.append(build_conv_stack(inputs, DILATED_WIDTH, 4, dilation=2))
            self.dilated.append(build_conv_stack(DILATED_WIDTH, DILATED_WIDTH, 4, dilation=4))
        self.channels = 2 * DILATED_WIDTH if dilated else inputs

    def forward(self, features: Tensor) -> tuple[list[Tensor], Tensor]:
        """The feature before each pooling, and the output at 1/8."""
        low, groups = [], []
        for block in self.blocks:
            low.append(block(features))
            features = functional.max_pool2d(low[-1], 2)
        for group in self.dilated:
            features = group(features)
            groups.append(features)
        return low, torch.cat(groups, dim=1) if groups else features

    def load_pretrained(self, vgg: nn.Module) -> None:
        target, reference = (
            [layer for layer in network.modules() if isinstance(layer, nn.Conv2d | nn.BatchNorm2d)]
            for network in (self, vgg)
        )
        for index in range(0, len(target), 2):
            conv, norm = reference[index : index + 2]
            target[index].load_state_dict({"weight": conv.weight})
            # Our convolutions have no bias, so the batch norm after each takes it over.
            mean = norm.running_mean - conv.bias  # type: ignore[operator]
            target[index + 1].load_state_dict(norm.state_dict() | {"running_mean": mean})


class DecoderStep(nn.Module):
    def __init__(self, inputs: int, width: int, low_level: bool) -> None:
        super().__init__()
        self.up = nn.Sequential(
            nn.ConvTranspose2d(inputs, width, 3, stride=2, padding=1, output_padding=1, bias=False),
            nn.BatchNorm2d(width),
            nn.ReLU(inplace=True),
        )
        low_width = width // LOW_TO_HIGH if low_level else 0
        self.reduce = conv_bn_act(width, low_width, 1) if low_level else None
        self.refine = build_conv_stack(width + low_width, width, 2)

    def forward(self, high: Tensor, low: Tensor) -> Tensor:
        features = self.up(high)
        if self.reduce is not None:
            features = torch.cat([features, self.reduce(low)], dim=1)
        return self.refine(features)


class FusionFcn(PixelNetwork):
    """`dilated`, `low_level` and `global_context` are the paper's D, L and G."""

    stride = 8

    def __init__(
        self,
        class_count: int,
        *,
        pretrained: bool = False,
        dilated: bool = True,
        low_level: bool = True,
        global_context: bool = True,
    ) -> None:
        super().__init__()
        self.encoder = Encoder(dilated)
        if pretrained:
            self.encoder.load_pretrained(build_encoder("vgg19_bn.tv_in1k", pretrained=True))
        self.decoder = nn.ModuleList()
        inputs = self.encoder.channels
        for width, _ in reversed(VGG_BLOCKS):
            self.decoder.append(DecoderStep(inputs, width, low_level))
            inputs = width
        global_width = inputs // GLOBAL_TO_HIGH if global_context else 0
        self.context = nn.Conv2d(self.encoder.channels, global_width, 1) if global_context else None
        self.classifier = nn.Conv2d(inputs + global_width, class_count, 1)

    def compute_class_scores(self, images: Tensor) -> Tensor:
        low, encoded = self.encoder(normalise_response(images))
        features = encoded
        for step, skipped in zip(self.decoder, reversed(low), strict=True):
            features = step(features, skipped)
        if self.context is not None:
            context = self.context(pool_globally(encoded))
            features = torch.cat([features, broadcast_like(context, features)], dim=1)
        return self.classifier(features)
