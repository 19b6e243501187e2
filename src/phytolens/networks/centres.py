"""A head that finds objects by their centres, and reads box and outline at each centre."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from phytolens.networks.backbone import FEATURE_STRIDE
from phytolens.networks.base import SCORE_FLOOR
from phytolens.networks.blocks import conv_bn_act

RAY_COUNT = 16
SIDE_UNIT = 12.0  # Pixels from a centre to a side at an output of 0.


class Maps(NamedTuple):
    """The head's raw outputs, each (B, channels, h, w)."""

    heat: Tensor
    sides: Tensor
    rays: Tensor | None
    surface: Tensor | None = None
    """The canopy logit, then the channels that the contour head reads with it."""


class CentreHead(nn.Module):
    def __init__(
        self, width: int, class_count: int, outlines: bool = False, surface_channels: int = 0
    ) -> None:
        super().__init__()
        self.heat_tower = conv_bn_act(width, width)
        self.shape_tower = conv_bn_act(width, width)
        self.heat = nn.Conv2d(width, class_count, 1)
        self.sides = nn.Conv2d(width, 4, 1)
        self.rays = nn.Conv2d(width, RAY_COUNT, 1) if outlines else None
        self.surface = nn.Conv2d(width, surface_channels, 1) if surface_channels else None
        # OpenVINO 2026.5 fails to compile the int8 graph if one of these biases is exactly 0.
        for layer, bias in ((self.heat, -3.5), (self.sides, 1e-3), (self.rays, 1e-3)):
            if layer is not None and layer.bias is not None:
                nn.init.normal_(layer.weight, std=0.01)
                nn.init.constant_(layer.bias, bias)

    def forward(self, features: Tensor) -> Maps:
        shape = self.shape_tower(features)
        rays, surface = (
            None if layer is None else layer(shape).float() for layer in (self.rays, self.surface)
        )
        heat = self.heat(self.heat_tower(features)).float()
        return Maps(heat, self.sides(shape).float(), rays, surface)


def decode_centres(maps: Maps, size_gain: float = 0.0) -> dict[str, Tensor]:
    """The candidates of the batch's first image: one for each peak of the heat map.

    A large object's centre is less certain, so its peak is lower. `size_gain` compensates: it
    is added to the logit for each factor of e in size.
    """
    best = maps.heat.amax(1, keepdim=True)
    floor = math.log(SCORE_FLOOR / (1 - SCORE_FLOOR))
    peaks = (best >= functional.max_pool2d(best, 3, 1, 1)) & (best > floor)
    cells = torch.nonzero(peaks[0, 0])
    flat = cells[:, 0] * best.shape[3] + cells[:, 1]

    def gather_peaks(values: Tensor) -> Tensor:
        return values[0].flatten(1).index_select(1, flat).T

    heat = gather_peaks(maps.heat)
    points = (torch.stack([cells[:, 1], cells[:, 0]], 1).float() + 0.5) * FEATURE_STRIDE
    boxes = decode_boxes(points, gather_peaks(maps.sides))
    size = ((boxes[:, 2:] - boxes[:, :2]) / (2 * SIDE_UNIT)).log().mean(1)
    scores = (gather_peaks(best)[:, 0] + size_gain * size).sigmoid()
    outputs = {"boxes": boxes, "scores": scores, "classes": heat.argmax(1)}
    if maps.rays is not None:
        outputs["rings"] = build_rings(boxes, 1 + gather_peaks(maps.rays))
    return outputs


def build_rings(boxes: Tensor, lengths: Tensor) -> Tensor:
    """(N, K, 2) ends of K rays from each box's centre, clipped to it. Its ellipse has length 1."""
    directions = get_directions(lengths.shape[1], boxes)
    lengths = torch.minimum(lengths.clamp(min=0.2), 1 / directions.abs().amax(1))
    centres, radii = (boxes[:, :2] + boxes[:, 2:]) / 2, (boxes[:, 2:] - boxes[:, :2]) / 2
    return centres[:, None] + radii[:, None] * lengths[:, :, None] * directions


def decode_boxes(points: Tensor, sides: Tensor) -> Tensor:
    distances = sides.clamp(max=6).exp() * SIDE_UNIT
    return torch.cat([points - distances[..., :2], points + distances[..., 2:]], -1)


def get_directions(count: int, like: Tensor) -> Tensor:
    """(count, 2) evenly spaced unit vectors, on the device of `like`."""
    angles = torch.arange(int(count), device=like.device) * (2 * math.pi / int(count))
    return torch.stack([angles.cos(), angles.sin()], 1)
