"""The optimiser, the schedule and the class weights of a recipe."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from phytolens.core.sample import Example
from phytolens.training.recipe import Recipe


def is_encoder_parameter(name: str) -> bool:
    return "encoder" in name.split(".")


def build_optimizer(network: nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
    """Each group has a `rate_factor` of the recipe's rate. Norms and biases are not decayed."""
    members: dict[tuple[float, float], list[nn.Parameter]] = {}
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            rate_factor = recipe.encoder_rate if is_encoder_parameter(name) else 1.0
            decayed = parameter.ndim > 1 and name.startswith(recipe.decay_only)
            members.setdefault((rate_factor, recipe.weight_decay * decayed), []).append(parameter)
    groups: list[dict[str, Any]] = [
        {"params": parameters, "rate_factor": rate_factor, "weight_decay": decay}
        for (rate_factor, decay), parameters in members.items()
    ]
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(groups, recipe.learning_rate, recipe.momentum)
    kind = torch.optim.AdamW if recipe.optimizer == "adamw" else torch.optim.Adam
    return kind(groups, recipe.learning_rate, fused=True)


def learning_rate(recipe: Recipe, progress_fraction: float) -> float:
    """The rate at `progress_fraction` of the run."""
    decay = {
        "cosine": (1 + math.cos(math.pi * progress_fraction)) / 2,
        "poly": (1 - progress_fraction) ** 0.9,
        "steps": 0.1 ** sum(progress_fraction >= drop for drop in recipe.drops),
    }[recipe.schedule]
    warmup_factor = min(1.0, 0.05 + progress_fraction / recipe.warmup) if recipe.warmup else 1.0
    return recipe.learning_rate * decay * warmup_factor


def class_weights(examples: Sequence[Example], class_count: int, kind: str) -> np.ndarray | None:
    """Median frequency over each class's own; a class that never occurs gets 0.

    A class's frequency is its pixels over all labelled pixels of the images that contain it.
    """
    maps = [example.class_map for example in examples if example.class_map is not None]
    if kind == "none" or not maps:
        return None
    counts = np.array([class_map.pixel_counts(class_count) for class_map in maps])
    image_totals = ((counts > 0) * counts.sum(1, keepdims=True)).sum(0)
    present = image_totals > 0
    frequencies = counts.sum(0)[present] / image_totals[present]
    weights = np.zeros(class_count)
    weights[present] = np.median(frequencies) / frequencies
    return np.sqrt(weights) if kind == "sqrt-median-frequency" else weights
