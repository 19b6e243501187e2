"""Random changes of light, colour and sharpness, for a whole batch on the training device."""

import torch
from torch import Tensor
from torch.nn import functional

from phytolens.training.recipe import Augmentation

COARSEN_GROUP_COUNT = 8
MAX_COARSEN_FACTOR = 4.5


def jitter_colour(images: Tensor, augmentation: Augmentation) -> Tensor:
    """`images` is (B, 3, H, W) from 0 to 1, and so is the result."""
    count, device = len(images), images.device

    def draw_offset(max_offset: float, channels: int = 1) -> Tensor:
        # Triangular, so that most crops stay near their true look.
        draws = torch.rand(2, count, channels, 1, 1, device=device)
        return (draws[0] - draws[1]) * max_offset

    def draw_strength(max_strength: float) -> Tensor:
        draws = torch.rand(2, count, 1, 1, 1, device=device)
        return (draws[0] < augmentation.degrade) * draws[1] * max_strength

    if strength := augmentation.colour:
        grey = images.mean(1, keepdim=True)
        chroma = images - grey
        hue = draw_offset(0.5 * strength)
        orthogonal = (chroma.roll(1, 1) - chroma.roll(-1, 1)) / 3**0.5
        images = (
            grey + (chroma * hue.cos() + orthogonal * hue.sin()) * draw_offset(0.8 * strength).exp()
        )
        mean = grey.mean((2, 3), keepdim=True)
        images = mean + (images - mean) * draw_offset(0.5 * strength).exp()
        images = images.clamp(1e-4, 1) ** draw_offset(0.5 * strength).exp()
        images = images * draw_offset(0.25 * strength, 3).exp()
    images = images * draw_offset(1.5 * augmentation.brightness).exp()
    if augmentation.degrade:
        blurred = _blur(images)
        images = images + (images - blurred) * draw_strength(1.5)
        images = torch.lerp(images, _blur(blurred), draw_strength(1.5).clamp(max=1))
        images = torch.lerp(images, 0.8 + draw_offset(0.1, 3), draw_strength(0.4))
        images = images + torch.randn_like(images) * draw_strength(0.04)
    return _coarsen(images, augmentation.coarsen).clamp(0, 1)


def _coarsen(images: Tensor, fraction: float) -> Tensor:
    """Downsample and upsample `fraction` of the batch, in groups that share one factor."""
    if not fraction:
        return images
    groups = list(images.chunk(COARSEN_GROUP_COUNT))
    size = images.shape[2:]
    for index, (draw, exponent, kernel) in enumerate(torch.rand(len(groups), 3).tolist()):
        if draw < fraction:
            coarse_size = [round(side / MAX_COARSEN_FACTOR**exponent) for side in size]
            coarse = functional.interpolate(
                groups[index], coarse_size, mode="bilinear", antialias=True
            )
            mode = "bilinear" if kernel < 0.5 else "bicubic"
            groups[index] = functional.interpolate(coarse, size, mode=mode)
    return torch.cat(groups)


def _blur(images: Tensor) -> Tensor:
    padded = functional.pad(images, (1, 1, 1, 1), mode="replicate")
    return functional.avg_pool2d(functional.avg_pool2d(padded, 2, 1), 2, 1)
