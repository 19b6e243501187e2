"""Peak memory of `phytolens crowns` as rasters grow: python -m benchmarks.crown_memory DATA"""

import json
import shutil
import tempfile
from pathlib import Path

from cyclopts import run

from benchmarks.mosaics import write_mosaic
from benchmarks.timing import measure_phytolens


def main(
    data: Path,
    *,
    model: str = "crowns",
    sides: tuple[int, ...] = (4000, 12_800, 40_000),
    layouts: tuple[str, ...] = ("strips, JPEG", "tiles, JPEG"),
) -> None:
    """Run the whole command on mosaics of real plots. The largest needs about 2 GB of disk."""
    print("| Megapixels | Layout | Crowns | Time | Peak memory | Relative to the smallest |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        mosaic, output = Path(directory) / "mosaic.tif", Path(directory) / "out"
        for layout in layouts:
            smallest = None
            for side in sides:
                write_mosaic(data, mosaic, side, layout)
                cost = measure_phytolens("crowns", mosaic, "-o", output, "--model", model)
                count = json.loads((output / "run.json").read_text())["rasters"][0]["crowns"]
                smallest = smallest or cost.megabytes
                print(
                    f"| {side**2 / 1e6:,.0f} | {layout} | {count:,} | {cost.seconds:.1f} s "
                    f"| {cost.megabytes:.0f} MB | {cost.megabytes / smallest:.2f} |",
                    flush=True,
                )
                shutil.rmtree(output)


if __name__ == "__main__":
    run(main)
