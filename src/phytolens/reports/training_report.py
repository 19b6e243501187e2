"""The page beside a trained model: the plan, the curves, the scores, the best and worst images."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from phytolens.core.sample import Example
from phytolens.formats.labels.classes import is_background
from phytolens.inference.model import Model
from phytolens.inference.whole_image import compute_class_map, predict_scaled_image
from phytolens.metrics.scorecard import METRIC_TITLES, Scorecard, format_metric
from phytolens.reports import charts
from phytolens.reports.drawing import draw_overlay, get_colour, get_outline_colour
from phytolens.reports.pages import encode_data_uri, write_page

if TYPE_CHECKING:
    from phytolens.training.run import TrainingOutcome

GALLERY_SIZE = 4
IMAGE_SIDE = 520
CURVE_POINTS = 200
_DIGEST = re.compile(rb'<meta name="phytolens-(model|run)" content="([0-9a-f]+)">')


class ImagePair(NamedTuple):
    name: str
    score: str
    labels: str
    predictions: str


def read_report_digests(path: Path) -> dict[str, str]:
    """The `model` hash and the `run` fingerprint in a training report; empty for any other file."""
    with path.open("rb") as file:
        return {key.decode(): value.decode() for key, value in _DIGEST.findall(file.read(1 << 16))}


def write_training_report(
    path: Path,
    outcome: TrainingOutcome,
    scores: Scorecard,
    model: Mapping[str, str],
    notes: list[str],
) -> None:
    """`model` has the file's `name` and `sha256`, and the run's `summary` and `fingerprint`."""
    selected, history = outcome.selected, outcome.history
    spec = selected.model.spec
    key = "mean_iou" if spec.task == "class_map" else "f1"
    values = np.array([row[key] for _, row in scores.by_image])
    ranked = [index for index in np.argsort(-values, kind="stable") if not np.isnan(values[index])]
    best = ranked[: min(GALLERY_SIZE, len(ranked) // 2)]
    worst = ranked[len(best) :][::-1][:GALLERY_SIZE]

    def render_pairs(indices: list[int]) -> list[ImagePair]:
        return [
            _render_pair(
                selected.model,
                selected.examples[index],
                f"{METRIC_TITLES[key]} {values[index]:.2f}",
            )
            for index in indices
        ]

    chunks = np.array_split(np.arange(history.steps), min(history.steps, CURVE_POINTS))
    losses = (
        [chunk[-1] + 1 for chunk in chunks],
        [np.take(history.losses, c).mean() for c in chunks],
    )
    steps, validation_scores = zip(*history.scores, strict=True)
    metric_title = "Mean of F1 and AP" if key == "f1" else METRIC_TITLES[key]
    colour = get_colour if spec.task == "class_map" else get_outline_colour
    write_page(
        "training.html",
        path,
        model=model,
        notes=notes,
        plan=outcome.plan.summarise()
        | {
            "Trained": f"{history.steps:,} steps in {history.seconds / 60:.1f} minutes",
            "Waiting for data": f"{history.data_seconds / history.seconds:.1%} of that time",
            "Model file": spec.precision + f", threshold {spec.threshold:g}" * (key == "f1"),
        },
        overall={
            METRIC_TITLES[name]: format_metric(value) for name, value in scores.overall.items()
        },
        classes=scores.class_table(),
        loss=charts.lines({"Loss": losses}, "Step", "Loss"),
        validation=charts.lines({"Score": (steps, validation_scores)}, "Step", metric_title),
        legend=charts.legend(
            {name: colour(i) for i, name in enumerate(spec.classes) if not is_background(name)}
        ),
        galleries={
            f"{'Worst validation' if best else 'Validation'} images": render_pairs(worst),
            "Best validation images": render_pairs(best),
        },
    )


def _render_pair(model: Model, example: Example, score: str) -> ImagePair:
    prediction = predict_scaled_image(model, example.pixels)
    scores = prediction.class_scores if model.spec.task == "class_map" else None
    clear = [index for index, name in enumerate(model.spec.classes) if is_background(name)]
    pixels = example.pixels
    if example.valid_mask is not None:
        pixels = np.where(example.valid_mask[..., None], pixels, pixels // 3)
    labels, predictions = (
        encode_data_uri(draw_overlay(pixels, objects, class_map, long_side=IMAGE_SIDE, clear=clear))
        for objects, class_map in (
            (example.objects, example.class_map),
            (prediction.objects, None if scores is None else compute_class_map(scores)),
        )
    )
    return ImagePair(example.name, score, labels, predictions)
