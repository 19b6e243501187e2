"""`phytolens train`: train or fine-tune a model on a labelled set."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from annotated_types import Ge, Interval

from phytolens import __version__
from phytolens.core.errors import InputError, format_option, require_extra
from phytolens.formats.labels import LabelFormat, read_labels
from phytolens.formats.model_file import hash_model, read_model, resolve_model, write_model
from phytolens.inference.samples import apply_default_gsd
from phytolens.jobs.options import PositiveInteger, PositiveNumber, validate_options
from phytolens.metrics.scorecard import METRIC_TITLES, Scorecard, format_metric
from phytolens.reports.training_report import read_report_digests, write_training_report
from phytolens.runner.output_directory import OutputDirectory
from phytolens.runner.overwrite_guard import check_overwrite
from phytolens.runner.result_cache import compute_fingerprint
from phytolens.runner.run_record import RunRecord
from phytolens.runner.run_result import RunResult
from phytolens.training.options import Precision, TrainingDevice, TrainingOptions, View

if TYPE_CHECKING:
    import pandas as pd

    from phytolens.training.loop import History
    from phytolens.training.run import StartingModel, TrainingOutcome


@dataclass(frozen=True, eq=False)
class TrainingResult(RunResult):
    """The result of `train`. Its `table` has the validation scores of each class.

    Attributes
    ----------
    model, report : Path
        The model file and its HTML report.
    summary : str
        The validation score in a sentence.
    score : float
        On validation data: F1 for objects, mean IoU for class maps.
    start_score : float or None
        The same for the model that was fine-tuned.
    scores : Scorecard
        All validation scores.
    history : History
        The loss of each step, and the intermediate validation scores.
    """

    model: Path
    report: Path
    summary: str
    score: float
    start_score: float | None
    scores: Scorecard
    history: History

    def _load_table(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame([{"class": name, **row} for name, row in self.scores.by_class.items()])

    def __str__(self) -> str:
        return f"{self.summary}\nModel: {self.model}\nReport: {self.report}"


@validate_options
def train(
    data: str | Path,
    *,
    output: str | Path,
    net: str | None = None,
    from_: str | Path | None = None,
    minutes: PositiveNumber | None = None,
    gsd: PositiveNumber | None = None,
    images: str | Path | None = None,
    format: LabelFormat | None = None,
    label_column: str | None = None,
    bands: str | None = None,
    split_by: str | None = None,
    view: View | None = None,
    recipe: str = "default",
    option: list[str] | Mapping[str, object] | None = None,
    pretrained: bool = True,
    steps: PositiveInteger | None = None,
    batch: PositiveInteger | None = None,
    tile: Annotated[int, Interval(ge=64, le=4096)] | None = None,
    precision: Precision | None = None,
    seed: Annotated[int, Ge(0)] = 0,
    device: TrainingDevice = "auto",
    workers: PositiveInteger | None = None,
    overwrite: bool = False,
) -> TrainingResult:
    """Train or fine-tune a model on your own labels.

    An interrupted run resumes from its last checkpoint when it is started again.

    Parameters
    ----------
    data
        A labelled set in any label format, or a result that was corrected with `review`.
    output
        The model file to write, such as oaks.onnx. Its report is written beside it.
    net
        The network, from those that `phytolens models` lists. By default it follows the labels.
    from_
        The model to fine-tune: a file, or a bundled model's name.
    minutes
        The time budget of the schedule. By default, 15 at most.
    gsd
        The GSD in m/pixel, for images with no georeference.
    images
        The directory of the images, or one image, if they are not with the labels.
    format
        The label format to read, where a directory holds several.
    label_column
        The column of a layer or a table that holds the class.
    bands
        The red, green and blue band numbers, such as 3,2,1, for untagged rasters.
    split_by
        A regular expression for the part of an image's name that identifies its source, such as
        its plant. No source is in both training and validation.
    view
        Whether images may be rotated in training. By default it is inferred from them.
    recipe
        default, paper for the settings of the network's paper, or another paper's network.
    option
        An option of the network, as KEY=VALUE, such as encoder=resnet34. May be repeated.
    pretrained
        Without a model to fine-tune, start from ImageNet weights, which are downloaded once.
    steps
        The maximum number of steps.
    batch
        The number of tiles per step.
    tile
        The side of a training tile, in the model's pixels.
    precision
        The model file's arithmetic. By default int8, if that keeps a default network's score.
    seed
        The seed of the initial weights and the random tiles.
    device
        Where to train; by default on a GPU if there is one.
    workers
        The number of CPU cores to use; all by default.
    overwrite
        Replace a model or a report that another command wrote.

    Returns
    -------
    TrainingResult
        The paths of the model and its report, and the validation scores.
    """
    require_extra("train", "torch", "torchvision", "timm", "safetensors", "nncf")
    options = TrainingOptions(
        net=net,
        options=_parse_options(option or []),
        recipe=recipe,
        pretrained=pretrained,
        minutes=minutes,
        steps=steps,
        batch=batch,
        tile=tile,
        view=view,
        split_by=split_by,
        precision=precision,
        seed=seed,
        device=device,
        workers=workers,
    )
    model_path = Path(output)
    if model_path.is_dir() or not model_path.name:
        example = format_option("output", str(model_path / "model.onnx"))
        raise InputError(f"{model_path} is a directory. Name a file, as in {example}.")
    report_path = model_path.with_name(model_path.name.removesuffix(".onnx") + ".html")
    start_path = None if from_ is None else resolve_model(from_)
    identity = asdict(options) | {"start": start_path and hash_model(start_path)}
    identity |= {"device": None, "workers": None}
    fingerprint = compute_fingerprint([], data=Path(data).resolve(), **identity)

    def check_outputs() -> None:
        conflict = _find_conflict(model_path, report_path, fingerprint)
        for path in (model_path, report_path):
            check_overwrite(path, conflict, overwrite, [start_path.resolve()] if start_path else [])

    check_outputs()
    from phytolens.training.run import StartingModel, run_training

    with RunRecord("train", [], identity) as record:
        start = StartingModel.load(Path(str(from_)).name, start_path) if start_path else None
        names = start.spec.classes if start else None
        labels = read_labels(
            data, images, classes=names, format=format, label_column=label_column, bands=bands
        )
        labels = replace(labels, samples=apply_default_gsd(labels.samples, gsd))
        # The checkpoint has a checksum of the data, and a run may resume with another budget.
        resume_key = identity | {"minutes": None, "precision": None}
        with _open_work_directory(model_path, record, resume_key) as directory:
            outcome = run_training(labels, options, start, directory)
            selected, summary = outcome.selected, _summarise(outcome, start)
            scores = selected.evaluation.build_scorecard(selected.model.spec.threshold)
            card = _build_card(outcome, start, Path(data), summary, scores)
            assert selected.model.path is not None
            graph, _ = read_model(selected.model.path)
            write_model(directory / "model.onnx", graph, replace(selected.model.spec, card=card))
            metadata = {"name": model_path.name, "summary": summary, "fingerprint": fingerprint}
            metadata["sha256"] = hash_model(directory / "model.onnx")
            write_training_report(
                directory / "report.html", outcome, scores, metadata, record.warnings
            )
            check_outputs()
            (directory / "model.onnx").replace(model_path)
            (directory / "report.html").replace(report_path)
    return TrainingResult(
        model_path,
        report_path,
        summary,
        selected.score,
        outcome.start_score,
        scores,
        outcome.history,
        warnings=record.warnings,
    )


@contextmanager
def _open_work_directory(
    model_path: Path, record: RunRecord, resume_key: Mapping[str, object]
) -> Iterator[Path]:
    """A locked, hidden directory beside the model. It remains only while it has a checkpoint."""
    path = model_path.with_name(f".{model_path.name}.training")
    is_resumable = True  # Also while another run holds the lock.
    try:
        with OutputDirectory(path, record) as directory:
            try:
                yield directory.open_cache(**resume_key).directory
            finally:
                is_resumable = any(path.rglob("*.safetensors"))
        is_resumable = False
    finally:
        if not is_resumable:
            shutil.rmtree(path, ignore_errors=True)


def _parse_options(given: list[str] | Mapping[str, Any]) -> dict[str, Any]:
    if isinstance(given, Mapping):
        return dict(given)
    options = {}
    for text in [given] if isinstance(given, str) else given:
        key, equals, value = text.partition("=")
        if not (key and equals):
            raise InputError(
                f"{format_option('option')} takes KEY=VALUE, as in width=32, not {text!r}."
            )
        try:
            parsed = json.loads(value.lower() if value in ("True", "False") else value)
        except ValueError:
            parsed = value
        options[key.replace("-", "_")] = parsed
    return options


def _find_conflict(model_path: Path, report_path: Path, fingerprint: str) -> str | None:
    """Why the existing outputs may not be replaced; None if the same command wrote them."""
    digests = read_report_digests(report_path) if report_path.is_file() else {}
    if not digests or (model_path.exists() and hash_model(model_path) != digests.get("model")):
        return "was not written by `train` under this name"
    if digests.get("run") != fingerprint:
        return "was trained with other data or options"
    return None


def _summarise(outcome: TrainingOutcome, start: StartingModel | None) -> str:
    metric = "mean IoU" if outcome.plan.spec.task == "class_map" else "F1"
    score = f"Validation {metric} {outcome.selected.score:.4f}"
    if start is None:
        return f"{score}."
    score += f", from {outcome.start_score:.4f} for {start.name}."
    if outcome.learned:
        return score
    remedy = "Give it more time or more labels."
    return f"{score} Training did no better, so the starting weights are kept. {remedy}"


def _build_card(
    outcome: TrainingOutcome,
    start: StartingModel | None,
    data: Path,
    summary: str,
    scores: Scorecard,
) -> str:
    entries = {"Data": data.resolve().name} | outcome.plan.summarise()
    entries |= {"Steps": f"{outcome.history.steps:,}"}
    entries |= {
        f"Validation {METRIC_TITLES[key]}": format_metric(value)
        for key, value in scores.overall.items()
    }
    lines = [f"# Trained with phytolens {__version__}", "", summary, ""]
    lines += [f"- {name}: {value}" for name, value in entries.items()]
    if start and start.spec.card:
        lines += ["", f"The terms of {start.name} apply to this model too. Its card follows.", ""]
        lines.append(start.spec.card)
    return "\n".join(lines)
