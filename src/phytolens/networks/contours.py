"""A head that traces each object's outline by sampling dense maps along rays from its centre."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from phytolens.networks.backbone import FEATURE_STRIDE
from phytolens.networks.base import Targets
from phytolens.networks.centre_loss import measure_ray_lengths
from phytolens.networks.centres import get_directions

RAY_COUNT = 24
SAMPLE_RADII = (0.35, 0.55, 0.72, 0.88, 1.04, 1.2, 1.4)
"""Positions along a ray, where the ellipse in the box is at 1."""
SURFACE_CHANNELS = 4
"""The canopy logit, one learned scalar, and a learned vector that is projected on each ray."""
HIDDEN_WIDTH = 24
BOX_JITTER = 0.08
OBJECTS_PER_CROP = 48


class ContourHead(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.hidden = nn.Linear(3 * len(SAMPLE_RADII) + 1, HIDDEN_WIDTH)
        self.neighbours = nn.Linear(3 * HIDDEN_WIDTH, HIDDEN_WIDTH)
        self.length = nn.Linear(HIDDEN_WIDTH, 1)

    def forward(self, surface: Tensor, boxes: Tensor) -> Tensor:
        """(B, N, RAY_COUNT) ray lengths for (B, N, 4) boxes, from (B, 4, h, w) maps."""
        directions = get_directions(RAY_COUNT, boxes)
        offsets = directions[:, None] * boxes.new_tensor(SAMPLE_RADII)[:, None]
        centres, radii = (
            (boxes[..., :2] + boxes[..., 2:]) / 2,
            (boxes[..., 2:] - boxes[..., :2]) / 2,
        )
        points = centres[:, :, None] + radii[:, :, None] * offsets.flatten(0, 1)
        height, width = surface.shape[2:]
        grid = torch.stack([points[..., 0] / width, points[..., 1] / height], -1)
        samples = functional.grid_sample(
            surface, grid * (2 / FEATURE_STRIDE) - 1, padding_mode="border", align_corners=False
        )
        shape = (samples.shape[0], SURFACE_CHANNELS, -1, RAY_COUNT, len(SAMPLE_RADII))
        canopy, edge, x, y = samples.reshape(shape).unbind(1)
        size = (radii.mean(2).clamp(min=1).log() - 2.5)[:, :, None, None] + torch.zeros_like(
            edge[..., :1]
        )
        outward = x * directions[:, :1] + y * directions[:, 1:]
        hidden = self.hidden(torch.cat([(canopy / 2).tanh(), edge, outward, size], 3)).relu()
        window = torch.cat([hidden.roll(1, 2), hidden, hidden.roll(-1, 2)], 3)
        return 1 + self.length(self.neighbours(window).relu())[..., 0].float()

    def compute_loss(self, surface: Tensor, targets: Targets) -> Tensor:
        """L1 error of the rays of outlined labels, in boxes jittered as predicted boxes are."""
        has_outline = targets.rings[:, :, 0, 0].isfinite()
        order = (torch.rand_like(targets.confidence) + ~has_outline).argsort(1)
        order = order[:, :OBJECTS_PER_CROP]
        boxes = targets.boxes.take_along_dim(order[..., None], 1)
        sizes = (boxes[..., 2:] - boxes[..., :2]).repeat(1, 1, 2)
        boxes = boxes + BOX_JITTER * sizes * torch.randn_like(boxes).clamp(-2, 2)
        rings = targets.rings.take_along_dim(order[..., None, None], 1)
        expected = measure_ray_lengths(rings, boxes, RAY_COUNT)
        weights = (expected.amin(2) > 0) * sizes[..., 0]
        errors = (self(surface, boxes) - expected).abs().mean(2)
        return (weights * errors).sum() / weights.sum().clamp(min=1)
