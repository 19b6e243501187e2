"""`phytolens evaluate`: score a model, or a file of predictions, against labels."""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from phytolens import __version__
from phytolens.core.class_map import UNKNOWN, ClassMap
from phytolens.core.errors import InputError, collect_warnings, emit_warning, format_option
from phytolens.core.objects import Objects
from phytolens.core.sample import LabelSet, Sample
from phytolens.formats.labels import LabelFormat, read_labels
from phytolens.formats.model_file import hash_model, list_bundled_models
from phytolens.formats.output_files import atomic_write
from phytolens.inference.model import Model, load_model
from phytolens.inference.samples import (
    apply_default_gsd,
    has_outlines,
    map_samples,
    predict_class_map,
    predict_objects,
)
from phytolens.jobs.options import Fraction, PositiveInteger, PositiveNumber, validate_options
from phytolens.metrics.class_matching import match_classes
from phytolens.metrics.confusion import ConfusionMatrix
from phytolens.metrics.scorecard import (
    METRIC_TITLES,
    ImageOverlaps,
    Scorecard,
    format_metric,
    score_class_maps,
    score_objects,
)
from phytolens.reports.text_table import format_text_table
from phytolens.runner.overwrite_guard import check_overwrite
from phytolens.runner.run_result import RunResult

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)

_JSON_START = '{\n  "phytolens_evaluation":'


@dataclass(frozen=True, eq=False)
class EvaluateResult(RunResult):
    """The result of `evaluate`. `table` has a row of metrics for each image.

    Attributes
    ----------
    scores : Scorecard
        The metrics: `overall`, `by_class` and `by_image`.
    output : pathlib.Path or None
        The JSON file that was written.
    """

    scores: Scorecard
    output: Path | None = None

    def _load_table(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame([{"image_path": name, **row} for name, row in self.scores.by_image])

    def __str__(self) -> str:
        overall = [
            [METRIC_TITLES[key], format_metric(value)] for key, value in self.scores.overall.items()
        ]
        parts = [
            format_text_table(["Images", f"{len(self.scores.by_image):,}"], overall),
            format_text_table(*self.scores.class_table()),
        ]
        return "\n\n".join(parts + [f"Written to {self.output}"] * bool(self.output))


@validate_options
def evaluate(
    model: str | Path | Model,
    data: str | Path,
    *,
    output: str | Path | None = None,
    images: str | Path | None = None,
    format: LabelFormat | None = None,
    label_column: str | None = None,
    bands: str | Sequence[int] | None = None,
    split: str | None = None,
    threshold: Fraction | None = None,
    gsd: PositiveNumber | None = None,
    tta: bool = False,
    device: Literal["cpu", "cuda"] = "cpu",
    workers: PositiveInteger | None = None,
    overwrite: bool = False,
) -> EvaluateResult:
    """Score a model, or a file of predictions, against labels.

    Parameters
    ----------
    model
        A model file, a bundled model's name, or predictions in any label format.
    data
        A labelled dataset, in any label format.
    output
        The JSON file to write, or a directory for evaluation.json.
    images
        The image directory, or one image, if the images are not beside the labels.
    format
        The label format to read, where a directory holds several.
    label_column
        The column of a layer or a table that holds the class.
    bands
        The numbers of the red, green and blue bands, such as 3,2,1, where the file has no tags.
    split
        The split to score: train, val, test or all. With several, defaults to test, or else val.
    threshold
        The minimum score for precision, recall and F1. Defaults to the model's; for a file of
        predictions, to 0.
    gsd
        Ground sample distance in m/pixel, for images without a CRS.
    tta
        Average the predictions for four flips. The network takes four times as long.
    device
        Where the network runs.
    workers
        How many cores to use. Defaults to all.
    overwrite
        Replace an output file that is not an earlier evaluation.

    Returns
    -------
    EvaluateResult
    """
    sources = [Path(path).resolve() for path in (model, data) if not isinstance(path, Model)]
    target = None if output is None else _resolve_output(Path(output), overwrite, sources)
    is_model = isinstance(model, Model) or _is_model(model)
    loaded = load_model(model, device, workers).with_tta(tta) if is_model else None
    record: dict[str, object] = {"phytolens_evaluation": __version__, "data": str(data)}
    with collect_warnings() as warnings:
        labels = read_labels(
            data,
            images,
            classes=loaded.spec.classes if loaded else None,
            format=format,
            label_column=label_column,
            bands=bands,
            needs_images=is_model,
        )
        selected = replace(
            labels, samples=apply_default_gsd(_select_split(labels.samples, split), gsd)
        )
        if loaded is None:
            predictions = read_labels(
                str(model), labels.samples, classes=labels.classes, needs_images=False
            )
            scores = _score_file(predictions, selected, threshold or 0.0)
            record |= {"predictions": str(model), "threshold": threshold}
        else:
            threshold = loaded.spec.threshold if threshold is None else threshold
            scores = _score_model(loaded, selected, threshold)
            record["model"] = str(loaded.path if isinstance(model, Model) else model)
            record |= {"sha256": loaded.path and hash_model(loaded.path), "tta": loaded.tta}
            record["threshold"] = None if labels.task == "class_map" else threshold
    if target is not None:
        with atomic_write(target) as partial:
            text = json.dumps(record | {"warnings": warnings} | scores.as_json(), indent=2)
            partial.write_text(text + "\n", encoding="utf-8")
    return EvaluateResult(scores, target, warnings=warnings)


def _is_model(model: str | Path) -> bool:
    path = Path(model)
    if not path.exists() or (isinstance(model, str) and model in list_bundled_models()):
        return True
    if path.is_dir():
        return False
    with path.open("rb") as file:
        # An ONNX file starts with its first field's tag, which no label format does.
        return path.suffix.lower() == ".onnx" or file.read(1) == b"\x08"


def _resolve_output(output: Path, overwrite: bool, inputs: Sequence[Path]) -> Path:
    path = output / "evaluation.json" if output.is_dir() or not output.suffix else output
    if path.exists():
        with path.open(encoding="utf-8", errors="replace") as file:
            is_evaluation = file.read(len(_JSON_START)) == _JSON_START
        conflict = None if is_evaluation else "is not an earlier evaluation"
        check_overwrite(path, conflict, overwrite, inputs)
    return path


def _select_split(samples: list[Sample], split: str | None) -> list[Sample]:
    splits = {sample.split for sample in samples}
    if split is None and len(splits) > 1 and splits & {"test", "val"}:
        split = "test" if "test" in splits else "val"
        log.info("Scoring the %s split. Choose another with %s.", split, format_option("split"))
    selected = [sample for sample in samples if split in (None, "all", sample.split)]
    if not selected:
        choices = ", ".join(["all", *sorted(filter(None, splits))])
        raise InputError(
            f"The split {split!r} is empty. {format_option('split')} takes: {choices}."
        )
    return selected


class _ClassMapping:
    """One list of classes for labels and predictions, and the index mapping from each."""

    def __init__(self, predicted: Sequence[str], labels: LabelSet) -> None:
        names, own = list(labels.classes), list(range(len(labels.classes)))
        is_general = len(predicted) == 1 < len(names) and match_classes(predicted, names) == [None]
        if is_general and labels.task != "class_map":
            emit_warning(
                f"The predictions have one class, so the labels' {len(names)} count as one."
            )
            names, own = list(predicted), [0] * len(names)
        matches = match_classes(names, predicted)
        indices = []
        for index, name in enumerate(predicted):
            if index not in matches:
                emit_warning(f"No label has the predicted class {name!r}.")
                names.append(name)
            indices.append(matches.index(index) if index in matches else len(names) - 1)
            if names[indices[-1]].casefold() != name.casefold():
                emit_warning(f"The predicted class {name!r} is scored as {names[indices[-1]]!r}.")
        self.names = names
        self._predicted, self._labelled = np.array(indices, int), np.array(own, int)

    def compare_objects(self, predicted: Objects, sample: Sample, by_masks: bool) -> ImageOverlaps:
        labelled = sample.objects or Objects.empty()
        predicted = replace(predicted, classes=self._predicted[predicted.classes])
        labelled = replace(labelled, classes=self._labelled[labelled.classes])
        return ImageOverlaps.from_objects(
            sample.name, predicted, labelled, sample.ignored, by_masks
        )

    def compare_maps(self, predicted: ClassMap, sample: Sample) -> tuple[str, ConfusionMatrix]:
        assert sample.read_class_map is not None
        table = np.full(UNKNOWN + 1, UNKNOWN, np.uint8)
        table[: len(self._predicted)] = self._predicted.clip(max=UNKNOWN)
        renamed = ClassMap(table[predicted.indices])
        return sample.name, ConfusionMatrix.from_class_maps(
            renamed, sample.read_class_map(), len(self.names)
        )


def _check_tasks(predicted_task: str, labels: LabelSet) -> None:
    if (predicted_task == "class_map") != (labels.task == "class_map"):
        objects = "labels" if predicted_task == "class_map" else "predictions"
        raise InputError(
            f"The {objects} are objects, and cannot be compared with class maps. "
            f"Write them as masks first: {format_option('to', 'masks')} in convert or predict."
        )


def _score_model(model: Model, labels: LabelSet, threshold: float) -> Scorecard:
    spec = model.spec
    _check_tasks(spec.task, labels)
    classes = _ClassMapping(spec.classes, labels)
    by_masks = labels.task == "instances" and has_outlines(spec)

    def compare_maps(sample: Sample) -> tuple[str, ConfusionMatrix]:
        return classes.compare_maps(predict_class_map(model, sample), sample)

    def compare_objects(sample: Sample) -> ImageOverlaps:
        predicted = predict_objects(model, sample, threshold=0)
        return classes.compare_objects(predicted, sample, by_masks)

    if spec.task == "class_map":
        confusions = list(map_samples(compare_maps, labels.samples, model, "Scoring"))
        return score_class_maps(confusions, classes.names)
    compared = list(map_samples(compare_objects, labels.samples, model, "Scoring"))
    return score_objects(compared, classes.names, threshold)


def _score_file(predictions: LabelSet, labels: LabelSet, threshold: float) -> Scorecard:
    _check_tasks(predictions.task, labels)
    classes = _ClassMapping(predictions.classes, labels)
    by_name = {sample.name: sample for sample in predictions.samples}
    pairs = [(by_name.get(sample.name), sample) for sample in labels.samples]
    missing_count = sum(predicted is None for predicted, _ in pairs)
    if missing_count == len(pairs) and (by_name or predictions.faults):
        raise InputError(
            f"No prediction is for a labelled image, such as {labels.samples[0].name}. "
            f"Check both paths, and {format_option('split')}."
        )
    if missing_count:
        emit_warning(f"{missing_count} images have no predictions, and count as empty.")
    if labels.task == "class_map":
        confusions = [classes.compare_maps(_read_class_map(own, s), s) for own, s in pairs]
        return score_class_maps(confusions, classes.names)
    by_masks = labels.task == predictions.task == "instances"
    compared = [
        classes.compare_objects((own and own.objects) or Objects.empty(), sample, by_masks)
        for own, sample in pairs
    ]
    return score_objects(compared, classes.names, threshold)


def _read_class_map(predicted: Sample | None, labelled: Sample) -> ClassMap:
    if predicted is None or predicted.read_class_map is None:
        return ClassMap(np.full((labelled.height, labelled.width), UNKNOWN, np.uint8))
    return predicted.read_class_map()
