"""Layers and losses that several networks share."""

from collections.abc import Callable
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from phytolens.core.class_map import UNKNOWN
from phytolens.core.errors import InputError, format_option
from phytolens.networks.base import Targets


def conv_bn_act(
    inputs: int,
    outputs: int,
    kernel: int = 3,
    stride: int = 1,
    dilation: int = 1,
    groups: int = 1,
    activation: Callable[[], nn.Module] = nn.ReLU,
) -> nn.Sequential:
    padding = dilation * (kernel // 2)
    conv = nn.Conv2d(inputs, outputs, kernel, stride, padding, dilation, groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), activation())


def build_encoder(name: str, pretrained: bool, **options: Any) -> Any:
    """A timm model. Its weights are downloaded only if `pretrained` asks for them."""
    # timm also takes hub addresses as names, and a name may come from a model file.
    if ":" in name or not timm.is_model(name):
        raise InputError(f"{name!r} is not an encoder that timm knows.")
    try:
        return timm.create_model(name, pretrained=pretrained, **options)
    except (OSError, RuntimeError) as error:
        if not pretrained:
            raise
        raise InputError(
            f"The pretrained weights of {name} could not be downloaded from huggingface.co "
            f"({type(error).__name__}). Check the connection, pass a model file as "
            f"{format_option('from_')}, or pass {format_option('pretrained', False)}."
        ) from error


def upsample(features: Tensor, factor: float) -> Tensor:
    return functional.interpolate(features, scale_factor=float(factor), mode="bilinear")


def compute_class_map_loss(scores: Tensor, targets: Targets, dice: float = 0.0) -> Tensor:
    """Cross-entropy over known pixels, plus `dice` times the Dice loss of the classes present.

    Scores of any resolution are brought to the labels' size. With no known pixel the loss is 0.
    """
    labels = targets.class_map
    assert labels is not None
    scores = scores.float().contiguous()
    if scores.shape[-2:] != labels.shape[-2:]:
        scores = functional.interpolate(scores, labels.shape[-2:], mode="bilinear")
    valid_mask = labels != UNKNOWN
    indices = labels * valid_mask
    weights = valid_mask.float()
    if targets.class_weights is not None:
        weights = weights * targets.class_weights[indices]
    log_probabilities = scores.log_softmax(1)
    log_likelihood = log_probabilities.gather(1, indices[:, None])[:, 0]
    loss = -(log_likelihood * weights).sum() / weights.sum().clamp(min=1e-6)
    if not dice:
        return loss
    classes = torch.arange(scores.shape[1], device=scores.device).view(1, -1, 1, 1)
    one_hot = labels[:, None] == classes
    probabilities = log_probabilities.exp() * valid_mask[:, None]
    intersection, labelled = (probabilities * one_hot).sum((0, 2, 3)), one_hot.sum((0, 2, 3))
    dice_loss = 1 - 2 * intersection / (probabilities.sum((0, 2, 3)) + labelled).clamp(min=1)
    present = labelled > 0
    return loss + dice * (dice_loss * present).sum() / present.sum().clamp(min=1)
