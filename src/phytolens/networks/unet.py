"""U-Net, with padded convolutions and batch norm."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from phytolens.networks.pixel_network import PixelNetwork, build_conv_stack

WIDTHS = (64, 128, 256, 512, 1024)


class UNet(PixelNetwork):
    """No ImageNet network has these shapes, so `pretrained` changes nothing."""

    stride = 16

    def __init__(self, class_count: int, *, pretrained: bool = False) -> None:
        super().__init__()
        self.down = nn.ModuleList(
            build_conv_stack(inputs, width, 2)
            for inputs, width in zip((3, *WIDTHS), WIDTHS, strict=False)
        )
        rising = WIDTHS[-2::-1]
        self.up = nn.ModuleList(nn.ConvTranspose2d(2 * w, w, 2, stride=2) for w in rising)
        self.merge = nn.ModuleList(build_conv_stack(2 * width, width, 2) for width in rising)
        self.classifier = nn.Conv2d(WIDTHS[0], class_count, 1)

    def compute_class_scores(self, images: Tensor) -> Tensor:
        levels: list[Tensor] = []
        for block in self.down:
            levels.append(block(functional.max_pool2d(levels[-1], 2) if levels else images))
        features = levels.pop()
        for up, merge in zip(self.up, self.merge, strict=True):
            features = merge(torch.cat([levels.pop(), up(features)], dim=1))
        return self.classifier(features)
