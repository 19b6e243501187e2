"""Map, review, train and map again on Bonn's city trees: python -m benchmarks.review_loop DATA"""

import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from cyclopts import run
from scipy.optimize import linear_sum_assignment

from benchmarks.crown_accuracy import Plot, read_plots, run_crowns
from benchmarks.review_client import ReviewClient, start_review_process
from phytolens.core.boxes import box_iou
from phytolens.formats.labels import read_labels
from phytolens.metrics.neon import average_over_images

ACCEPT_IOU = 0.75
MIN_MATCH_IOU = 0.3


def main(data: Path, *, areas: int = 40, minutes: float = 3, model: str = "crowns") -> None:
    """Print the figures of docs/review.md.

    Parameters
    ----------
    areas
        How many areas of bonn/train to correct, in the order in which the review offers them.
    minutes
        For `train`.
    """
    bonn = data / "crowns" / "bonn"
    labels = {s.path.name: s.objects.boxes for s in read_labels(bonn / "train").samples}
    test = read_plots(bonn)
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory, tuned = (Path(temporary_directory, name) for name in ("train", "tuned.onnx"))
        print_score("Before", test, model)
        with print_duration("crowns on bonn/train"):
            options = ["-o", directory, "--gsd", test[0].gsd, "--model", model]
            run_command("crowns", bonn / "train" / "images", *options)
        with print_duration("Scripted review"), start_review_process(directory) as (client, _):
            print(f"Actions: {dict(simulate_review(client, labels, areas))}")
        with print_duration("train"):
            run_command("train", directory, "--from", model, "-o", tuned, "--minutes", minutes)
        print_score("After", test, str(tuned))


def print_score(name: str, plots: list[Plot], model: str) -> None:
    score = average_over_images(run_crowns(plots, ["--model", model]).count_matches(plots))
    figures = f"precision {score.precision:.3f}, recall {score.recall:.3f}, F1 {score.f1:.3f}"
    print(f"{name}, on bonn/test: {figures}")


def simulate_review(
    client: ReviewClient, labels: dict[str, np.ndarray], areas: int
) -> Counter[str]:
    actions: Counter[str] = Counter()
    while actions["check"] < areas and (area := client.get("next")):
        raster = area["raster"]
        size = client.get("raster", raster=raster)
        predicted = client.get("crowns", raster=raster, box=(0, 0, size["width"], size["height"]))
        boxes = np.reshape([crown["box"] for crown in predicted["crowns"]], (-1, 4))
        expected = labels[client.summary["rasters"][raster]]
        expected = expected[(expected[:, 2:] - expected[:, :2] > 1.1).all(axis=1)]
        for action, values in plan_edits(boxes, expected, client.summary["classes"][0]):
            client.post(action, raster=raster, **values)
            actions[action] += 1
        client.post("check", rank=area["rank"])
        actions["check"] += 1
    return actions


def plan_edits(
    predicted: np.ndarray, expected: np.ndarray, label: str
) -> Iterator[tuple[str, dict]]:
    """Simulate a user who accepts a good box, moves a poor one, and otherwise deletes or draws."""
    ious = box_iou(predicted, expected)
    pairs = zip(*linear_sum_assignment(ious, maximize=True), strict=True)
    matches = {first: second for first, second in pairs if ious[first, second] > MIN_MATCH_IOU}
    for index, box in enumerate(predicted.tolist()):
        if index not in matches:
            yield "delete", {"box": box}
        elif ious[index, matches[index]] < ACCEPT_IOU:
            yield "change", {"box": box, "to": expected[matches[index]].tolist()}
    for box in np.delete(expected, list(matches.values()), axis=0).tolist():
        yield "add", {"box": box, "label": label}


def run_command(*arguments: object) -> None:
    command_line = [sys.executable, "-m", "phytolens", *map(str, arguments)]
    subprocess.run(command_line, stdout=sys.stderr, check=True)


@contextmanager
def print_duration(name: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    print(f"{name}: {(time.perf_counter() - started) / 60:.2f} minutes", flush=True)


if __name__ == "__main__":
    run(main)
