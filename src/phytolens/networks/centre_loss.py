"""The training loss of `CentreHead`."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import generalized_box_iou_loss

from phytolens.networks.backbone import FEATURE_STRIDE
from phytolens.networks.base import Targets
from phytolens.networks.centres import RAY_COUNT, SIDE_UNIT, Maps, decode_boxes, get_directions

type HeatLoss = Literal["focal", "quality"]

SPREADS = {"focal": 0.1, "quality": 0.16}
"""The standard deviation of a centre's Gaussian, as a fraction of the box side."""
MIN_SPREAD = 0.5 * FEATURE_STRIDE
QUALITY_WEIGHT = 5.0
BOX_WEIGHT = 3.0
RAY_WEIGHT = 2.0


def compute_centre_loss(maps: Maps, targets: Targets, heat_loss: HeatLoss = "focal") -> Tensor:
    """The heat map's loss, plus GIoU and ray errors near each centre, weighted by its Gaussian."""
    ys, xs = (
        (torch.arange(n, device=maps.heat.device) + 0.5) * FEATURE_STRIDE
        for n in maps.heat.shape[2:]
    )
    gaussian, assignment = _assign_cells(targets, xs, ys, SPREADS[heat_loss])
    confidence = targets.confidence.gather(1, assignment)
    classes = torch.arange(maps.heat.shape[1], device=assignment.device)[:, None]
    heat_target = gaussian[:, None] * (targets.classes.gather(1, assignment)[:, None] == classes)
    middle = FEATURE_STRIDE // 2
    valid_mask = targets.valid_mask[:, middle::FEATURE_STRIDE, middle::FEATURE_STRIDE].flatten(1)
    valid_mask = (valid_mask | (gaussian > 0.05))[:, None]

    labelled_boxes = targets.boxes.take_along_dim(assignment[:, :, None], 1)
    boxes = decode_boxes(torch.cartesian_prod(ys, xs).flip(1), maps.sides.flatten(2).mT)
    box_errors = generalized_box_iou_loss(boxes, labelled_boxes)
    weights = gaussian * (gaussian > 0.1)
    totals = torch.zeros_like(targets.confidence).scatter_add(1, assignment, weights)
    weights = weights * confidence / totals.gather(1, assignment).clamp(min=1e-6)

    logits = maps.heat.flatten(2)
    if heat_loss == "focal":
        loss = _compute_focal_loss(logits, heat_target, confidence[:, None], valid_mask)
    else:
        # The target falls from 1 to 0 as the cell's own box falls from a GIoU of 0.65 to 0.1.
        quality = confidence * ((0.9 - box_errors.detach()) / 0.55).clamp(0, 1)
        cell_weights = _compute_size_weights(boxes.detach())[:, None] * valid_mask
        loss = _compute_quality_loss(logits, heat_target, quality[:, None], cell_weights)
        weights = weights * (labelled_boxes[..., 2:] - labelled_boxes[..., :2]).mean(2).sqrt()

    weights = weights / weights.sum().clamp(min=1)
    loss = loss + BOX_WEIGHT * (weights * box_errors).sum()
    if maps.rays is not None:
        lengths = measure_ray_lengths(targets.rings, targets.boxes)
        lengths = lengths.take_along_dim(assignment[:, :, None], 1)
        ray_errors = (1 + maps.rays.flatten(2).mT - lengths).abs().mean(2)
        loss = loss + RAY_WEIGHT * (weights * (lengths.amin(2) > 0) * ray_errors).sum()
    return loss


def measure_ray_lengths(rings: Tensor, boxes: Tensor, ray_count: int = RAY_COUNT) -> Tensor:
    """How far each ray runs from a box's centre to its ring; the box's ellipse is at 1.

    A ray that meets no edge, as in a ring of NaN, has length 0.
    """
    centres, radii = (boxes[..., :2] + boxes[..., 2:]) / 2, (boxes[..., 2:] - boxes[..., :2]) / 2
    start = ((rings - centres[..., None, :]) / radii[..., None, :])[..., None, :]
    edge = start.roll(-1, -3) - start

    def cross(first: Tensor, second: Tensor) -> Tensor:
        return first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]

    directions = get_directions(ray_count, rings)
    determinant = cross(directions, edge)
    along_ray, along_edge = cross(start, edge) / determinant, cross(start, directions) / determinant
    intersects = (along_edge > -1e-4) & (along_edge < 1 + 1e-4) & (along_ray > 0) & (along_ray < 2)
    return torch.where(intersects, along_ray, 0).amax(-2)


def _compute_focal_loss(
    logits: Tensor, heat_target: Tensor, confidence: Tensor, valid_mask: Tensor
) -> Tensor:
    """CenterNet's loss. A label of confidence c is c of an object and 1 - c of background."""
    probability = logits.sigmoid()
    positive = (heat_target == 1) * confidence
    negative = (confidence * (1 - heat_target) ** 4 + (1 - confidence)) * valid_mask
    likelihood = positive * (1 - probability) ** 2 * functional.logsigmoid(logits)
    likelihood = likelihood + negative * probability**2 * functional.logsigmoid(-logits)
    return -likelihood.sum() / positive.sum().clamp(min=len(logits))


def _compute_quality_loss(
    logits: Tensor, heat_target: Tensor, quality: Tensor, cell_weights: Tensor
) -> Tensor:
    """Quality focal loss. Its target is the whole Gaussian, so a peak's height ignores size."""
    expected = heat_target * quality
    errors = functional.binary_cross_entropy_with_logits(logits, expected, reduction="none")
    errors = errors * (logits.sigmoid() - expected) ** 2
    total_weight = (cell_weights * heat_target).sum().clamp(min=4 * len(logits))
    return QUALITY_WEIGHT * (cell_weights * errors).sum() / total_weight


def _compute_size_weights(boxes: Tensor) -> Tensor:
    """Loss weights of cells that predict `boxes`, so that large objects do not dominate.

    They depend on the prediction and not on the label, so they do not bias the scores.
    """
    size = (boxes[..., 2:] - boxes[..., :2]).prod(-1).sqrt()
    return (2 * SIDE_UNIT / size).clamp(0.15, 1.5) ** 1.5


def _assign_cells(targets: Targets, xs: Tensor, ys: Tensor, spread: float) -> tuple[Tensor, Tensor]:
    """For each cell, (B, h * w): the highest Gaussian there, and the index of its object."""
    boxes = targets.boxes
    centres = (boxes[..., :2] + boxes[..., 2:]) / 2
    spreads = ((boxes[..., 2:] - boxes[..., :2]) * spread).clamp(min=MIN_SPREAD)

    def compute_profile(cells: Tensor, axis: int) -> Tensor:
        squares = ((cells - centres[..., axis, None] - 1e-3) / spreads[..., axis, None]) ** 2
        return torch.exp((squares.amin(2, keepdim=True) - squares) / 2)  # Exactly 1 at the peak.

    horizontal = compute_profile(xs, 0) * (targets.classes >= 0)[..., None]
    return (compute_profile(ys, 1)[..., :, None] * horizontal[..., None, :]).flatten(2).max(1)
