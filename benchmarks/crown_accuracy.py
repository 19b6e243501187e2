"""Accuracy of `phytolens crowns`: python -m benchmarks.crown_accuracy DATA --california DIR"""

import json
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import geopandas
import numpy as np
import pandas as pd
import shapely
from cyclopts import run
from PIL import Image

from phytolens.core.objects import Objects, ellipse_rings
from phytolens.formats.labels import read_labels
from phytolens.metrics.neon import MatchCounts, average_over_images, count_matches, pool_counts
from phytolens.metrics.overlaps import compute_box_overlaps
from recipes.crowns.sources import read_california, read_rgb
from recipes.crowns.validation import POINT_DISTANCE_M, count_point_matches

BOX_COLUMNS = ["xmin", "ymin", "xmax", "ymax"]
RESAMPLE_COUNT = 2000
DEEPFOREST_BEST_THRESHOLD = 0.2
MIN_LARGE_CROWN_M = 12.0


@dataclass(frozen=True)
class Plot:
    path: Path
    gsd: float
    objects: Objects | None = None


def make_resampler(factor: float) -> Callable[[np.ndarray], np.ndarray]:
    method = cv2.INTER_CUBIC if factor > 1 else cv2.INTER_AREA
    return lambda pixels: cv2.resize(pixels, None, fx=factor, fy=factor, interpolation=method)


PERTURBATIONS = {
    "5 cm pixels": make_resampler(2),
    "30 cm pixels": make_resampler(1 / 3),
    "60 cm pixels": make_resampler(1 / 6),
    "a warm cast (red × 1.15, blue × 0.8)": lambda pixels: pixels * [1.15, 1, 0.8],
    "a cold cast (red × 0.8, blue × 1.15)": lambda pixels: pixels * [0.8, 1, 1.15],
    "haze (30% light grey)": lambda pixels: pixels * 0.7 + 0.3 * 210,
}


@dataclass(frozen=True)
class Inventory:
    """The outputs of the command for several plots, by the stem of each plot's file."""

    crowns: dict[str, Objects]
    rasters: dict[str, dict]

    def count_matches(self, plots: Sequence[Plot]) -> list[MatchCounts]:
        return [
            count_matches(compute_box_overlaps(self.crowns[p.path.stem], p.objects)) for p in plots
        ]


def run_crowns(plots: Sequence[Plot], options: Sequence[str]) -> Inventory:
    """Run the command once for each GSD. Crowns are in the pixels of their plots."""
    inventory = Inventory(defaultdict(Objects.empty), {})
    for gsd in {plot.gsd for plot in plots}:
        paths = [plot.path for plot in plots if plot.gsd == gsd]
        is_georeferenced = paths[0].suffix == ".tif"
        with tempfile.TemporaryDirectory() as output:
            command = [sys.executable, "-m", "phytolens", "crowns", *paths, "-o", output, *options]
            command += [] if is_georeferenced else ["--gsd", str(gsd)]
            subprocess.run(command, check=True, capture_output=True)
            for raster in json.loads(Path(output, "run.json").read_text())["rasters"]:
                inventory.rasters[Path(raster["image_path"]).stem] = raster
            crowns = pd.read_csv(Path(output, "crowns.csv"))
            if not is_georeferenced:
                crowns = geopandas.read_file(Path(output, "crowns.gpkg"), layer="crowns")
        inventory.crowns.update(group_by_image(crowns))
    return inventory


def group_by_image(table: pd.DataFrame) -> dict[str, Objects]:
    return {
        Path(name).stem: replace(
            Objects.from_boxes(rows[BOX_COLUMNS]),
            outlines=rows.geometry.to_numpy() if "geometry" in rows else None,
        )
        for name, rows in table.groupby("image_path")
    }


def read_plots(directory: Path) -> list[Plot]:
    """The test images of a set, from its `labels.json` or its `test` directory."""
    if not (directory / "labels.json").exists():
        return [Plot(s.path, 0.1, s.objects) for s in read_labels(directory / "test").samples]
    return [
        Plot(
            directory / "images" / row["file"],
            row["gsd"],
            Objects.from_boxes([item["box"] for item in row["objects"]]),
        )
        for row in json.loads((directory / "labels.json").read_text())["images"]
        if row["split"] == "test"
    ]


def write_plot(plot: Plot, directory: str, perturb: Callable = np.asarray) -> Plot:
    """Write a plot as a PNG without a georeference, with its labels scaled to match."""
    original = read_rgb(plot.path)
    pixels = perturb(original).round().clip(0, 255).astype(np.uint8)
    path, scale = Path(directory, f"{plot.path.stem}.png"), len(pixels) / len(original)
    Image.fromarray(pixels).save(path, compress_level=1)
    return Plot(path, round(plot.gsd / scale, 2), plot.objects and plot.objects.transformed(scale))


def print_row(
    name: str, counts: Sequence[MatchCounts], aggregate: Callable = average_over_images
) -> None:
    score = aggregate(counts)
    print(
        f"| {name} | {len(counts)} | {score.precision:.3f} | {score.recall:.3f} | {score.f1:.3f} |"
    )


def print_deepforest_comparison(
    plots: Sequence[Plot], counts: list[MatchCounts], table: Path
) -> None:
    """F1 by site, with 95% bootstrap intervals from the same resampled plots in every column."""
    predictions = pd.read_csv(table)
    columns = [counts]
    for threshold in (0, DEEPFOREST_BEST_THRESHOLD):
        crowns = group_by_image(predictions[predictions.score >= threshold])
        columns.append(Inventory(defaultdict(Objects.empty, crowns), {}).count_matches(plots))
    sites = np.array([re.findall("[A-Z]{4}", plot.path.name)[0] for plot in plots])
    random = np.random.default_rng(0)

    def compute_f1(indices: np.ndarray) -> np.ndarray:
        own, default, best = (
            average_over_images(column[i] for i in indices).f1 for column in columns
        )
        return np.array([own, default, best, own - default])

    print("\n| Site | Plots | phytolens | DeepForest | At its best threshold | Difference |")
    for site in ("All", *sorted(set(sites))):
        members = np.flatnonzero((sites == site) | (site == "All"))
        cells = [f"{value:.3f}" for value in compute_f1(members)]
        if len(members) >= 10:  # Fewer plots give no meaningful interval.
            draws = [
                compute_f1(random.choice(members, len(members))) for _ in range(RESAMPLE_COUNT)
            ]
            for column, (low, high) in enumerate(np.percentile(draws, [2.5, 97.5], axis=0).T):
                cells[column] += f" ({low:.3f} to {high:.3f})"
        print(f"| {site} | {len(members)} | {' | '.join(cells)} |")


def print_cover_error(directory: Path, options: Sequence[str]) -> None:
    """The error of each cover against the fraction of lidar cells over 2 m."""
    plots = read_plots(directory)
    rasters = run_crowns(plots, options).rasters
    heights = [
        np.array(Image.open(directory / "heights" / f"{p.path.stem}.png")) / 2 for p in plots
    ]
    expected = [(plot_heights > 2).mean() for plot_heights in heights]
    for key in ("canopy_cover", "crown_cover"):
        errors = 100 * (np.array([rasters[p.path.stem][key] for p in plots], float) - expected)
        print(
            f"`{key}` against lidar on {len(plots)} plots: mean absolute error "
            f"{np.abs(errors).mean():.1f} points, bias {errors.mean():+.1f}"
        )


def print_outline_iou(plots: Sequence[Plot], inventory: Inventory) -> None:
    """Mean IoU with the labelled polygon, over crowns whose box matches its box at 0.5 IoU."""
    ious = []
    for plot in plots:
        crowns = inventory.crowns[plot.path.stem]
        overlaps = compute_box_overlaps(crowns, plot.objects)
        predicted, labelled = overlaps.pairs[overlaps.ious > 0.5].T
        expected = plot.objects.shapes()[labelled]
        ellipses = shapely.polygons(ellipse_rings(crowns.boxes[predicted], 64))
        shapes = np.stack([crowns.shapes()[predicted], ellipses])
        intersections = shapely.area(shapely.intersection(shapes, expected))
        ious.append(intersections / shapely.area(shapely.union(shapes, expected)))
    outline, ellipse = np.hstack(ious)
    print(
        f"{len(outline)} matched crowns: outline IoU {outline.mean():.3f}, "
        f"ellipse {ellipse.mean():.3f}"
    )


def print_large_crown_recall(results: Sequence[tuple[Sequence[Plot], Inventory]]) -> None:
    counts = []
    for plots, inventory in results:
        is_large = [plot.objects.sizes.mean(1) * plot.gsd >= MIN_LARGE_CROWN_M for plot in plots]
        large = [replace(p, objects=p.objects[m]) for p, m in zip(plots, is_large, strict=True)]
        counts += inventory.count_matches(large)
    total = sum(count.labelled for count in counts)
    print(
        f"Recall of the {total} crowns of {MIN_LARGE_CROWN_M:g} m or more: "
        f"{pool_counts(counts).recall:.3f}"
    )


def main(
    data: Path,
    *,
    california: Path | None = None,
    model: str = "crowns",
    tta: bool = False,
    perturbed: bool = True,
) -> None:
    """Print the tables of docs/crown-model.md."""
    crowns, options = data / "crowns", ["--model", model, *["--tta"] * tta]
    print("| Test set | Images | Precision | Recall | F1 |")
    results = {}
    for name in ("neon-benchmark", "campo-grande", "larch", "naip-boxes", "argentina", "bonn"):
        plots = read_plots(crowns / name)
        results[name] = plots, run_crowns(plots, options)
        print_row(f"`{name}`", results[name][1].count_matches(plots))
    neon_plots, neon_inventory = results["neon-benchmark"]
    with tempfile.TemporaryDirectory() as directory:
        if california:
            records = list(read_california(california, "test"))
            plots = [write_plot(Plot(Path(r.image), r.gsd), directory) for r in records]
            detections = run_crowns(plots, options).crowns
            counts = [
                count_point_matches(
                    detections[Path(r.image).stem].centres, r.points, POINT_DISTANCE_M / r.gsd
                )
                for r in records
            ]
            print_row("California, points", counts, pool_counts)
        for name, perturb in PERTURBATIONS.items() if perturbed else ():
            plots = [write_plot(plot, directory, perturb) for plot in neon_plots]
            print_row(f"NEON with {name}", run_crowns(plots, options).count_matches(plots))
    print_cover_error(crowns / "neon-lidar", options)
    print_outline_iou(*results["bonn"])
    print_large_crown_recall(list(results.values()))
    table = crowns / "neon-benchmark/deepforest-on-test.csv"
    print_deepforest_comparison(neon_plots, neon_inventory.count_matches(neon_plots), table)


if __name__ == "__main__":
    run(main)
