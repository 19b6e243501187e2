"""The settings of a training run."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Augmentation:
    scale: tuple[float, float] = (0.75, 1.35)
    stretch: float = 0.1
    """The maximum log ratio of the horizontal and vertical scales."""
    flip: bool = True
    overhead: bool = False
    """The view is from above, so rotations by multiples of 90° are allowed."""
    rotation_deg: float = 0.0
    brightness: float = 0.25
    colour: float = 0.5
    """Strength of contrast, gamma, saturation, hue and cast changes; 1 is strong."""
    degrade: float = 0.0
    """The fraction of crops that get each of blur, sharpening, haze and noise."""
    coarsen: float = 0.0
    """The fraction of crops that are resampled as if their GSD were up to 4.5 times larger."""
    mosaic: bool = False
    """Fill the part of a crop that its image does not cover with crops of other images."""


@dataclass(frozen=True)
class Recipe:
    steps: int = 2000
    batch: int = 8
    accumulate: int = 1
    """Batches whose gradients make one step, where a larger batch would not fit in memory."""
    crop: tuple[int, int] = (256, 256)
    """Width and height."""
    optimizer: Literal["adamw", "adam", "sgd"] = "adamw"
    learning_rate: float = 1.5e-3
    encoder_rate: float = 1.0
    """The learning rate of `network.encoder`, as a multiple of the others'."""
    momentum: float = 0.9
    weight_decay: float = 0.05
    decay_only: str = ""
    """If set, only parameters whose names start so are decayed."""
    schedule: Literal["cosine", "poly", "steps"] = "cosine"
    drops: tuple[float, ...] = ()
    """For `steps`: the fractions of the run after which the rate falls to a tenth."""
    warmup: float = 0.05
    average_weights: bool = True
    freeze_norm: bool = False
    """Keep the encoder's batch norm statistics, as small batches and short fine-tuning need."""
    class_weights: Literal["none", "median-frequency", "sqrt-median-frequency"] = "none"
    augmentation: Augmentation = field(default_factory=Augmentation)
    validations: int = 6
    """How many times in the run to score on validation data."""
    seed: int = 0
