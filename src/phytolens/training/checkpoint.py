"""Training state and weights on disk, as safetensors."""

import json
from pathlib import Path
from typing import Any

from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from phytolens.core.spec import ModelSpec
from phytolens.formats.model_file import spec_from_json, spec_to_json
from phytolens.formats.output_files import atomic_write
from phytolens.networks.base import Network
from phytolens.networks.catalogue import build_network

Tensors = dict[str, Tensor]


def save_groups(path: Path, groups: dict[str, Tensors], metadata: dict[str, Any]) -> None:
    """Write named groups of tensors, and JSON metadata, atomically."""
    tensors = {
        f"{group}/{name}": tensor.detach().to("cpu", copy=True).contiguous()
        for group, members in groups.items()
        for name, tensor in members.items()
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as temporary:
        save_file(tensors, temporary, {"metadata": json.dumps(metadata)})


def load_groups(path: Path) -> tuple[dict[str, Tensors], dict[str, Any]]:
    groups: dict[str, Tensors] = {}
    with safe_open(path, "pt") as file:
        for key in file.keys():  # noqa: SIM118 (the file is no mapping)
            group, name = key.split("/", 1)
            groups.setdefault(group, {})[name] = file.get_tensor(key)
        return groups, json.loads(file.metadata()["metadata"])


def save_weights(path: str | Path, network: Network, spec: ModelSpec) -> None:
    """Save a network between the steps of a recipe, with its large tensors in half precision."""
    weights = {
        name: value.half() if value.is_floating_point() and value.ndim > 1 else value
        for name, value in network.state_dict().items()
    }
    save_groups(Path(path), {"network": weights}, {"spec": spec_to_json(spec)})


def load_weights(path: str | Path) -> tuple[Network, ModelSpec]:
    groups, metadata = load_groups(Path(path))
    spec = spec_from_json(metadata["spec"], Path(path))
    return restore_network(spec, groups["network"]), spec


def restore_network(spec: ModelSpec, weights: Tensors) -> Network:
    network = build_network(spec.network, len(spec.classes), False, **spec.options)
    network.load_state_dict(weights)
    return network.eval()
