"""YOLOv3's anchors, decoding and loss."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import box_iou

from phytolens.networks.base import SCORE_FLOOR, Targets

STRIDES = (8, 16, 32)
ANCHORS_PER_CELL = 3
COCO_ANCHORS = (
    *((10, 13), (16, 30), (33, 23)),
    *((30, 61), (62, 45), (59, 119)),
    *((116, 90), (156, 198), (373, 326)),
)
IGNORE_IOU = 0.5
"""A box that overlaps a label this much is not background, whichever anchor is assigned."""
MAX_GROWTH = math.log(64)


class Candidates(NamedTuple):
    """Every anchor of every cell, by level, row, column and anchor: M in all."""

    raw: Tensor
    """(B, M, 5 + classes): x, y, width, height, objectness and classes."""
    boxes: Tensor
    """(B, M, 4)."""


def decode_levels(levels: Sequence[Tensor], anchors: Tensor) -> Candidates:
    """`levels` are the output maps, finest first; `anchors` is (9, 2), smallest first."""
    raws, boxes = [], []
    for level, sizes, stride in zip(levels, anchors.split(ANCHORS_PER_CELL), STRIDES, strict=True):
        batch, _, height, width = level.shape
        raw = level.float().permute(0, 2, 3, 1).reshape(batch, height, width, ANCHORS_PER_CELL, -1)
        columns = torch.arange(width, device=level.device).float()[:, None]
        rows = torch.arange(height, device=level.device).float()[:, None, None]
        offsets = raw[..., :2].sigmoid()
        centres = torch.stack([offsets[..., 0] + columns, offsets[..., 1] + rows], 4) * stride
        radii = raw[..., 2:4].clamp(max=MAX_GROWTH).exp() * sizes / 2
        raws.append(raw.flatten(1, 3))
        boxes.append(torch.cat([centres - radii, centres + radii], 4).flatten(1, 3))
    return Candidates(torch.cat(raws, 1), torch.cat(boxes, 1))


def select_detections(candidates: Candidates) -> dict[str, Tensor]:
    """The first image's candidates above the score floor, each with its most probable class."""
    raw = candidates.raw[0]
    scores = raw[:, 4].sigmoid() * raw[:, 5:].amax(1).sigmoid()
    indices = torch.nonzero(scores >= SCORE_FLOOR)[:, 0]
    return {
        "boxes": candidates.boxes[0].index_select(0, indices),
        "scores": scores.index_select(0, indices),
        "classes": raw[:, 5:].argmax(1).index_select(0, indices),
    }


def compute_yolo_loss(candidates: Candidates, anchors: Tensor, targets: Targets) -> Tensor:
    """Each label is assigned to the best-fitting anchor, in the cell of its centre.

    That anchor's objectness learns the IoU of its box, as the paper defines confidence.
    """
    height, width = targets.valid_mask.shape[1:]
    labelled = targets.classes >= 0
    weights = labelled * targets.confidence
    centres = (targets.boxes[..., :2] + targets.boxes[..., 2:]) / 2
    sizes = targets.boxes[..., 2:] - targets.boxes[..., :2]
    anchor = box_iou(functional.pad(sizes, (2, 0)), functional.pad(anchors, (2, 0))[None]).argmax(2)
    index, offsets = _assign_cells(centres, anchor, width, height)
    raw = candidates.raw.take_along_dim(index[..., None], 1)

    def cross_entropy(logits: Tensor, expected: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(logits, expected, reduction="none")

    error = cross_entropy(raw[..., :2], offsets)
    error = error + (raw[..., 2:4] - (sizes / anchors[anchor]).log()) ** 2 / 2
    size_weights = 2 - sizes[..., 0] * sizes[..., 1] / (width * height)
    classes = torch.arange(raw.shape[2] - 5, device=raw.device)
    class_loss = cross_entropy(raw[..., 5:], (targets.classes[..., None] == classes).float())
    loss = (weights * (size_weights * error.sum(2) + class_loss.sum(2))).sum()

    overlaps = box_iou(candidates.boxes.detach(), targets.boxes)
    best_overlap = (overlaps * labelled[:, None]).amax(2)
    positive_weights = torch.zeros_like(best_overlap).scatter_reduce(1, index, weights, "amax")
    valid_mask = [targets.valid_mask[:, s // 2 :: s, s // 2 :: s].flatten(1) for s in STRIDES]
    background = torch.cat(valid_mask, 1).repeat_interleave(ANCHORS_PER_CELL, 1)
    is_counted = (positive_weights > 0) | (background & (best_overlap < IGNORE_IOU))
    loss = (
        loss
        + (
            is_counted * cross_entropy(candidates.raw[..., 4], positive_weights * best_overlap)
        ).sum()
    )
    return loss / weights.sum().clamp(min=len(weights))


def _assign_cells(
    centres: Tensor, anchor: Tensor, width: int, height: int
) -> tuple[Tensor, Tensor]:
    """Each label's index among the candidates, and its centre's offset in that cell."""
    level = anchor // ANCHORS_PER_CELL
    stride = STRIDES[0] * 2**level
    position = centres / stride[..., None]
    cell = position.long()
    finer_cells = sum((level > n) * (width // s) * (height // s) for n, s in enumerate(STRIDES))
    flat = finer_cells + cell[..., 1] * (width // stride) + cell[..., 0]
    return flat * ANCHORS_PER_CELL + anchor % ANCHORS_PER_CELL, position - cell
