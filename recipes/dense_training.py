"""Training on images that stay in device memory, for the `streets` and `growth` recipes.

Cropping and augmentation run on the device, and no step waits for a value from it.
"""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
FOCUS_CELL = 8
"""The side in pixels of the cells from which crop centres are drawn."""
WARMUP_FRACTION = 0.06
VALIDATION_COUNT = 4


def to_device(array: np.ndarray) -> Tensor:
    """Copy `array` to the device without synchronising."""
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    return tensor.pin_memory().to(DEVICE, non_blocking=True) if DEVICE.type == "cuda" else tensor


def to_sample_values(values: np.ndarray) -> Tensor:
    """Convert (B,) or (B, C) values to float32 that broadcasts over (B, C, H, W)."""
    return to_device(np.float32(values).reshape(len(values), -1, 1, 1))


def draw_log_uniform(rng: np.random.Generator, low: float, high: float, count: int) -> np.ndarray:
    return np.exp(rng.uniform(np.log(low), np.log(high), count))


class ImageBank:
    """Images with their label planes, zero-padded to squares of `side` pixels.

    Each of `samples` is uint8 (height, width, planes). The last plane is categorical.
    """

    def __init__(self, samples: Sequence[np.ndarray], side: int) -> None:
        self.side = side
        self.sizes = np.array([sample.shape[1::-1] for sample in samples])
        shape = (len(samples), side, side, samples[0].shape[2])
        self.planes = torch.zeros(shape, dtype=torch.uint8, device=DEVICE)
        for index, sample in enumerate(samples):
            self.planes[index, : sample.shape[0], : sample.shape[1]] = torch.from_numpy(sample)

    def __len__(self) -> int:
        return len(self.planes)

    def sample_crops(
        self, indices: np.ndarray, positions: Tensor, padding_mode: str
    ) -> tuple[Tensor, Tensor]:
        """Return the interpolated planes, from 0 to 1, and the categorical plane.

        `positions` is (B, 2, H, W): the source x and y in pixels of each output pixel.
        """
        planes = self.planes[to_device(indices)].permute(0, 3, 1, 2).float()
        grid = positions.permute(0, 2, 3, 1) * (2 / self.side) - 1
        interpolated, categorical = (
            functional.grid_sample(part, grid, mode, padding_mode, align_corners=False)
            for part, mode in ((planes[:, :-1], "bilinear"), (planes[:, -1:], "nearest"))
        )
        return interpolated / 255, categorical


def draw_focus_point(rng: np.random.Generator, cell_weights: np.ndarray) -> np.ndarray:
    """Draw an (x, y) in pixels with a probability in proportion to its cell's weight."""
    cumulative = np.cumsum(cell_weights.ravel() + 1e-9, dtype=float)
    cell = np.searchsorted(cumulative, rng.random() * cumulative[-1])
    return (np.array(divmod(cell, cell_weights.shape[1]))[::-1] + 0.5) * FOCUS_CELL


def clamp_centres(centres: np.ndarray, sizes: np.ndarray, extents: np.ndarray) -> np.ndarray:
    """Move (B, 2) `centres` so that crops of `extents` lie inside images of `sizes`."""
    margins = np.minimum(extents, sizes) / 2
    return np.clip(centres, margins, sizes - margins)


def build_offsets(width: int, height: int) -> tuple[Tensor, Tensor]:
    """Return each crop pixel's x and y from the crop's centre, each (1, 1, height, width)."""
    x, y = (torch.arange(length, device=DEVICE) + (1 - length) / 2 for length in (width, height))
    rows, columns = torch.meshgrid(y, x, indexing="ij")
    return columns[None, None], rows[None, None]


def transform_offsets(
    x: Tensor, y: Tensor, angles: np.ndarray, zooms: np.ndarray, centres: np.ndarray
) -> Tensor:
    """Rotate offsets, divide them by (B, 2) `zooms` and add `centres`. A negative zoom flips."""
    cos, sin = to_sample_values(np.cos(angles)), to_sample_values(np.sin(angles))
    rotated = torch.cat([cos * x - sin * y, sin * x + cos * y], 1)
    return rotated / to_sample_values(zooms) + to_sample_values(centres)


def draw_smooth_noise(images: Tensor, cell_count: int) -> Tensor:
    """Draw a (B, 1, H, W) normal field with `cell_count` independent values a side."""
    coarse = torch.randn(len(images), 1, cell_count, cell_count, device=DEVICE)
    return functional.interpolate(coarse, images.shape[2:], mode="bilinear")


def convert_hsv(hue_deg: np.ndarray, saturation: np.ndarray, value: np.ndarray) -> np.ndarray:
    """Return (B, 3) RGB between 0 and 1."""
    hsv = np.stack([hue_deg % 360, saturation, value], axis=1, dtype=np.float32)
    return cv2.cvtColor(hsv[None], cv2.COLOR_HSV2RGB)[0]


def recolour_region(images: Tensor, region: Tensor, colours: np.ndarray, opacity: Tensor) -> Tensor:
    """Give each image's `region` the mean colour `colours`, and keep its shading."""
    grey = images.mean(1, keepdim=True) + 0.04
    mean = (grey * region).sum((2, 3), keepdim=True) / (region.sum((2, 3), keepdim=True) + 1e-3)
    recoloured = (grey / mean.clamp(min=0.04)) ** 0.8 * to_sample_values(colours)
    return torch.lerp(images, recoloured.clamp(0, 1), region * opacity)


def augment_colours(rng: np.random.Generator, images: Tensor) -> Tensor:
    """Vary the exposure, white balance, saturation, sharpness and noise of most images."""
    count = len(images)
    strength = rng.choice([0, 0.5, 1, 1.6], count, p=[0.2, 0.35, 0.35, 0.1])

    def draw_factors(deviation: float, channel_count: int = 1) -> np.ndarray:
        return np.exp(rng.normal(0, deviation, (count, channel_count)) * strength[:, None])

    blurred = functional.avg_pool2d(images, 3, 1, 1, count_include_pad=False)
    blur = rng.uniform(-1.2, 1, count) * (rng.random(count) < 0.4)  # Negative values sharpen.
    images = torch.lerp(images, blurred, to_sample_values(blur))
    saturation = draw_factors(0.25) * (rng.random((count, 1)) > 0.02)
    grey = images.mean(1, keepdim=True)
    images = grey + (images - grey) * to_sample_values(saturation)
    gains = to_sample_values(draw_factors(0.2) * draw_factors(0.05, 3))
    images = images.clamp(min=0) ** to_sample_values(draw_factors(0.17)) * gains
    haze = to_sample_values(1 - draw_factors(0.07))
    noise = to_sample_values(draw_log_uniform(rng, 0.002, 0.025, count) * strength)
    images = images * (1 - haze) + 0.6 * haze + noise * torch.randn_like(images)
    return images.clamp(0, 1)


def run_network(
    network: Callable[[Tensor], dict[str, Tensor]],
    images: Tensor,
    mean: Sequence[float],
    std: Sequence[float],
) -> dict[str, Tensor]:
    """Normalise `images`, which lie between 0 and 1, and return float32 outputs."""
    offset, divisor = (to_sample_values(np.array([values]) / 255) for values in (mean, std))
    inputs = ((images - offset) / divisor).contiguous(memory_format=torch.channels_last)
    with torch.autocast(DEVICE.type, torch.bfloat16, enabled=DEVICE.type == "cuda"):
        return {name: output.float().contiguous() for name, output in network(inputs).items()}


def train_until(
    deadline: float,
    network: nn.Module,
    compute_loss: Callable[[], Tensor],
    validate: Callable[[], dict[str, float]],
    weights_path: Path,
    *,
    learning_rate: float,
    encoder_learning_rate: float,
) -> None:
    """Train with AdamW until `deadline`, a `time.time()`. The schedule follows the clock.

    The weights are validated and saved `VALIDATION_COUNT` times, the last time at `deadline`.
    """
    torch.backends.cudnn.benchmark = True
    network.to(DEVICE, memory_format=torch.channels_last).train()
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for name, parameter in network.named_parameters():
        peak_rate = encoder_learning_rate if ".encoder." in name else learning_rate
        groups.setdefault((peak_rate, 0.05 * (parameter.ndim > 1)), []).append(parameter)
    optimizer = torch.optim.AdamW(
        [
            {"params": group, "peak": key[0], "weight_decay": key[1]}
            for key, group in groups.items()
        ],
        betas=(0.9, 0.99),
    )
    parameters = list(network.parameters())
    compute_loss().backward()  # cuDNN selects its algorithms before the schedule starts.
    start, step_count = time.time(), 0
    duration = max(deadline - start, 1e-3)
    for period in range(1, VALIDATION_COUNT + 1):
        losses: list[Tensor] = []
        while (progress := (time.time() - start) / duration) < period / VALIDATION_COUNT:
            factor = min(0.02 + progress / WARMUP_FRACTION, 1, (1 - progress) / 0.8)
            for group in optimizer.param_groups:
                group["lr"] = group["peak"] * factor
            optimizer.zero_grad()
            loss = compute_loss()
            loss.backward()
            nn.utils.clip_grad_norm_(parameters, 2.0)
            optimizer.step()
            losses.append(loss.detach())
        if not losses:
            continue
        step_count += len(losses)
        mean_loss = torch.stack(losses).mean()
        if not mean_loss.isfinite():
            raise FloatingPointError(f"the loss is {mean_loss} by step {step_count}")
        weights = {name: value.cpu().contiguous() for name, value in network.state_dict().items()}
        save_file(weights, weights_path.with_suffix(".partial"))
        weights_path.with_suffix(".partial").replace(weights_path)
        print(f"{time.time() - start:.0f} s, step {step_count}, loss {mean_loss:.3f}", flush=True)
        network.eval()
        torch.backends.cudnn.benchmark = False  # Validation's shapes are not worth tuning for.
        with torch.no_grad():
            print(*(f"{name} {score:.4f}" for name, score in validate().items()), flush=True)
        torch.backends.cudnn.benchmark = True
        network.train()
