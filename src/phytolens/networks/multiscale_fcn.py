"""Cao, Duan and Meng's network for plants in growth chambers, and its first training stage."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from phytolens.core.errors import InputError
from phytolens.networks.base import Targets
from phytolens.networks.blocks import compute_class_map_loss
from phytolens.networks.pixel_network import PixelNetwork

WIDTHS = (64, 128, 256, 512, 512, 512)
PATCH_SIDE = 16


def build_conv_relu_bn(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, 3, stride, padding=1)
    return nn.Sequential(conv, nn.ReLU(inplace=True), nn.BatchNorm2d(outputs))


def build_upsampling(channels: int) -> nn.ConvTranspose2d:
    """A learned ×2 upsampling that starts as bilinear, as in FCN."""
    layer = nn.ConvTranspose2d(channels, channels, 4, stride=2, padding=1, bias=False)
    taps = torch.tensor([0.25, 0.75, 0.75, 0.25])
    with torch.no_grad():
        layer.weight.copy_(torch.eye(channels)[:, :, None, None] * torch.outer(taps, taps))
    return layer


class Encoder(nn.Module):
    """Conv1..Conv6. Each has three convolutions, and all but the last a fourth that halves."""

    def __init__(self, pooling: bool) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            nn.Sequential(*(build_conv_relu_bn(count, width) for count in (inputs, width, width)))
            for inputs, width in zip((3, *WIDTHS), WIDTHS, strict=False)
        )
        self.halvings = nn.ModuleList(
            nn.MaxPool2d(2, ceil_mode=True)
            if pooling
            else build_conv_relu_bn(width, width, stride=2)
            for width in WIDTHS[:-1]
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        levels = [self.blocks[0](images)]
        for halve, block in zip(self.halvings, self.blocks[1:], strict=True):
            levels.append(block(halve(levels[-1])))
        return levels


class MultiscaleFcn(PixelNetwork):
    """`levels` counts the fused blocks, from Conv6 down.

    No ImageNet network has these shapes, so `pretrained` changes nothing: `PatchClassifier`
    pretrains it instead.
    """

    def __init__(
        self, class_count: int, *, pretrained: bool = False, pooling: bool = False, levels: int = 4
    ) -> None:
        super().__init__()
        if levels not in range(1, 5):
            raise InputError(f"multiscale-fcn fuses 1 to 4 levels, not {levels!r}.")
        self.encoder = Encoder(pooling)
        self.scores = nn.ModuleList(
            nn.Conv2d(width, class_count, 1) for width in WIDTHS[::-1][:levels]
        )
        self.doublings = nn.ModuleList(
            build_upsampling(class_count * min(step, levels)) for step in range(1, len(WIDTHS))
        )
        # It starts as the sum of the levels' scores, so what Conv6 has learned is kept.
        self.classifier = nn.Conv2d(class_count * levels, class_count, 1, bias=False)
        with torch.no_grad():
            self.classifier.weight.copy_(torch.eye(class_count).repeat(1, levels)[..., None, None])

    def compute_class_scores(self, images: Tensor) -> Tensor:
        deepest_first = self.encoder(images)[::-1]
        fused, *finer = (
            score(level) for score, level in zip(self.scores, deepest_first, strict=False)
        )
        for double in self.doublings:
            fused = double(fused)
            if finer:
                fused = torch.cat([fused, finer.pop(0)], dim=1)
        return self.classifier(fused)


class PatchClassifier(PixelNetwork):
    """The class of a patch's middle pixel. Training it trains `whole`'s Conv1..Conv7."""

    stride = PATCH_SIDE

    def __init__(self, whole: MultiscaleFcn) -> None:
        super().__init__()
        self.encoder, self.score = whole.encoder, whole.scores[0]

    def compute_class_scores(self, images: Tensor) -> Tensor:
        # In bf16 on a CPU, torch gives wrong gradients for a strided convolution of a 1×1 map.
        with torch.autocast("cpu", enabled=False):
            return self.score(self.encoder(images)[-1])

    def loss(self, images: Tensor, targets: Targets) -> Tensor:
        assert targets.class_map is not None
        middle = slice(PATCH_SIDE // 2, PATCH_SIDE // 2 + 1)
        centres = replace(targets, class_map=targets.class_map[:, middle, middle])
        return compute_class_map_loss(self.compute_class_scores(images), centres)
