"""The published networks against their baselines and our default networks."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Literal

import cyclopts

from benchmarks.published import cost, run, table
from benchmarks.published.comparisons import COMPARISONS

MODELS = Path(tempfile.gettempdir()) / "phytolens-networks"


def main(
    data: Path,
    results: Path,
    *,
    step: Literal["all", "train", "size", "time", "table"] = "all",
    only: list[str] | None = None,
    steps: int | None = None,
    full: bool = False,
    extras: bool = False,
    models: Path = MODELS,
) -> None:
    """Print the tables of docs/networks.md.

    Parameters
    ----------
    data
        The directory of public data sets.
    results
        A directory for one JSON file per run. Runs that have one are not repeated.
    step
        `train` trains and scores. `size` exports, and counts parameters, FLOPs and bytes.
        `time` runs those exports, and needs an idle CPU.
    only
        The comparisons to make, by the names of their data sets.
    steps
        Make this many steps on crops of the papers' sizes, in place of the short schedules.
    full
        Follow the papers' whole schedules, which needs a GPU.
    extras
        Also train the further baselines, and each paper's network with a second seed.
    models
        Where `size` leaves its model files, about 2.5 GB, for `time`.
    """
    comparisons = [c for c in COMPARISONS if not only or c.name in only]
    results.mkdir(parents=True, exist_ok=True)
    if step in ("all", "train"):
        longer = [replace(c, steps=steps, crop=None, short_side=None) for c in comparisons]
        run.run_missing(longer if steps or full else comparisons, data, results, extras)
    if step in ("all", "size"):
        models.mkdir(exist_ok=True)
        cost.measure_sizes(comparisons, models, results / table.SIZES)
    if step in ("all", "time"):
        cost.measure_times(comparisons, models, results / table.TIMES)
    if step in ("all", "table"):
        for comparison in comparisons:
            print(f"{comparison.name}\n\n{table.format_table(comparison, results)}\n")


if __name__ == "__main__":
    cyclopts.run(main)
