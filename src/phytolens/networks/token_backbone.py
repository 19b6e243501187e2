"""A backbone on a plain vision transformer, for models that must generalise from few photos."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from phytolens.networks.blocks import build_encoder, conv_bn_act, upsample

TOKEN_STRIDE = 16
POSITION_GRID = 24
DETAIL_WIDTHS = (16, 32, 48)


class TokenBackbone(nn.Module):
    """Like `Backbone`: `width` channels at a quarter of the image's size.

    The transformer has one token for 16 pixels, so a few convolutions supply the finer detail.
    """

    def __init__(self, encoder: str, width: int, pretrained: bool, drop_path: float) -> None:
        super().__init__()
        self.encoder = build_encoder(encoder, pretrained, num_classes=0, drop_path_rate=drop_path)
        self.patch = self.encoder.patch_embed.patch_size[0]
        self._shrink_positions()
        depth = len(self.encoder.blocks)
        self.taps = (depth // 2 - 1, 3 * depth // 4 - 1, depth - 1)
        self.norms = nn.ModuleList(nn.LayerNorm(self.encoder.embed_dim) for _ in self.taps)
        self.encoder.norm = nn.Identity()
        self.tokens = nn.Sequential(
            conv_bn_act(len(self.taps) * self.encoder.embed_dim, 2 * width, 1),
            conv_bn_act(2 * width, 2 * width),
            conv_bn_act(2 * width, width, 1),
        )
        half, quarter, eighth = DETAIL_WIDTHS
        self.quarter = nn.Sequential(
            conv_bn_act(3, half, stride=2), conv_bn_act(half, quarter, stride=2)
        )
        self.eighth = conv_bn_act(quarter, eighth, stride=2)
        self.merge_eighth = conv_bn_act(width + eighth, width)
        self.merge_quarter = conv_bn_act(width + quarter, width)

    def _shrink_positions(self) -> None:
        """Keep the patches' position embedding on a small grid: it is stored in 32 bits."""
        side = self.encoder.patch_embed.grid_size[0]
        positions = self.encoder.pos_embed.detach()[:, -side * side :]
        grid = positions.mT.unflatten(2, (side, side))
        grid = functional.interpolate(grid, POSITION_GRID, mode="bicubic", antialias=True)
        self.encoder.pos_embed = nn.Parameter(grid.contiguous())

    def forward(self, images: Tensor) -> Tensor:
        quarter = self.quarter(images)
        merged = self.tokens(self._token_maps(images))
        merged = self.merge_eighth(torch.cat([upsample(merged, 2), self.eighth(quarter)], 1))
        return self.merge_quarter(torch.cat([upsample(merged, 2), quarter], 1))

    def _token_maps(self, images: Tensor) -> Tensor:
        # timm's own forward pass would fix the image's size in the exported graph.
        encoder = self.encoder
        patches = encoder.patch_embed.proj(upsample(images, self.patch / TOKEN_STRIDE))
        batch, _, rows, columns = patches.shape
        positions = functional.interpolate(encoder.pos_embed, (rows, columns), mode="bilinear")
        extras = [token for token in (encoder.cls_token, encoder.reg_token) if token is not None]
        tokens = torch.cat(
            [
                *(token.expand(batch, -1, -1) for token in extras),
                (patches + positions).flatten(2).transpose(1, 2),
            ],
            1,
        )
        tapped = []
        for index, block in enumerate(encoder.blocks):
            tokens = block(tokens)
            if index in self.taps:
                tapped.append(tokens[:, encoder.num_prefix_tokens :])
        normed = [norm(level) for norm, level in zip(self.norms, tapped, strict=True)]
        return torch.cat(normed, 2).transpose(1, 2).reshape(batch, -1, rows, columns)
