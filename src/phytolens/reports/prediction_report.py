"""The page that `predict` writes: the totals by class, and sample images."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from phytolens.core.sample import LabelSet
from phytolens.formats.labels.classes import is_background
from phytolens.reports import charts
from phytolens.reports.check_report import render_sample
from phytolens.reports.drawing import get_colour, get_outline_colour
from phytolens.reports.pages import write_page

MAX_PICTURES = 24


def write_prediction_report(
    path: Path,
    labels: LabelSet,
    columns: Mapping[str, np.ndarray],
    model: str,
    notes: list[str],
    failures: list[str],
) -> None:
    classes, is_map = labels.classes, labels.task == "class_map"
    weights = columns["pixel_count"] if is_map else np.ones(len(columns["label"]), int)
    counts = [int(weights[columns["label"] == name].sum()) for name in classes]
    background = [index for index, name in enumerate(classes) if is_background(name)]
    indices = np.unique(np.linspace(0, len(labels.samples) - 1, MAX_PICTURES).round().astype(int))
    pictures = [
        picture
        for index in indices
        for picture in render_sample(
            labels.samples[index], MAX_PICTURES // len(indices), background
        )
    ]
    colour = get_colour if is_map else get_outline_colour
    write_page(
        "predictions.html",
        path,
        model=model,
        image_count=len(labels.samples),
        columns=["Class", "Pixels" if is_map else "Objects", "Fraction"],
        rows=[
            [name, f"{count:,}", f"{count / max(sum(counts), 1):.1%}"]
            for name, count in zip(classes, counts, strict=True)
        ],
        legend=charts.legend({n: colour(i) for i, n in enumerate(classes) if i not in background}),
        pictures=pictures,
        notes=notes,
        failures=failures,
    )
