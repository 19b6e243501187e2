"""`detect_crowns` in a loop over small images: python -m benchmarks.crown_chips DATA"""

import time
from collections.abc import Callable
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from cyclopts import run

from benchmarks.mosaics import PLOT_SIDE, list_plot_files
from phytolens import detect_crowns, load_model
from phytolens.formats.rasters import open_raster


def main(data: Path, *, model: str = "crowns", count: int = 500) -> None:
    """Time one loaded model on 400 px NEON plots, against its graph alone on the same inputs."""
    loaded = load_model(model)
    plots = {path: open_raster(path).read()[0] for path in list_plot_files(data)}
    paths = [path for path, pixels in plots.items() if pixels.shape[:2] == (PLOT_SIDE, PLOT_SIDE)]
    network_inputs: list[np.ndarray] = []

    def record_input(image: np.ndarray) -> dict[str, np.ndarray]:
        network_inputs.append(image)
        return loaded.runtime(image)

    cases: dict[str, Callable[[Path], object]] = {
        "The bare network": lambda _: loaded.runtime(network_inputs[-1]),
        "`detect_crowns`, arrays": lambda path: detect_crowns(plots[path], model=loaded, gsd=0.1),
        "`detect_crowns`, GeoTIFFs": lambda path: detect_crowns(path, model=loaded),
    }
    seconds = dict.fromkeys(cases, 0.0)
    # The cases alternate, so that a change in the machine's speed affects them alike.
    for path in islice(cycle(paths), count):
        network_inputs.clear()
        detect_crowns(path, model=replace(loaded, runtime=record_input))
        for name, function in cases.items():
            start = time.perf_counter()
            function(path)
            seconds[name] += time.perf_counter() - start
    print(f"| {count} chips | Time | Per chip | Relative to the network |\n|---|---|---|---|")
    for name, total in seconds.items():
        ratio = total / seconds["The bare network"]
        print(f"| {name} | {total:.1f} s | {1000 * total / count:.1f} ms | {ratio:.2f} |")


if __name__ == "__main__":
    run(main)
