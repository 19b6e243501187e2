"""The speed of `phytolens crowns`: python -m benchmarks.crown_speed DATA --deepforest ENV

ENV is a virtual environment with `deepforest==2.1.0`.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from typing import Any
from unittest.mock import patch

from cyclopts import run

from benchmarks.mosaics import (
    LAYOUTS,
    PLOT_SIDE,
    TILE_SIDE,
    list_plot_files,
    split_mosaic,
    write_mosaic,
)
from benchmarks.timing import Cost, measure
from phytolens import crowns
from phytolens.formats.rasters import open_raster
from phytolens.inference.execution import ordered_map
from phytolens.inference.model import Model, load_model
from phytolens.inference.sources import scale_raster
from phytolens.inference.tiles import TileReader
from phytolens.jobs.crowns import run as run_module
from phytolens.jobs.crowns.writer import InventoryWriter

STAGES = {
    "Decode and resample": (TileReader, "read"),
    "Network and decoding": (Model, "predict_tile"),
    "Imagery for the report": (run_module, "encode_preview"),
    "Merge across seams": (run_module, "merge_block"),
    "Separate outlines": (run_module, "separate_crowns"),
    "Measure and write crowns": (InventoryWriter, "_write_crowns"),
    "Write the canopy mask": (InventoryWriter, "_write_canopy"),
    "Finish the GeoPackage and the report": (InventoryWriter, "publish"),
}


def measure_deepforest_rate(environment: Path, raster: Path, side: int) -> float:
    python = environment.absolute() / ("Scripts" if os.name == "nt" else "bin") / "python"
    command = [python, Path(__file__).with_name("deepforest_tile.py").absolute(), raster]
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    output = subprocess.run(
        command, check=True, stdout=subprocess.PIPE, cwd=raster.parent, env=offline
    )
    return side**2 / 1e6 / float(output.stdout.split()[-1])


def measure_network_rate(model_name: str, mosaic: Path) -> float:
    """Input megapixels per second of the graph alone: no margins, reading or writing."""
    model = load_model(model_name)
    with open_raster(mosaic) as raster:
        scale = scale_raster(raster, model.spec).scale[0]
        side = round(1024 / scale)
        pixels, _ = raster.read((0, 0, side, side), 1024 / side)
    rates = []
    for _ in range(4):  # The first round builds the kernels.
        start = time.perf_counter()
        done = list(ordered_map(model.runtime, [pixels] * 3 * model.workers, model.workers))
        rates.append(len(done) * side**2 / 1e6 / (time.perf_counter() - start))
    return sorted(rates[1:])[1]


def time_stages(model: str, mosaic: Path, output: Path) -> Counter[str]:
    """Seconds in each stage, with one worker so that no stage waits for a core."""
    seconds: Counter[str] = Counter()

    def add_timer(stage: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **keywords: Any) -> Any:
            start = time.perf_counter()
            result = function(*arguments, **keywords)
            seconds[stage] += time.perf_counter() - start
            return result

        return call

    with ExitStack() as patches:
        for stage, (owner, name) in STAGES.items():
            patches.enter_context(patch.object(owner, name, add_timer(stage, getattr(owner, name))))
        crowns(mosaic, output=output, model=model, workers=1)
    return seconds


def measure_side_by_side(
    variants: dict[str, tuple[Path, str]], source: Path, output: Path, repeats: int
) -> dict[str, Cost]:
    """Each variant's median run. They alternate, so that the machine's drift affects them alike."""
    costs = defaultdict(list)
    for _, (name, (checkout, model)) in product(range(repeats), variants.items()):
        command = [sys.executable, "-m", "phytolens", "crowns", source, "-o", output]
        env = os.environ | {"PYTHONPATH": str(checkout.absolute() / "src")}
        costs[name].append(measure(*command, "--model", model, env=env))
        shutil.rmtree(output)
    return {name: sorted(runs)[repeats // 2] for name, runs in costs.items()}


def main(
    data: Path,
    *,
    deepforest: Path | None = None,
    model: str = "crowns",
    baseline_checkout: Path | None = None,
    baseline_model: str | None = None,
    side: int = 8000,
    deepforest_side: int = 1920,
    repeats: int = 3,
) -> None:
    """Time the whole command, report included, on mosaics of real plots and on one plot.

    Parameters
    ----------
    baseline_checkout
        Another checkout of phytolens to time side by side, with its own bundled model.
    baseline_model
        Another model to time side by side, in the baseline checkout if there is one.
    deepforest_side
        The side of DeepForest's own mosaic. Its windows cover 1920 pixels exactly, so its rate
        there is no lower than on the large mosaic, which takes it ten minutes.
    """
    checkout = Path(__file__).parents[1]
    variants = {"": (checkout, model)}
    if baseline_checkout or baseline_model:
        variants[" (baseline)"] = (baseline_checkout or checkout, baseline_model or "crowns")
    with tempfile.TemporaryDirectory() as directory:
        scratch, layouts = Path(directory), list(LAYOUTS)[:3]
        mosaics = [write_mosaic(data, scratch / f"{n}.tif", side, k) for n, k in enumerate(layouts)]
        small = write_mosaic(data, scratch / "small.tif", side // 2, layouts[0])
        peer_rate = None
        if deepforest:
            crop = write_mosaic(data, scratch / "peer.tif", deepforest_side, layouts[0])
            peer_rate = measure_deepforest_rate(deepforest, crop, deepforest_side)

        def print_row(name: str, rate: float, *cells: str) -> None:
            ratio = f"{rate / peer_rate:.0f}" if peer_rate else ""
            row = " | ".join([name, f"{rate:.3g}", ratio, *(cells or [""] * 3)])
            print(f"| {row} |", flush=True)

        print("| | Megapixels per second | Times DeepForest | Time | CPU time | Peak memory |")
        print("|---|---|---|---|---|---|")
        if peer_rate:
            print_row("DeepForest 2.1 `predict_tile`", peer_rate)
        megapixels, tile_count = side**2 / 1e6, (-(-side // 2 // TILE_SIDE)) ** 2
        cases = [
            ("one 400 px plot", PLOT_SIDE**2 / 1e6, list_plot_files(data)[0]),
            *zip(layouts, [megapixels] * len(layouts), mosaics, strict=True),
            ("one file", megapixels / 4, small),
            (f"{tile_count} files", megapixels / 4, split_mosaic(small, scratch / "tiles")),
        ]
        for name, size, source in cases:
            costs = measure_side_by_side(variants, source, scratch / "output", repeats)
            for suffix, (seconds, cpu_seconds, megabytes) in costs.items():
                cells = f"{seconds:.2f} s", f"{cpu_seconds:.2f} s", f"{megabytes:.0f} MB"
                print_row(f"{size:g} megapixels, {name}{suffix}", size / seconds, *cells)
        print_row("The bare network", measure_network_rate(model, mosaics[0]))

        print(f"\n| Stage, on {megapixels:g} megapixels, {layouts[0]} | Core seconds |\n|---|---|")
        for stage, seconds in time_stages(model, mosaics[0], scratch / "stages").most_common():
            print(f"| {stage} | {seconds:.2f} |")


if __name__ == "__main__":
    run(main)
