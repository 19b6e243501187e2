"""A model file's metadata."""

from dataclasses import dataclass, field
from typing import Any

from phytolens.core.sample import Task


@dataclass(frozen=True)
class ModelSpec:
    """The task, classes, input scale and thresholds of a model. See docs/model-file.md."""

    network: str
    task: Task
    classes: tuple[str, ...]
    options: dict[str, Any] = field(default_factory=dict)
    """The network's keyword arguments."""
    mean: tuple[float, ...] = (123.675, 116.28, 103.53)
    std: tuple[float, ...] = (58.395, 57.12, 57.375)
    """The graph applies `mean` and `std` itself, to 8-bit RGB."""
    gsd: float | None = None
    """The GSD in m/pixel that the network expects; None for photos."""
    source_gsd: float | None = None
    """The resolution of the training imagery, assumed for images that state none."""
    max_gsd: float | None = None
    """The coarsest imagery that the model accepts."""
    image_side: int | None = None
    """Photos are resized so that their longer side is this; None keeps their size."""
    side_limits: tuple[int, int] | None = None
    """Without `image_side`: the range to which a photo's longer side is clamped."""
    stride: int = 32
    """The graph's input sides are multiples of this."""
    fixed_side: int | None = None
    """The only input side that the graph takes, for networks that export at one size."""
    threshold: float = 0.3
    nms_iou: float = 0.25
    part_classes: tuple[str, ...] = ()
    """The classes of the class map, for an instance model that also predicts one."""
    precision: str = "f32"
    card: str = ""

    def compute_scale(self, width: int, height: int, gsd: float | None) -> float:
        """The factor that brings an image to the scale at which this model was trained."""
        gsd = gsd or self.source_gsd
        if self.gsd and gsd:
            return gsd / self.gsd
        long_side = max(width, height)
        min_side, max_side = self.side_limits or (long_side, long_side)
        return (self.image_side or min(max(long_side, min_side), max_side)) / long_side
