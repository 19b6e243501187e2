"""Candidate model files, each evaluated as exported, in the runtime that will run it."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from phytolens.core.class_map import UNKNOWN, ClassMap
from phytolens.core.errors import format_option
from phytolens.core.sample import Example
from phytolens.core.spec import ModelSpec
from phytolens.inference.model import Model, load_model
from phytolens.networks.base import Network
from phytolens.training.export import export
from phytolens.training.torch_model import as_model
from phytolens.training.validation import Evaluation, evaluate_examples, validate

log = logging.getLogger(__name__)

PARITY_IMAGE_COUNT = 32
CALIBRATION_IMAGE_COUNT = 12


@dataclass(frozen=True, eq=False)
class Candidate:
    model: Model
    examples: Sequence[Example]
    evaluation: Evaluation

    @classmethod
    def from_file(cls, path: Path, examples: Sequence[Example], workers: int | None) -> Candidate:
        model = load_model(path, workers=workers)
        return cls(model, examples, evaluate_examples(model, examples))

    @property
    def score(self) -> float:
        """At the model's own threshold."""
        return self.evaluation.compute_score(self.model.spec.threshold)

    def with_spec(self, spec: ModelSpec) -> Candidate:
        evaluation = replace(self.evaluation, spec=spec)
        return Candidate(replace(self.model, spec=spec), self.examples, evaluation)

    def tune_threshold(self) -> Candidate:
        return self.with_spec(
            replace(self.model.spec, threshold=self.evaluation.find_best().threshold)
        )


@dataclass(frozen=True, eq=False)
class Exporter:
    directory: Path
    training: Sequence[Example]
    validation: Sequence[Example]
    workers: int | None

    def export_candidate(self, network: Network, spec: ModelSpec, int8: bool) -> Candidate:
        indices = np.random.default_rng(0).permutation(len(self.training))[:CALIBRATION_IMAGE_COUNT]
        path = self.directory / f"{'int8' if int8 else 'f32'}.onnx"
        export(network, spec, path, [self.training[i].pixels for i in indices] if int8 else None)
        return Candidate.from_file(path, self.validation, self.workers).tune_threshold()

    def export_int8_if_accurate(self, network: Network, spec: ModelSpec) -> Candidate:
        """int8, unless that lowers the validation score."""
        torch_score = validate(as_model(network, spec), self.validation[:PARITY_IMAGE_COUNT]).score
        candidate = self.export_candidate(network, spec, int8=True)
        score = candidate.evaluation.take(PARITY_IMAGE_COUNT).find_best().score
        # F1 moves in steps of a whole object, so it is allowed more than IoU.
        if score >= torch_score - (0.005 if spec.task == "class_map" else 0.01):
            return candidate
        log.info(
            "8-bit arithmetic lowers the score from %.4f to %.4f, so the model stays in f32. "
            "%s accepts that, for a smaller and faster model.",
            torch_score,
            score,
            format_option("precision", "int8"),
        )
        return self.export_candidate(network, spec, int8=False)


def select_candidate(start: Candidate, trained: Candidate) -> Candidate:
    """`trained`, unless the starting model does better, as it is or with a new threshold."""
    # The smoothed score, which is the steadier, decides between those that are no worse.
    if trained.score >= start.score and (
        trained.evaluation.find_best().score >= start.evaluation.find_best().score
    ):
        return trained
    return max(start, start.tune_threshold(), key=lambda candidate: candidate.score)


def remap_classes(examples: Sequence[Example], indices: Sequence[int]) -> list[Example]:
    """With class `i` numbered `indices[i]`."""
    table = np.full(max(UNKNOWN + 1, len(indices)), UNKNOWN)
    table[: len(indices)] = indices

    def remap(example: Example) -> Example:
        objects, class_map = example.objects, example.class_map
        return replace(
            example,
            objects=objects and replace(objects, classes=table[objects.classes]),
            class_map=class_map and ClassMap(table.astype(np.uint8)[class_map.indices]),
        )

    return list(map(remap, examples))
