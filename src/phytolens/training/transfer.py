"""Starting a network from another's weights, whatever classes and head that one has."""

from collections.abc import Sequence

import torch
from torch import Tensor

from phytolens.core.spec import ModelSpec
from phytolens.metrics.class_matching import match_classes
from phytolens.networks.base import Network
from phytolens.networks.catalogue import build_network


def transfer(source: Network, source_spec: ModelSpec, network: Network, spec: ModelSpec) -> float:
    """Copy the weights that fit, and return the fraction of `network`'s that were copied.

    A class that the source knows keeps its own output. A new one starts from the mean of the
    source's, so a model of trees finds every new species at once, and has only to tell them apart.
    """
    old, new = source.state_dict(), network.state_dict()
    same_task = (spec.task == "class_map") == (source_spec.task == "class_map")
    matches = match_classes(spec.classes, source_spec.classes)
    unchanged = same_task and matches == list(range(len(source_spec.classes)))
    by_class = set() if unchanged else _find_per_class_weights(network, spec)
    copied = {}
    for name in old.keys() & new.keys():
        value: Tensor | None = old[name]
        if name in by_class:
            value = (
                _reorder_classes(old[name], len(source_spec.classes), matches)
                if same_task
                else None
            )
        if value is not None and value.shape == new[name].shape:
            copied[name] = value
    network.load_state_dict(copied, strict=False)
    return sum(map(torch.numel, copied.values())) / sum(map(torch.numel, new.values()))


def _find_per_class_weights(network: Network, spec: ModelSpec) -> set[str]:
    wider = build_network(spec.network, len(spec.classes) + 1, False, **spec.options).state_dict()
    return {
        name for name, value in network.state_dict().items() if value.shape != wider[name].shape
    }


def _reorder_classes(
    value: Tensor, class_count: int, matches: Sequence[int | None]
) -> Tensor | None:
    """Where each class has its own block of rows, those blocks in the new classes' order."""
    if len(value) % class_count:
        return None
    blocks = value.unflatten(0, (class_count, -1))
    return torch.cat([blocks.mean(0) if index is None else blocks[index] for index in matches])
