"""The user's options for a training run. The plan derives those that are None."""

from dataclasses import dataclass, field
from typing import Any, Literal

View = Literal["overhead", "upright"]
Precision = Literal["int8", "f32"]
TrainingDevice = Literal["auto", "cpu", "cuda", "mps"]


@dataclass(frozen=True)
class TrainingOptions:
    net: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    recipe: str = "default"
    pretrained: bool = True
    minutes: float | None = None
    steps: int | None = None
    batch: int | None = None
    tile: int | None = None
    view: View | None = None
    split_by: str | None = None
    precision: Precision | None = None
    seed: int = 0
    device: TrainingDevice = "auto"
    workers: int | None = None
