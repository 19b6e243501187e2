"""From a torch network to a model file, and back."""

import io
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import numpy_helper

from phytolens.core.errors import InputError
from phytolens.core.spec import ModelSpec
from phytolens.formats.model_file import read_model, resolve_model, write_model
from phytolens.networks.base import Network
from phytolens.training.checkpoint import restore_network
from phytolens.training.quantisation import (
    index_consumers,
    quantise_activations,
    quantise_weights,
)
from phytolens.training.torch_model import DeployedNetwork

OPSET = 18
PREFIX = "network."
TRANSPOSED = ".T"


def export(
    network: Network,
    spec: ModelSpec,
    path: str | Path,
    calibration: Sequence[np.ndarray] | None = None,
    weights_only: bool = False,
) -> ModelSpec:
    """Write the model file, and return the spec that it holds.

    With `calibration`, uint8 images at the model's scale, the arithmetic is int8. With
    `weights_only` just the stored weights are. The network is left on the CPU.
    """
    deployed = DeployedNetwork(network, spec).cpu().eval()
    weights = deployed.state_dict()
    if not all(value.isfinite().all() for value in weights.values()):
        raise InputError("The network's weights are not finite, so no model file was written.")
    precision = "int8-weights" if weights_only else "int8" if calibration else "f32"
    spec = replace(
        spec,
        stride=network.stride,
        fixed_side=network.fixed_side,
        precision=precision,
    )
    graph = _trace_graph(deployed, spec)
    _fold_transposes(graph.graph)
    if calibration and not weights_only:
        graph = quantise_activations(graph, spec, calibration, network.float_layers)
    if precision != "f32":
        quantise_weights(graph.graph)
    # What only training uses is not in the traced graph, but fine-tuning needs it.
    present = _read_named_weights(graph.graph)
    graph.graph.initializer.extend(
        numpy_helper.from_array(value.contiguous().numpy(), name)
        for name, value in weights.items()
        if name not in present
    )
    write_model(Path(path), graph, spec)
    return spec


def load_network(name_or_path: str | Path) -> tuple[Network, ModelSpec]:
    """Rebuild the torch network of a model file, from 8-bit weights too. Needs no download."""
    path = resolve_model(name_or_path)
    graph, spec = read_model(path)
    weights = {
        name.removeprefix(PREFIX): torch.tensor(value)
        for name, value in _read_named_weights(graph.graph).items()
    }
    try:
        return restore_network(spec, weights), spec
    except (RuntimeError, TypeError) as error:
        raise InputError(f"{path}: the weights do not fit the network {spec.network}.") from error


def _trace_graph(deployed: DeployedNetwork, spec: ModelSpec) -> onnx.ModelProto:
    side = spec.fixed_side or 4 * spec.stride
    noise = torch.Generator().manual_seed(0)
    image = torch.randint(256, (1, side, side, 3), dtype=torch.uint8, generator=noise)
    with torch.no_grad():
        names = list(deployed(image))
    dynamic_axes = {
        name: {2: "rows", 3: "columns"} if name in ("class_scores", "canopy") else {0: "n"}
        for name in names
    }
    if not spec.fixed_side:
        dynamic_axes["image"] = {1: "height", 2: "width"}
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            deployed,
            (image,),
            buffer,  # type: ignore[arg-type]
            input_names=["image"],
            output_names=names,
            dynamic_axes=dynamic_axes,
            opset_version=OPSET,
            do_constant_folding=False,  # Folding would lose batch norm and the parameters' names.
            dynamo=False,
        )
    return onnx.load_model_from_string(buffer.getvalue())


def _fold_transposes(graph: onnx.GraphProto) -> None:
    """Store linear layers' matrices as they are multiplied, so that they count as weights."""
    initializers = {tensor.name: tensor for tensor in graph.initializer}
    consumers = index_consumers(graph)
    for name, tensor in initializers.items():
        node, *others = consumers.get(name, [None])
        if node and node.op_type == "Transpose" and len(tensor.dims) == 2 and not others:
            matrix = numpy_helper.to_array(tensor).T
            tensor.CopyFrom(numpy_helper.from_array(matrix, name + TRANSPOSED))
            for consumer in consumers[node.output[0]]:
                consumer.input[list(consumer.input).index(node.output[0])] = tensor.name
            graph.node.remove(node)


def _read_named_weights(graph: onnx.GraphProto) -> dict[str, np.ndarray]:
    values = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for node in graph.node:
        if node.input and node.input[0].startswith(PREFIX) and node.input[0] in values:
            source = values[node.input[0]]
            if node.op_type == "DequantizeLinear":
                axis = onnx.helper.get_node_attr_value(node, "axis") % source.ndim
                scales = values[node.input[1]].reshape(-1, *[1] * (source.ndim - axis - 1))
                values[node.input[0]] = source * scales
            elif node.op_type == "Identity":
                values[node.output[0]] = source
    return {
        name.removesuffix(TRANSPOSED): value.T if name.endswith(TRANSPOSED) else value
        for name, value in values.items()
        if name.startswith(PREFIX)
    }
