"""Heights against those measured in the field: python -m benchmarks.crown_heights DATA

Heights come from each IDTReeS plot's 1 m lidar raster. They are measured under the ellipses in the
labelled boxes, which leaves the model out, and under the crowns of `crowns --chm` that match one.
"""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
import shapely
from cyclopts import run

from phytolens import Model, detect_crowns, load_model
from phytolens.core.boxes import box_iou
from phytolens.core.objects import Objects
from phytolens.formats.rasters import open_raster
from phytolens.formats.surfaces import open_surface
from phytolens.formats.tables import read_table
from phytolens.formats.vectors import read_layer
from phytolens.jobs.crowns.heights import Heights

MATCH_IOU = 0.4
BOX = ("xmin", "ymin", "xmax", "ymax")
GROUPS = {
    "all": lambda row: True,
    "pine savanna (OSBS)": lambda row: row.get_text("siteID") == "OSBS",
    "closed broadleaf (MLBS)": lambda row: row.get_text("siteID") == "MLBS",
}


def iter_heights(plot: Path, model: Model) -> Iterator[tuple[str, str, float]]:
    """For each measured tree: whose crown it was measured under, its field id, and its height."""
    directory, chm = plot.parents[1], plot.parents[1] / "chm" / plot.name
    with closing(Heights(open_surface(chm))) as surface:
        grid = open_raster(plot).grid
        labels = read_layer(directory / "crowns" / f"train_{plot.name[:4]}.shp", grid.crs)
        labelled = Objects.from_boxes(shapely.bounds(grid.shapes_to_pixels(labels.shapes)))
        inside = shapely.contains_xy(shapely.box(*grid.window), *labelled.centres.T)
        labelled, ids = labelled[inside], labels.columns["indvdID"][inside]
        tops = surface.measure(grid, labelled.get_outlines())
    yield from (("Labelled", tree, top) for tree, top in zip(ids, tops, strict=True))

    detected = detect_crowns(plot, chm=chm, model=model)
    overlaps = box_iou(np.column_stack([detected[name] for name in BOX]), labelled.boxes)
    best = (overlaps == overlaps.max(axis=0, initial=0)) & (overlaps > MATCH_IOU)
    best &= overlaps == overlaps.max(axis=1, initial=0, keepdims=True)
    yield from (
        ("Found", ids[label], detected["height_m"][crown]) for crown, label in np.argwhere(best)
    )


def main(data: Path, *, model: str = "crowns") -> None:
    directory = data / "crowns" / "idtrees"
    table = read_table(directory / "field" / "train_data.csv", ["indvdID", "siteID", "height"])
    field = {row.get_text("indvdID"): row for row in table if row.parse_number("height")}
    loaded = load_model(model)
    errors = [
        (source, field[tree], height - field[tree].parse_number("height"))
        for plot in sorted((directory / "rgb").glob("*.tif"))
        for source, tree, height in iter_heights(plot, loaded)
        if tree in field and np.isfinite(height)
    ]
    print("| Crowns | Trees | Bias | Median error | Mean error | RMSE |\n|---|---|---|---|---|---|")
    for kind in ("Labelled", "Found"):
        for name, belongs in GROUPS.items():
            error = np.array([e for source, row, e in errors if source == kind and belongs(row)])
            figures = np.median(abs(error)), abs(error).mean(), np.sqrt(np.mean(error**2))
            cells = (f"{figure:.1f} m |" for figure in figures)
            print(f"| {kind}, {name} | {len(error)} | {error.mean():+.1f} m |", *cells)


if __name__ == "__main__":
    run(main)
