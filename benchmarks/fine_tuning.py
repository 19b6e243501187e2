"""What `train` gains, how well it keeps its time budget, and what the export costs.

python -m benchmarks.fine_tuning DATA [--case bonn --case ten-tiles ...] [--time-factor 0.1]
"""

import logging
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
from cyclopts import run

from phytolens import evaluate, train
from phytolens.formats.labels import read_labels, write_labels
from phytolens.jobs.train import TrainingResult
from phytolens.training.examples import load_examples
from phytolens.training.options import TrainingOptions
from phytolens.training.run import run_training
from phytolens.training.torch_model import as_model
from phytolens.training.validation import evaluate_examples

Case = Literal["bonn", "ten-tiles", "budget", "export"]
EXPORT_SETS = ("crowns/campo-grande", "plants/komatsuna", "plants/wheat")


def time_training(data: Path, minutes: float, **options: Any) -> TrainingResult:
    start_time = time.perf_counter()
    result = train(data, minutes=minutes, **options)
    history = result.history
    print(
        f"  budget {60 * minutes:.0f} s, trained for {history.seconds:.1f} s, "
        f"{time.perf_counter() - start_time:.0f} s with loading and export; "
        f"{history.steps:,} steps; waited for data {history.data_seconds / history.seconds:.1%}"
        f"\n  {result.summary}"
    )
    return result


def fine_tune(labels: Path, test: Path, minutes: float, work_directory: Path) -> None:
    model = time_training(
        labels, minutes, from_="crowns", output=work_directory / "tuned.onnx"
    ).model
    before, after = (evaluate(name, test).scores.overall for name in ("crowns", model))
    for key in ("f1", "precision", "recall", "mask_ap50"):
        print(f"  test {key}: {before[key]:.3f} -> {after[key]:.3f}")


def write_ten_tiles(labels: Path, directory: Path) -> Path:
    """Drawn at random, with a fixed seed."""
    label_set = read_labels(labels)
    indices = np.random.default_rng(0).choice(len(label_set.samples), 10, replace=False)
    write_labels(
        replace(label_set, samples=[label_set.samples[index] for index in indices]),
        "yolo",
        directory,
    )
    return directory


def compare_export(directory: Path, minutes: float, work_directory: Path) -> None:
    """Train the default network, and score it in torch and as exported on the test images."""
    outcome = run_training(
        read_labels(directory / "train"), TrainingOptions(minutes=minutes), None, work_directory
    )
    exported, history = outcome.selected.model, outcome.history
    spec = exported.spec
    test = load_examples(read_labels(directory / "test").samples, spec)
    in_torch, in_file = (
        evaluate_examples(model, test).compute_score(spec.threshold)
        for model in (as_model(outcome.network, spec), exported)
    )
    print(
        f"  {directory.name}, {spec.network}, {history.steps:,} steps: torch {in_torch:.4f}, "
        f"{spec.precision} file {in_file:.4f}; "
        f"waited for data {history.data_seconds / history.seconds:.1%}"
    )


def main(data: Path, case: list[Case] | None = None, time_factor: float = 1.0) -> None:
    """`data` holds the public sets. `time_factor` scales every budget, for a smoke test."""
    logging.getLogger("phytolens").setLevel(logging.ERROR)
    bonn = data / "crowns" / "bonn"
    for name in case or get_args(Case):
        print(name, flush=True)
        with tempfile.TemporaryDirectory() as temporary:
            work_directory = Path(temporary)
            if name == "bonn":
                fine_tune(bonn / "train", bonn / "test", 10 * time_factor, work_directory)
            elif name == "ten-tiles":
                labels = write_ten_tiles(bonn / "train", work_directory / "labels")
                fine_tune(labels, bonn / "test", 3 * time_factor, work_directory)
            elif name == "budget":
                output = work_directory / "quick.onnx"
                time_training(bonn / "train", 0.25 * time_factor, from_="crowns", output=output)
            else:
                for relative in EXPORT_SETS:
                    (work_directory / relative).mkdir(parents=True)
                    compare_export(data / relative, 1.5 * time_factor, work_directory / relative)


if __name__ == "__main__":
    run(main)
