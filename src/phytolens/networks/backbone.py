"""The encoder and feature pyramid that the default networks share."""

from torch import Tensor, nn
from torch.nn import functional

from phytolens.networks.blocks import build_encoder, conv_bn_act
from phytolens.networks.token_backbone import TokenBackbone

DEFAULT_ENCODER = "resnet18.a1_in1k"
FEATURE_STRIDE = 4


class Backbone(nn.Module):
    """From images to `width` channels at a quarter of their size."""

    def __init__(
        self,
        encoder: str = DEFAULT_ENCODER,
        width: int = 64,
        pretrained: bool = False,
        drop_path: float = 0.0,
    ) -> None:
        super().__init__()
        self.encoder = build_encoder(
            encoder,
            pretrained,
            features_only=True,
            out_indices=(-4, -3, -2, -1),
            drop_path_rate=drop_path,
        )
        channels = self.encoder.feature_info.channels()
        self.laterals = nn.ModuleList(conv_bn_act(count, width, 1) for count in channels)
        self.merges = nn.ModuleList(conv_bn_act(width, width) for _ in channels[1:])

    def forward(self, images: Tensor) -> Tensor:
        levels = [
            lateral(level)
            for lateral, level in zip(self.laterals, self.encoder(images), strict=True)
        ]
        merged = levels.pop()
        for merge in self.merges:
            merged = merge(levels.pop() + functional.interpolate(merged, scale_factor=2.0))
        return merged


def build_backbone(encoder: str, width: int, pretrained: bool, drop_path: float) -> nn.Module:
    """An encoder whose name starts with `vit_` is used as a plain vision transformer."""
    kind = TokenBackbone if encoder.startswith("vit_") else Backbone
    return kind(encoder, width, pretrained, drop_path)
