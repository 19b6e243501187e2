"""Eight-bit weights and arithmetic for an exported graph."""

import contextlib
import io
import logging
from collections.abc import Sequence
from fnmatch import fnmatchcase

import cv2
import numpy as np
import onnx
from onnx import helper, numpy_helper

from phytolens.core.spec import ModelSpec
from phytolens.inference.runtime import opt_out_of_telemetry

CALIBRATION_SIDE = 512
SMALL_WEIGHT = 40_000
"""Smaller weights stay whole where the arithmetic is float: stems are small, and sensitive."""
WEIGHTED = ("Conv", "ConvTranspose", "MatMul", "Gemm")
SELECTING = ("NonZero", "TopK", "NonMaxSuppression")


def quantise_activations(
    graph: onnx.ModelProto,
    spec: ModelSpec,
    images: Sequence[np.ndarray],
    float_layers: Sequence[str],
) -> onnx.ModelProto:
    """Mark where arithmetic is 8-bit, with ranges measured on `images`."""
    opt_out_of_telemetry()
    # Importing NNCF makes torch warn of a missing CUDA compiler, which nothing here needs.
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)
    import nncf
    import onnxruntime
    from nncf.onnx.quantization.backend_parameters import BackendParameters

    nncf.set_log_level(logging.ERROR)
    onnxruntime.set_default_logger_severity(3)
    dataset = nncf.Dataset([{"image": _make_calibration_input(image, spec)} for image in images])
    settings = nncf.AdvancedQuantizationParameters(
        # Seven-bit weights: a CPU without VNNI saturates on sums of eight-bit products.
        overflow_fix=nncf.OverflowFix.ENABLE,
        disable_bias_correction=True,
        backend_params={BackendParameters.COMPRESS_WEIGHTS: False},
    )
    with contextlib.redirect_stdout(io.StringIO()):  # NNCF's progress bar.
        return nncf.quantize(
            graph,
            dataset,
            preset=nncf.QuantizationPreset.MIXED,
            subset_size=len(images),
            ignored_scope=nncf.Scope(
                names=_find_float_nodes(graph.graph, float_layers), validate=False
            ),
            advanced_parameters=settings,
        )


def quantise_weights(graph: onnx.GraphProto) -> None:
    """Make each weight an int8 initializer, under its own name, that feeds a DequantizeLinear."""
    values = {tensor.name: tensor for tensor in graph.initializer}
    consumers = index_consumers(graph)
    for name, tensor in values.items():
        op_types = {node.op_type for node in consumers.get(name, [])}
        if len(tensor.dims) < 2 or not op_types:
            continue
        weight = numpy_helper.to_array(tensor)
        if op_types == {"QuantizeLinear"}:
            first = consumers[name][0]
            axis = helper.get_node_attr_value(first, "axis") % weight.ndim
            scales = numpy_helper.to_array(values[first.input[1]])
            for node in consumers[name]:
                for reader in consumers[node.output[0]]:
                    reader.input[0] = name
                graph.node.remove(node)
        elif op_types <= set(WEIGHTED) and weight.size > SMALL_WEIGHT:
            axis = 1 if op_types & {"MatMul", "ConvTranspose"} else 0
            others = tuple(a for a in range(weight.ndim) if a != axis)
            scales = np.maximum(np.abs(weight).max(others), 1e-12) / 127
            inputs, output = [name, f"scale/{name}"], f"float/{name}"
            graph.initializer.append(numpy_helper.from_array(scales, inputs[1]))
            graph.node.insert(0, helper.make_node("DequantizeLinear", inputs, [output], axis=axis))
            for node in consumers[name]:
                node.input[list(node.input).index(name)] = output
        else:
            continue
        steps = weight / scales.reshape(-1, *[1] * (weight.ndim - axis - 1))
        quantised = np.clip(steps.round(), -127, 127).astype(np.int8)
        tensor.CopyFrom(numpy_helper.from_array(quantised, name))
    del graph.value_info[:]  # It still gives the weights' old type.


def index_consumers(graph: onnx.GraphProto) -> dict[str, list[onnx.NodeProto]]:
    consumers: dict[str, list[onnx.NodeProto]] = {}
    for node in graph.node:
        for name in node.input:
            consumers.setdefault(name, []).append(node)
    return consumers


def _find_float_nodes(graph: onnx.GraphProto, float_layers: Sequence[str]) -> list[str]:
    """All but the weighted layers that see the whole image, and the nodes between them.

    This leaves normalisation, decoding and whatever follows a selection in floating point.
    """
    patterns = [f"network.{layer}.*" for layer in float_layers]
    # Under layer norm the residual stream has outliers that eight bits cannot hold.
    weighted_only = any(node.op_type == "LayerNormalization" for node in graph.node)
    selected: set[str] = set()
    for node in graph.node:
        if node.op_type in SELECTING or selected.intersection(node.input):
            selected.update(node.output)
    needed: set[str] = set()
    floats = []
    for node in reversed(graph.node):
        exempt = any(fnmatchcase(name, pattern) for name in node.input for pattern in patterns)
        weighted = node.op_type in WEIGHTED and not exempt and node.output[0] not in selected
        feeds = weighted or bool(needed.intersection(node.output))
        if feeds:
            needed.update(node.input)
        exempt |= weighted_only and not weighted
        if exempt or not feeds or not node.name.startswith("/network"):
            floats.append(node.name)
    return floats


def _make_calibration_input(image: np.ndarray, spec: ModelSpec) -> np.ndarray:
    """The image's middle, no larger than the ranges need, in a size that the graph takes."""
    side = spec.fixed_side or CALIBRATION_SIDE
    top, left = (max(0, length - side) // 2 for length in image.shape[:2])
    middle = image[top : top + side, left : left + side]
    below, right = (side - n if spec.fixed_side else -n % spec.stride for n in middle.shape[:2])
    return cv2.copyMakeBorder(middle, 0, below, 0, right, cv2.BORDER_REFLECT)[None]
