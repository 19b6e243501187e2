"""The default network for class maps."""

import torch
from torch import Tensor, nn

from phytolens.networks.backbone import DEFAULT_ENCODER, build_backbone
from phytolens.networks.base import Network, Targets
from phytolens.networks.blocks import compute_class_map_loss, conv_bn_act, upsample

DETAIL_WIDTH = 32


class ClassMapHead(nn.Module):
    """Scores at a quarter of the image's size or, with `detail`, at its full size.

    The detail branch reads the image again, for leaves and edges finer than the features.
    """

    def __init__(self, width: int, class_count: int, detail: bool = False) -> None:
        super().__init__()
        self.detail = detail
        self.tower = conv_bn_act(width, width)
        self.classify = nn.Conv2d(width, class_count, 1)
        if detail:
            self.context = conv_bn_act(width, DETAIL_WIDTH, 1)
            self.edges = conv_bn_act(3, DETAIL_WIDTH, 5, stride=2)
            self.refine = nn.Sequential(
                conv_bn_act(2 * DETAIL_WIDTH, DETAIL_WIDTH),
                nn.Conv2d(DETAIL_WIDTH, 4 * class_count, 3, padding=1),
                nn.PixelShuffle(2),
            )

    def forward(self, features: Tensor, images: Tensor) -> Tensor:
        features = self.tower(features)
        scores = self.classify(features)
        if not self.detail:
            return scores
        context = nn.functional.interpolate(self.context(features), scale_factor=2.0)
        return upsample(scores, 4) + self.refine(torch.cat([context, self.edges(images)], 1))


class Segmenter(Network):
    task = "class_map"

    def __init__(
        self,
        class_count: int,
        *,
        pretrained: bool = False,
        encoder: str = DEFAULT_ENCODER,
        width: int = 64,
        detail: bool = False,
        drop_path: float = 0.0,
    ) -> None:
        super().__init__()
        self.backbone = build_backbone(encoder, width, pretrained, drop_path)
        self.head = ClassMapHead(width, class_count, detail)
        if encoder.startswith("convnext"):
            # These read the image or the residual stream, and cost little time.
            self.float_layers = ("*.stem_0", "*.conv_dw", "backbone.laterals", "head.classify")

    def loss(self, images: Tensor, targets: Targets) -> Tensor:
        return compute_class_map_loss(self(images)["class_scores"], targets, dice=0.5)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        return {"class_scores": self.head(self.backbone(images), images)}
