"""What the published class map networks and their baselines share."""

import torch
from torch import Tensor, nn

from phytolens.networks.base import Network, Targets
from phytolens.networks.blocks import compute_class_map_loss, conv_bn_act


class PixelNetwork(Network):
    """Gives a class for each pixel, and learns by plain cross-entropy."""

    task = "class_map"

    def compute_class_scores(self, images: Tensor) -> Tensor:
        raise NotImplementedError

    def loss(self, images: Tensor, targets: Targets) -> Tensor:
        return compute_class_map_loss(self.compute_class_scores(images), targets)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        return {"class_scores": self.compute_class_scores(images)}


def build_conv_stack(inputs: int, width: int, count: int, dilation: int = 1) -> nn.Sequential:
    return nn.Sequential(
        *(conv_bn_act(width if i else inputs, width, dilation=dilation) for i in range(count))
    )


def pool_globally(features: Tensor) -> Tensor:
    return features.mean(dim=(2, 3), keepdim=True)


def broadcast_like(pooled: Tensor, like: Tensor) -> Tensor:
    """Copy a (B, C, 1, 1) tensor to every position of `like`."""
    copies = pooled.expand(-1, -1, like.shape[2], like.shape[3])
    # A concatenation of mixed memory formats would fall back to the slow one.
    return copies.contiguous(memory_format=torch.channels_last) if like.is_cuda else copies
