"""The interface between a network, the training loop and the export."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor, nn

from phytolens.core.sample import Task

SCORE_FLOOR = 0.05
"""Decoding drops candidates below this; no model's threshold is lower."""


@dataclass
class Targets:
    """The labels of a batch of B crops, H by W, with objects padded to N a crop."""

    boxes: Tensor
    """(B, N, 4) corners in pixels, clipped to the crop."""
    classes: Tensor
    """(B, N) indices from 0; -1 is padding."""
    confidence: Tensor
    """(B, N): 1 for a ground-truth label, the score for a model-labelled one."""
    rings: Tensor
    """(B, N, P, 2) points around each object; NaN where it has no whole outline."""
    valid_mask: Tensor
    """(B, H, W) bool: false where an unlabelled object may be."""
    masks: list[Tensor] | None = None
    """For the `instances` task, each crop's (n, H, W) bool masks, without padding."""
    class_map: Tensor | None = None
    """(B, H, W) int64, with `UNKNOWN` where there is no class."""
    class_weights: Tensor | None = None


class Network(nn.Module):
    """Subclasses take `(class_count, *, pretrained=False, **options)`, with JSON options.

    Images are normalised floats, (B, 3, H, W), with sides that are multiples of `stride`.
    """

    task: ClassVar[Task]
    stride: int = 32
    fixed_side: int | None = None
    """Set where the graph exports at one size only."""
    nms_iou: float = 0.25
    float_layers: tuple[str, ...] = ()
    """Names of the modules whose arithmetic must stay in floating point under int8."""

    def loss(self, images: Tensor, targets: Targets) -> Tensor:
        raise NotImplementedError

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        """Decode one image, into the outputs that docs/model-file.md lists."""
        raise NotImplementedError
