"""Back ends that run a model's graph: OpenVINO on a CPU, ONNX Runtime on CUDA."""

import os
from collections.abc import Callable
from queue import LifoQueue
from typing import TYPE_CHECKING, Any

import numpy as np

from phytolens.core.errors import InputError, MissingExtraError, format_option, require_extra

if TYPE_CHECKING:
    import onnx

Runtime = Callable[[np.ndarray], dict[str, np.ndarray]]
"""From one padded (H, W, 3) uint8 image to the graph's outputs. Thread-safe."""


def opt_out_of_telemetry() -> None:
    """Call before importing OpenVINO, NNCF or ONNX Runtime, which report usage otherwise."""
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def count_available_cores() -> int:
    return os.process_cpu_count() or 1


def _expand_stored_weights(graph: onnx.GraphProto) -> None:
    """Turn 8-bit weights back into floats, in the layers whose arithmetic is not 8-bit.

    With more than one stream, OpenVINO 2026.5 gives wrong products from such matrices.
    """
    stored = {tensor.name: tensor for tensor in graph.initializer}
    for node in [node for node in graph.node if node.op_type == "DequantizeLinear"]:
        # Layers with 8-bit arithmetic have a zero point as a third input.
        if len(node.input) == 2 and stored.keys() >= set(node.input):
            weights, scales = (stored[name] for name in node.input)
            quantised = np.frombuffer(weights.raw_data, np.int8).reshape(weights.dims)
            shape = [1] * quantised.ndim
            shape[node.attribute[0].i] = -1
            values = quantised * np.frombuffer(scales.raw_data, "<f4").reshape(shape)
            weights.name, weights.data_type = node.output[0], weights.FLOAT
            weights.raw_data = values.tobytes()
            graph.node.remove(node)


def create_cpu_runtime(graph: onnx.ModelProto, workers: int) -> Runtime:
    opt_out_of_telemetry()
    import openvino

    _expand_stored_weights(graph.graph)
    core = openvino.Core()
    streams = min(workers, count_available_cores())
    settings = {
        # One thread per image: the result then does not depend on the number of workers.
        "NUM_STREAMS": streams,
        "INFERENCE_NUM_THREADS": streams,
        "ENABLE_CPU_PINNING": False,
        "ENABLE_HYPER_THREADING": True,
        # OpenVINO would default to bf16 or f16, which is too coarse for coordinates.
        "INFERENCE_PRECISION_HINT": "f32",
    }
    try:
        compiled = core.compile_model(core.read_model(graph.SerializeToString()), "CPU", settings)
    except RuntimeError as error:
        reason = str(error).strip().splitlines()[-1]
        raise InputError(f"The model's graph cannot be run: {reason}") from error
    names = [output.name for output in graph.graph.output]
    idle: LifoQueue[Any] = LifoQueue()
    for _ in range(streams):
        idle.put(compiled.create_infer_request())

    # OpenVINO binds to NumPy on first use, and two threads that do so at once deadlock.
    openvino.Tensor(np.zeros(1, np.uint8), shared_memory=True)

    def run(image: np.ndarray) -> dict[str, np.ndarray]:
        request = idle.get()
        try:
            outputs = request.infer(image[None], share_inputs=image.flags.writeable)
            return dict(zip(names, outputs.values(), strict=True))
        finally:
            idle.put(request)

    return run


def create_cuda_runtime(graph: onnx.ModelProto) -> Runtime:
    require_extra("cuda", "onnxruntime")
    opt_out_of_telemetry()
    import onnxruntime

    provider = "CUDAExecutionProvider"
    message = (
        "CUDA cannot be used here. It needs an NVIDIA GPU, its driver, and the 'cuda' extra "
        f'(python -m pip install ".[cuda]"). Omit {format_option("device")} to use the CPU.'
    )
    if provider not in onnxruntime.get_available_providers():
        raise MissingExtraError(message)
    onnxruntime.set_default_logger_severity(4)
    onnxruntime.preload_dlls()
    # Inputs vary in size, and an exhaustive search for kernels would run again for each.
    providers = [(provider, {"cudnn_conv_algo_search": "HEURISTIC"})]
    try:
        session = onnxruntime.InferenceSession(
            graph.SerializeToString(), providers=providers, enable_fallback=False
        )
    except Exception as error:  # ONNX Runtime's errors share no narrower base.
        raise InputError(f"{message} ONNX Runtime: {error}") from error
    if provider not in session.get_providers():
        raise InputError(message)
    names = [output.name for output in session.get_outputs()]
    return lambda image: dict(zip(names, session.run(names, {"image": image[None]}), strict=True))
