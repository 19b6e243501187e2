"""The default network for polygons: the detector, with a mask in each box."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from phytolens.networks.backbone import DEFAULT_ENCODER, FEATURE_STRIDE, build_backbone
from phytolens.networks.base import Network, Targets
from phytolens.networks.blocks import compute_class_map_loss, conv_bn_act, upsample
from phytolens.networks.centre_loss import compute_centre_loss
from phytolens.networks.centres import CentreHead, decode_centres
from phytolens.networks.segmenter import ClassMapHead

BOX_JITTER = 0.06
MASK_WEIGHT = 2.0
MASK_CELLS_PER_CROP = 32 * 28 * 28
"""Training draws as many of a crop's objects as have this many mask cells together."""
FINE_WIDTH = 16


def sample_boxes(maps: Tensor, boxes: Tensor, side: int, stride: int) -> Tensor:
    """Read (B, C, h, w) maps on a grid that spans each of (B, N, 4) boxes: (B * N, C, side, side).

    Unlike RoI align, this exports to one plain operator and is quick to differentiate.
    """
    batch, channels, height, width = maps.shape
    steps = (torch.arange(side, device=boxes.device) + 0.5) / side
    xs, ys = (
        (boxes[..., axis, None] + steps * (boxes[..., axis + 2] - boxes[..., axis])[..., None])
        * (2 / stride)
        / length
        - 1
        for axis, length in enumerate((width, height))
    )
    grid = torch.stack(torch.broadcast_tensors(xs[:, :, None, :], ys[:, :, :, None]), -1)
    sampled = functional.grid_sample(
        maps.float(), grid.flatten(1, 2), padding_mode="border", align_corners=False
    )
    sampled = sampled.reshape(batch, channels, -1, side, side)
    return sampled.transpose(1, 2).reshape(-1, channels, side, side)


class MaskHead(nn.Module):
    """Decides what belongs to a box's object on a coarse grid, and its edge on a fine one."""

    def __init__(self, width: int, inner: int, side: int) -> None:
        super().__init__()
        self.side = side
        self.coarse_features = conv_bn_act(width, inner, 1)
        self.fine_features = conv_bn_act(width, FINE_WIDTH, 1)
        self.place = nn.Parameter(torch.zeros(1, inner, side // 4, side // 4))
        self.whole = nn.Sequential(
            *(
                conv_bn_act(inner, inner, dilation=dilation)
                for dilation in (1, 2, max(1, side // 16))
            )
        )
        self.merge = nn.Sequential(conv_bn_act(inner, inner), conv_bn_act(inner, FINE_WIDTH, 1))
        self.edge = nn.Sequential(conv_bn_act(FINE_WIDTH, FINE_WIDTH), nn.Conv2d(FINE_WIDTH, 1, 1))

    def forward(self, features: Tensor, boxes: Tensor, indices: Tensor | None = None) -> Tensor:
        """(n, side, side) logits for (B, N, 4) boxes, or for those at the flat `indices`."""
        coarse = sample_boxes(self.coarse_features(features), boxes, self.side // 2, FEATURE_STRIDE)
        fine = sample_boxes(self.fine_features(features), boxes, self.side, FEATURE_STRIDE)
        if indices is not None:
            coarse, fine = coarse[indices], fine[indices]
        whole = self.whole(functional.avg_pool2d(coarse, 2) + self.place)
        merged = self.merge(coarse + upsample(whole, 2))
        return self.edge(fine + upsample(merged, 2))[:, 0].float()


class Instances(Network):
    """`mask_side` is a multiple of 4. `part_count` adds a class map with that many classes.

    `box_margin` grows predicted boxes by that fraction on each side, so that they clip no mask.
    """

    task = "instances"
    nms_iou = 0.4

    def __init__(
        self,
        class_count: int,
        *,
        pretrained: bool = False,
        encoder: str = DEFAULT_ENCODER,
        width: int = 64,
        mask_side: int = 28,
        mask_width: int = 32,
        max_objects: int = 2000,
        box_margin: float = 0.0,
        part_count: int = 0,
        drop_path: float = 0.0,
    ) -> None:
        super().__init__()
        self.backbone = build_backbone(encoder, width, pretrained, drop_path)
        self.head = CentreHead(width, class_count)
        self.masks = MaskHead(width, mask_width, mask_side)
        self.parts = ClassMapHead(width, part_count, detail=True) if part_count else None
        self.max_objects, self.box_margin = max_objects, box_margin

    def loss(self, images: Tensor, targets: Targets) -> Tensor:
        features = self.backbone(images)
        loss = compute_centre_loss(self.head(features), targets)
        loss = loss + MASK_WEIGHT * self._compute_mask_loss(features, targets)
        if self.parts is not None and targets.class_map is not None:
            loss = loss + compute_class_map_loss(self.parts(features, images), targets, dice=1.0)
        return loss

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        features = self.backbone(images)
        detections = decode_centres(self.head(features))
        low, high = detections["boxes"][:, :2], detections["boxes"][:, 2:]
        margin = self.box_margin * (high - low)
        detections["boxes"] = torch.cat([low - margin, high + margin], 1)
        # One extra candidate, dropped below, keeps the mask head from an empty batch.
        scores = functional.pad(detections["scores"], (0, 1))
        best = scores.argsort(descending=True)[: self.max_objects + 1]
        boxes = functional.pad(detections["boxes"], (0, 0, 0, 1)).index_select(0, best)
        outputs = {name: values.index_select(0, best[:-1]) for name, values in detections.items()}
        outputs["masks"] = self.masks(features, boxes[None])[:-1].sigmoid()
        if self.parts is not None:
            outputs["class_scores"] = self.parts(features, images)
        return outputs

    def _compute_mask_loss(self, features: Tensor, targets: Targets) -> Tensor:
        """Cross-entropy and Dice in the labels' boxes, jittered as predicted boxes are."""
        assert targets.masks is not None
        side = self.masks.side
        count = min(targets.boxes.shape[1], max(1, MASK_CELLS_PER_CROP // side**2))
        order = (torch.rand_like(targets.confidence) + (targets.classes < 0)).argsort(1)[:, :count]
        boxes = targets.boxes.take_along_dim(order[..., None], 1)
        sizes = (boxes[..., 2:] - boxes[..., :2]).repeat(1, 1, 2)
        boxes = boxes + BOX_JITTER * sizes * torch.randn_like(boxes).clamp(-2, 2)
        expected = boxes.new_zeros(*order.shape, side, side)
        for index, masks in enumerate(targets.masks):
            label_count = min(count, len(masks))
            if label_count:
                selected = masks[order[index, :label_count], None]
                fine = sample_boxes(selected, boxes[index, :label_count, None], 2 * side, 1)
                expected[index, :label_count] = functional.avg_pool2d(fine, 2)[:, 0]
        # Padding has an empty mask.
        indices = torch.nonzero(expected.flatten(0, 1).amax((1, 2)) > 0)[:, 0]
        if not len(indices):
            return features.new_zeros(())
        logits, expected = self.masks(features, boxes, indices), expected.flatten(0, 1)[indices]
        probability = logits.sigmoid()
        dice = 1 - 2 * (probability * expected).sum((1, 2)) / (probability + expected).sum((1, 2))
        return functional.binary_cross_entropy_with_logits(logits, expected) + dice.mean()
