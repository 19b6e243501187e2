"""A species model from IDTReeS's crowns and field table: python -m benchmarks.crown_species DATA"""

import logging
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pyogrio.raw
import shapely
from cyclopts import run

from phytolens import crowns, train
from phytolens.core.boxes import box_iou
from phytolens.formats.labels import read_labels
from phytolens.formats.tables import read_table
from phytolens.formats.vectors import read_layer
from phytolens.metrics.neon import MATCH_IOU

SPECIES = {
    "PIPA2": "longleaf pine",
    "QULA2": "turkey oak",
    "QURU": "red oak",
    "QUAL": "white oak",
    "ACRU": "red maple",
}
TEST_EVERY = 4
BOX_COLUMNS = ["xmin", "ymin", "xmax", "ymax"]


def write_splits(source: Path, directory: Path) -> None:
    """Plots in `train` and `test`, each with a layer that names the species of their crowns."""
    field = read_table(source / "field/train_data.csv", ["indvdID", "taxonID"])
    taxa = {row.get_text("indvdID"): row.get_text("taxonID") for row in field}
    for index, plot in enumerate(sorted((source / "rgb").glob("*.tif"))):
        split = directory / ("train" if index % TEST_EVERY else "test")
        split.mkdir(exist_ok=True)
        shutil.copyfile(plot, split / plot.name)
    for site in (source / "crowns").glob("*.shp"):
        layer = read_layer(site)
        names = [SPECIES.get(taxa.get(tree), "other") for tree in layer.columns["indvdID"]]
        for split in ("train", "test"):
            pyogrio.raw.write(
                directory / split / f"{site.stem}.gpkg",
                shapely.to_wkb(layer.shapes),
                [np.array(names, object)],
                ["species"],
                crs=layer.crs,
                geometry_type="Polygon",
            )


def main(data: Path, *, minutes: float = 2) -> None:
    """Train on three plots in four, and classify the crowns detected on the others."""
    logging.getLogger("phytolens").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        write_splits(data / "crowns/idtrees", directory)
        options = {"label_column": "species", "net": "detector", "minutes": minutes}
        trained = train(
            directory / "train", from_="crowns", output=directory / "species.onnx", **options
        )
        table = crowns(directory / "test", model=trained.model, output=directory / "out").table
        test = read_labels(directory / "test", label_column="species")
    pairs = []  # Site, true species and predicted species, which is None for a missed crown.
    for plot in test.samples:
        detected = table[table["image_path"] == plot.path.name]
        overlaps = box_iou(plot.objects.boxes, detected[BOX_COLUMNS].to_numpy(float))
        for index, ious in zip(plot.objects.classes, overlaps, strict=True):
            is_matched = ious.max(initial=0) > MATCH_IOU
            predicted = detected["label"].iloc[ious.argmax()] if is_matched else None
            pairs.append((plot.path.name[:4], test.classes[index], predicted))
    matched = [pair for pair in pairs if pair[2]]
    print(f"{trained.history.steps:,} steps; {len(test.samples)} test plots\n")
    print("| Species | Crowns | Detected | Correct species |\n|---|---|---|---|")
    for species in (*SPECIES.values(), "other", "All"):
        rows = [(true, predicted) for _, true, predicted in pairs if species in (true, "All")]
        counts = len(rows), sum(bool(g) for _, g in rows), sum(true == g for true, g in rows)
        print(f"| {species} | {' | '.join(map(str, counts))} |")
    sites = {site for site, _, _ in matched}
    baseline = sum(max(Counter(t for s, t, _ in matched if s == site).values()) for site in sites)
    print(f"\nEach site's majority species is correct for {baseline} of {len(matched)}.")


if __name__ == "__main__":
    run(main)
