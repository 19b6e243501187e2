"""A torch network behind the same interface as a model file."""

import numpy as np
import torch
from torch import Tensor, nn

from phytolens.core.errors import InputError, format_option
from phytolens.core.spec import ModelSpec
from phytolens.inference.model import Model
from phytolens.networks.base import Network


class DeployedNetwork(nn.Module):
    """The whole graph of a model file: 8-bit pixels in, decoded outputs out."""

    def __init__(self, network: Network, spec: ModelSpec) -> None:
        super().__init__()
        self.network, self.spec = network, spec

    def forward(self, image: Tensor) -> dict[str, Tensor]:
        return self.network(normalise_images(image.permute(0, 3, 1, 2).float(), self.spec))


def normalise_images(images: Tensor, spec: ModelSpec) -> Tensor:
    """From (B, 3, H, W) floats between 0 and 255."""
    mean, std = (torch.tensor(v).view(1, 3, 1, 1).to(images.device) for v in (spec.mean, spec.std))
    return (images - mean) / std


def choose_device(name: str = "auto") -> torch.device:
    availability = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
        "cpu": True,
    }
    if name == "auto":
        name = next(kind for kind, is_available in availability.items() if is_available)
    if not availability.get(name):
        raise InputError(
            f"torch finds no {name} device here. Omit {format_option('device')}, or use cpu."
        )
    return torch.device(name)


def has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def as_model(network: Network, spec: ModelSpec) -> Model:
    """Predict with `network` on its current device. This puts it in evaluation mode."""
    deployed = DeployedNetwork(network, spec).eval()

    @torch.inference_mode()
    def run(image: np.ndarray) -> dict[str, np.ndarray]:
        device = next(network.parameters()).device
        outputs = deployed(torch.tensor(image, device=device)[None])
        return {
            name: (value.float() if value.is_floating_point() else value).cpu().numpy()
            for name, value in outputs.items()
        }

    return Model(spec, run)
