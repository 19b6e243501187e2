"""The default network for boxes, optionally with outlines and a canopy mask."""

import torch
from torch import Tensor
from torch.nn import functional

from phytolens.core.class_map import UNKNOWN
from phytolens.networks.backbone import DEFAULT_ENCODER, FEATURE_STRIDE, build_backbone
from phytolens.networks.base import Network, Targets
from phytolens.networks.centre_loss import SPREADS, HeatLoss, compute_centre_loss
from phytolens.networks.centres import (
    CentreHead,
    build_rings,
    decode_centres,
)
from phytolens.networks.contours import SURFACE_CHANNELS, ContourHead

CANOPY_WEIGHT = 1.5
CONTOUR_WEIGHT = 4.0
MIN_CONTOUR_SCORE = 0.2
"""Candidates below this score, which are the majority, get their ellipse as their outline."""


class Detector(Network):
    """A centre-based detector on a feature pyramid.

    `outlines` regresses 16 rays at each centre. `canopy` adds a canopy mask, learned from
    `Targets.class_map`, and traces outlines on it instead.
    """

    task = "boxes"

    def __init__(
        self,
        class_count: int,
        *,
        pretrained: bool = False,
        encoder: str = DEFAULT_ENCODER,
        width: int = 64,
        outlines: bool = False,
        canopy: bool = False,
        drop_path: float = 0.0,
        size_gain: float = 0.0,
        heat_loss: HeatLoss = "focal",
    ) -> None:
        super().__init__()
        self.backbone = build_backbone(encoder, width, pretrained, drop_path)
        self.head = CentreHead(
            width, class_count, outlines and not canopy, canopy * SURFACE_CHANNELS
        )
        self.contours = ContourHead() if canopy else None
        if heat_loss not in SPREADS:
            raise ValueError(f"heat_loss is one of {', '.join(SPREADS)}, not {heat_loss!r}")
        self.size_gain, self.heat_loss = size_gain, heat_loss

    def loss(self, images: Tensor, targets: Targets) -> Tensor:
        maps = self.head(self.backbone(images))
        loss = compute_centre_loss(maps, targets, self.heat_loss)
        if self.contours is not None and maps.surface is not None:
            loss = loss + CONTOUR_WEIGHT * self.contours.compute_loss(maps.surface, targets)
            if targets.class_map is not None:
                canopy_loss = _compute_canopy_loss(maps.surface[:, :1], targets.class_map[:, None])
                loss = loss + CANOPY_WEIGHT * canopy_loss
        return loss

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        maps = self.head(self.backbone(images))
        outputs = decode_centres(maps, self.size_gain)
        if self.contours is not None and maps.surface is not None:
            is_traced = outputs["scores"] >= MIN_CONTOUR_SCORE
            boxes = outputs["boxes"].index_select(0, torch.nonzero(is_traced)[:, 0])
            # A leading dummy box keeps the batch from being empty. Its row becomes the ellipse.
            traced = self.contours(maps.surface, functional.pad(boxes, (0, 0, 1, 0))[None])[0, 1:]
            table = functional.pad(traced, (0, 0, 1, 0), value=1.0)
            lengths = table.index_select(0, is_traced.long().cumsum(0) * is_traced.long())
            outputs["rings"] = build_rings(outputs["boxes"], lengths)
            outputs["canopy"] = maps.surface[:, :1]
        return outputs


def _compute_canopy_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy against the canopy fraction of each cell's labelled pixels."""
    valid_mask, canopy = (
        functional.avg_pool2d(mask.float(), FEATURE_STRIDE)
        for mask in (labels != UNKNOWN, labels == 1)
    )
    loss = functional.binary_cross_entropy_with_logits(
        logits, canopy / valid_mask.clamp(min=1e-6), valid_mask, reduction="sum"
    )
    return loss / valid_mask.sum().clamp(min=1)
