"""Lai, Shi, Liao, Zhou and Zhao's Mask R-CNN, with attention and multi-scale fusion."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models.detection import MaskRCNN
from torchvision.models.detection.image_list import ImageList
from torchvision.ops import clip_boxes_to_image, nms

from phytolens.core.errors import InputError
from phytolens.networks.base import SCORE_FLOOR, Network, Targets
from phytolens.networks.blocks import build_encoder

PYRAMID_WIDTH = 256
FUSED_LEVEL = 1
"""The levels meet at the size of C3."""
LEVEL_NAMES = ("0", "1", "2", "3", "pool")
"""What torchvision's heads call P2..P6."""


def get_kernel_size(channels: int) -> int:
    size = int((math.log2(channels) + 1) / 2)
    return size if size % 2 else size + 1


class Attention(nn.Module):
    """CBAM, with one 1-D kernel over neighbouring channels in place of its MLP."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        size = get_kernel_size(channels)
        self.channel = nn.Conv1d(1, 1, size, padding=size // 2, bias=False)
        self.spatial = nn.Conv2d(2, 1, 7, padding=3, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        average, maximum = features.mean(dim=(2, 3)), features.amax(dim=(2, 3))
        by_channel = self.channel(average[:, None]) + self.channel(maximum[:, None])
        features = features * by_channel.sigmoid()[:, 0, :, None, None]
        summary = [features.mean(dim=1, keepdim=True), features.amax(dim=1, keepdim=True)]
        return features * self.spatial(torch.cat(summary, dim=1)).sigmoid()


def resize_level(features: Tensor, source: int, target: int) -> Tensor:
    """Resize from one pyramid level to another; each level is half the size of the one before."""
    if target > source:
        return functional.avg_pool2d(features, 2 ** (target - source))
    if target < source:
        return functional.interpolate(features, scale_factor=2.0 ** (source - target))
    return features


class Fusion(nn.Module):
    """From C2..C5 to N2..N5, each of which holds all four."""

    def __init__(self, channels: list[int], width: int = PYRAMID_WIDTH) -> None:
        super().__init__()
        share = width // len(channels)
        self.convs = nn.ModuleList(nn.Conv2d(count, share, 3, padding=1) for count in channels)

    def forward(self, levels: list[Tensor]) -> list[Tensor]:
        gathered = [
            resize_level(conv(levels[index]), index, FUSED_LEVEL)
            for index, conv in enumerate(self.convs)
        ]
        fused = torch.cat(gathered, dim=1)
        return [resize_level(fused, FUSED_LEVEL, index) for index in range(len(levels))]


class Pyramid(nn.Module):
    """An FPN whose side inputs are the fusion's N2..N5 or, without it, 1×1s of C2..C4."""

    out_channels = PYRAMID_WIDTH

    def __init__(self, channels: list[int], fusion: bool) -> None:
        super().__init__()
        self.top = nn.Conv2d(channels[-1], PYRAMID_WIDTH, 1)
        self.fusion = Fusion(channels) if fusion else None
        self.laterals = nn.ModuleList(
            [] if fusion else (nn.Conv2d(count, PYRAMID_WIDTH, 1) for count in channels[:-1])
        )
        self.smooth = nn.ModuleList(
            nn.Conv2d(PYRAMID_WIDTH, PYRAMID_WIDTH, 3, padding=1) for _ in channels
        )

    def forward(self, levels: list[Tensor]) -> list[Tensor]:
        merged = [self.top(levels[-1])]
        if self.fusion is None:
            sides = [lateral(levels[index]) for index, lateral in enumerate(self.laterals)]
        else:
            sides = self.fusion(levels)
            merged[0] = merged[0] + sides.pop()
        for side in reversed(sides):
            merged.insert(0, side + resize_level(merged[0], 1, 0))
        outputs = [smooth(level) for smooth, level in zip(self.smooth, merged, strict=True)]
        return [*outputs, functional.max_pool2d(outputs[-1], 1, stride=2)]


class AttentionMaskRcnn(Network):
    """The proposals and the heads are torchvision's, which export at one `side` only."""

    task = "instances"
    stride = 64
    nms_iou = 0.5
    float_layers = ("rpn", "roi_heads")

    def __init__(
        self,
        class_count: int,
        *,
        pretrained: bool = False,
        encoder: str = "resnet101.a1_in1k",
        attention: bool = True,
        fusion: bool = True,
        side: int = 512,
        detections: int = 300,
        regions: int = 512,
    ) -> None:
        super().__init__()
        if not encoder.startswith(("resnet50", "resnet101")):
            raise InputError(f"Mask R-CNN's encoder is resnet50 or resnet101, not {encoder!r}.")
        if side <= 0 or side % self.stride:
            raise InputError(f"Mask R-CNN's side must be a multiple of {self.stride}, not {side}.")
        self.fixed_side = side
        self.encoder = build_encoder(
            encoder, pretrained, features_only=True, out_indices=(1, 2, 3, 4)
        )
        channels = self.encoder.feature_info.channels()
        if attention:
            # timm's slot for attention: after a block's last batch norm, before its shortcut.
            for number, count in enumerate(channels, 1):
                self.encoder[f"layer{number}"][-1].se = Attention(count)
        self.pyramid = Pyramid(channels, fusion)
        reference = MaskRCNN(self.pyramid, class_count + 1, box_batch_size_per_image=regions)
        self.rpn, self.roi_heads = reference.rpn, reference.roi_heads
        self.detections = detections

    def features(self, images: Tensor) -> dict[str, Tensor]:
        levels = zip(LEVEL_NAMES, self.pyramid(self.encoder(images)), strict=True)
        return {name: level.float().contiguous() for name, level in levels}

    def loss(self, images: Tensor, targets: Targets) -> Tensor:
        assert targets.masks is not None
        labels = [
            {"boxes": boxes[: len(masks)], "labels": classes[: len(masks)] + 1, "masks": masks}
            for boxes, classes, masks in zip(
                targets.boxes, targets.classes, targets.masks, strict=True
            )
        ]
        # These heads cannot skip an area, so what may hold unlabelled objects is blanked.
        visible = targets.valid_mask | torch.stack([masks.any(0) for masks in targets.masks])
        features = self.features(images * visible[:, None])
        sizes = [(images.shape[2], images.shape[3])] * len(images)
        # torchvision's anchors take the features' type, and 16 bits misplace them by pixels.
        with torch.autocast(images.device.type, enabled=False):
            proposals, losses = self.rpn(ImageList(images, sizes), features, labels)
        losses |= self.roi_heads(features, proposals, sizes, labels)[1]
        return torch.stack(list(losses.values())).sum()

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        heads, features = self.roi_heads, self.features(images)
        sizes = [(images.shape[2], images.shape[3])]
        proposals, _ = self.rpn(ImageList(images, sizes), features)
        pooled = heads.box_roi_pool(features, proposals, sizes)
        logits, deltas = heads.box_predictor(heads.box_head(pooled))
        scores, classes = logits.softmax(1)[:, 1:].max(1)
        boxes = heads.box_coder.decode(deltas, proposals)
        boxes = clip_boxes_to_image(_select_class(boxes, classes), sizes[0])
        # Given no boxes, OpenVINO's NMS repeats its answer for the image before. So the best
        # box always goes through, unlike in torchvision's own decoding, and is dropped last.
        indices = torch.nonzero(scores >= scores.max().clamp(max=SCORE_FLOOR))[:, 0]
        indices = indices[nms(boxes[indices], scores[indices], self.nms_iou)[: self.detections]]
        pooled = heads.mask_roi_pool(features, [boxes[indices]], sizes)
        masks = _select_class(
            heads.mask_predictor(heads.mask_head(pooled)), classes[indices]
        ).sigmoid()
        above_floor = torch.nonzero(scores[indices] >= SCORE_FLOOR)[:, 0]
        indices, masks = indices[above_floor], masks[above_floor]
        return {
            "boxes": boxes[indices],
            "scores": scores[indices],
            "classes": classes[indices],
            "masks": masks,
        }


def _select_class(values: Tensor, classes: Tensor) -> Tensor:
    """Each row's entry for its class, from (N, background and classes, ...)."""
    return values[torch.arange(classes.shape[0], device=classes.device), classes + 1]
