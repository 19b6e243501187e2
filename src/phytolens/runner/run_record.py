"""The contents of run.json. See docs/outputs.md."""

import json
import platform
import re
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Self

from phytolens import __version__
from phytolens.core.errors import collect_warnings
from phytolens.formats.model_file import hash_model

if TYPE_CHECKING:
    from phytolens.inference.model import Model

_LIBRARIES = ("numpy", "cv2", "PIL", "shapely", "rasterio", "pyogrio", "openvino", "onnxruntime")
_TERMS_SECTION = re.compile(r"^#+ Terms\s*$(.*?)(?=^#|\Z)", re.MULTILINE | re.DOTALL)


def describe_model(model: Model) -> dict[str, object]:
    """Return the `model` entry of run.json: path, hash, metadata, and the terms in its card."""
    metadata = asdict(model.spec)
    terms = " ".join(" ".join(_TERMS_SECTION.findall(metadata.pop("card"))).split())
    return metadata | {
        "path": model.path and str(model.path.absolute()),
        "sha256": model.path and hash_model(model.path),
        "precision": model.precision,
        "terms": terms.replace("**", "") or None,
    }


class RunRecord:
    """What a run did. Enter it first: it starts the timer and collects the warnings.

    Parameters
    ----------
    job
        The command's name.
    inputs
        The files and directories that the user gave. The overwrite guard compares them.
    options
        The options, by keyword.
    model
        The result of `describe_model`. It may be assigned later.

    Attributes
    ----------
    warnings : list of str
        Each distinct `PhytolensWarning` issued inside the context.
    failures : list of str
        One message for each input that was skipped.
    timings : dict
        Seconds by stage.
    """

    def __init__(
        self,
        job: str,
        inputs: Iterable[str | Path],
        options: Mapping[str, object],
        model: Mapping[str, object] | None = None,
    ) -> None:
        self._start_time = time.perf_counter()
        self.job, self.options, self.model = job, dict(options), model
        self.inputs = [Path(path).absolute() for path in inputs]
        self.warnings: list[str] = []
        self.failures: list[str] = []
        self.timings: dict[str, float] = {}

    def __enter__(self) -> Self:
        self._collector = collect_warnings()
        self.warnings = self._collector.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._collector.__exit__(None, None, None)

    @contextmanager
    def time_stage(self, name: str) -> Iterator[None]:
        """Record the duration of the block as the timing `name`."""
        start_time = time.perf_counter()
        yield
        self.timings[name] = round(time.perf_counter() - start_time, 3)

    def to_json(self, **details: object) -> str:
        """Return the text of run.json. `details` add top-level keys, or replace them."""
        timings = self.timings | {"total": round(time.perf_counter() - self._start_time, 3)}
        versions = {"phytolens": __version__, "python": platform.python_version()}
        versions |= {
            name: sys.modules[name].__version__ for name in _LIBRARIES if name in sys.modules
        }
        entries = {
            "job": self.job,
            "inputs": self.inputs,
            "options": self.options,
            "model": self.model,
            "precision": self.model and self.model.get("precision"),
            "warnings": self.warnings,
            "failures": self.failures,
            "timings": {f"{name}_s": seconds for name, seconds in timings.items()},
            "versions": versions,
            # The names of `warnings` and `timings` in version 0.1, which scripts read.
            "notes": self.warnings,
            "timings_s": timings,
        }
        return json.dumps(entries | details, indent=2, default=str) + "\n"
