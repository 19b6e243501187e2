"""The model file: one ONNX file with its specification in the metadata. See docs/model-file.md."""

import hashlib
import json
from dataclasses import asdict
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from google.protobuf.message import DecodeError

from phytolens.core.errors import InputError
from phytolens.core.spec import ModelSpec

if TYPE_CHECKING:
    import onnx

FORMAT_VERSION = 1
METADATA_KEY = "phytolens"
MAX_BYTES = 2**31  # The size limit of an ONNX message.
WEIGHTS_DIRECTORY = Path(__file__).parents[1] / "weights"


def list_bundled_models() -> dict[str, Path]:
    return {path.stem: path for path in sorted(WEIGHTS_DIRECTORY.glob("*.onnx"))}


def resolve_model(name_or_path: str | Path) -> Path:
    """Return the file for a path or by a bundled model's name."""
    bundled = list_bundled_models()
    if isinstance(name_or_path, str) and name_or_path in bundled:
        return bundled[name_or_path]
    if Path(name_or_path).is_file():
        return Path(name_or_path)
    if str(name_or_path) in bundled:
        return bundled[str(name_or_path)]
    raise InputError(
        f"{name_or_path}: no such model file. The bundled models are: {', '.join(bundled)}."
    )


def hash_model(path: Path) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def spec_to_json(spec: ModelSpec) -> str:
    return json.dumps({"format_version": FORMAT_VERSION, **asdict(spec)})


def spec_from_json(text: str, path: Path) -> ModelSpec:
    try:
        fields = json.loads(text)
        if (version := fields.pop("format_version")) > FORMAT_VERSION:
            raise InputError(
                f"{path} has model format {version}, and this phytolens reads up to "
                f"{FORMAT_VERSION}. Upgrade phytolens."
            )
        fields |= {name: tuple(value) for name, value in fields.items() if isinstance(value, list)}
        return ModelSpec(**fields)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path}: the model's metadata is invalid ({error}).") from error


def read_model(path: Path) -> tuple[onnx.ModelProto, ModelSpec]:
    message = (
        f"{path} is not a phytolens model file, or is truncated. `phytolens train` creates one."
    )
    if Path(path).stat().st_size >= MAX_BYTES:
        raise InputError(message)
    try:
        graph = _load_schema().ModelProto.FromString(Path(path).read_bytes())
    except DecodeError as error:
        raise InputError(message) from error
    metadata = {entry.key: entry.value for entry in graph.metadata_props}
    if METADATA_KEY not in metadata:
        raise InputError(message)
    if _has_external_data(graph.graph):
        raise InputError(f"{path} refers to weights in other files; a model must be one file.")
    return graph, spec_from_json(metadata[METADATA_KEY], path)


def read_spec(path: Path) -> ModelSpec:
    return read_model(path)[1]


def write_model(path: Path, graph: onnx.ModelProto, spec: ModelSpec) -> None:
    import onnx

    from phytolens.formats.output_files import atomic_write

    onnx.helper.set_model_props(graph, {METADATA_KEY: spec_to_json(spec)})
    with atomic_write(Path(path)) as temporary:
        temporary.write_bytes(graph.SerializeToString())


def write_spec(path: Path, spec: ModelSpec) -> None:
    """Replace a model file's metadata, such as its threshold or card."""
    write_model(path, read_model(path)[0], spec)


@cache
def _load_schema() -> Any:
    """ONNX's message classes alone. Its package takes 0.4 s to import, a third of a small run."""
    package = find_spec("onnx")
    spec = package and PathFinder.find_spec("onnx.onnx_ml_pb2", package.submodule_search_locations)
    assert spec and spec.loader
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _has_external_data(graph: onnx.GraphProto) -> bool:
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    tensors = [*graph.initializer, *(attribute.t for attribute in attributes)]
    return any(tensor.external_data for tensor in tensors) or any(
        _has_external_data(attribute.g) for attribute in attributes if attribute.HasField("g")
    )
