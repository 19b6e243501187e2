"""Read the training parts of the public sets into one prepared dataset."""

import json
import re
import shutil
import zlib
from collections.abc import Iterator
from dataclasses import asdict
from itertools import chain
from pathlib import Path

import numpy as np
import rasterio
import shapely
from PIL import Image

from phytolens.formats.labels import read_labels
from recipes.crowns.dataset import INDEX_NAME, Record

LABEL_FILE_SETS = (
    "neon-benchmark/train",
    "neon-tiles",
    "neon-sites",
    "idtrees",
    "campo-grande/train",
)
JSON_SETS = ("neon-crops", "neon-other-plots", "neon-lidar", "larch", "naip-boxes", "argentina")
VALIDATION_GROUPS = {
    "2019_OSBS_5_405000_3287000",
    "2019_YELL_2_541000_4977000",
    "2018_JERC_4_742000_3451000",
    "2019_DELA_5_423000_3601000",
    "area-1",
    "naips7-12288_11776",
    "naips8-4608_6656",
    "naips8-1536_5632",
    "naips1-2560_10240",
    "naips1-13824_9728",
    "tile04",
}
VALIDATION_MODULUS = 5
"""Sets without groups give one plot in this many to validation."""
MAX_ROUGH_BOX_SIDE = 80
"""Larger boxes in `neon-sites` often hold several crowns."""


def prepare_dataset(data: Path, california: Path, output: Path) -> None:
    """Write compressed images and their index, which is all that the later steps read."""
    crowns = data / "crowns"
    _check_test_overlap(crowns)
    test_plots = {_get_plot_id(path.name) for path in (crowns / "neon-benchmark/test").iterdir()}
    lidar_rows = json.loads((crowns / "neon-lidar/labels.json").read_text())["images"]
    test_plots |= {_get_plot_id(row["file"]) for row in lidar_rows if row["split"] == "test"}
    records = [
        record
        for record in chain(
            *(_read_label_files(crowns, name) for name in LABEL_FILE_SETS),
            *(_read_json_set(crowns, name) for name in JSON_SETS),
            read_california(california, "train"),
            read_california(california, "val"),
        )
        if not (record.source.startswith("neon") and _get_plot_id(record.image) in test_plots)
    ]
    for record in records:
        stem = output / record.source / Path(record.image).stem
        stem.parent.mkdir(parents=True, exist_ok=True)
        record.image = (
            _store_image(Path(record.image), stem, record.gsd).relative_to(output).as_posix()
        )
        if record.heights:
            record.heights = (
                _store_heights(Path(record.heights), stem).relative_to(output).as_posix()
            )
    (output / INDEX_NAME).write_text(json.dumps([asdict(record) for record in records]))


def read_california(directory: Path, split: str) -> Iterator[Record]:
    """The crops that `split`.txt lists, with a point for each tree."""
    for name in (directory / f"{split}.txt").read_text().split():
        table = directory / "csv" / f"{name}.csv"
        rows = table.read_text().split()[1:] if table.exists() else []
        points = [[float(value) + 0.5 for value in row.split(",")] for row in rows]
        image = str(directory / "images" / f"{name}.tif")
        yield Record("california", image, 0.6, split == "val", points=points)


def read_rgb(path: Path) -> np.ndarray:
    """The first three bands of an image whose values range from 0 to 255."""
    with rasterio.open(path) as raster:
        return raster.read([1, 2, 3]).clip(0, 255).astype(np.uint8).transpose(1, 2, 0)


def _read_label_files(crowns: Path, name: str) -> Iterator[Record]:
    source = name.removesuffix("/train")
    for sample in sorted(read_labels(crowns / name).samples, key=lambda sample: sample.name):
        if "YELL" in sample.name:  # `neon-crops` has the same ground, with reviewed boxes.
            continue
        objects = sample.objects
        if source == "neon-sites":
            objects = objects[objects.sizes.max(1) <= MAX_ROUGH_BOX_SIDE]
        yield Record(
            source,
            str(sample.path),
            0.1,
            source != "idtrees" and _is_validation_plot(sample.name),
            complete=source != "neon-sites" and sample.ignored is None,
            boxes=objects.boxes.round(1).tolist(),
            heights=str(crowns / name / "chm" / sample.path.name) if source == "idtrees" else "",
        )


def _read_json_set(crowns: Path, name: str) -> Iterator[Record]:
    by_plot = name in ("neon-lidar", "neon-other-plots")
    for row in json.loads((crowns / name / "labels.json").read_text())["images"]:
        if row["split"] == "train":
            yield Record(
                name,
                str(crowns / name / "images" / row["file"]),
                row["gsd"],
                _is_validation_plot(row["file"]) if by_plot else row["group"] in VALIDATION_GROUPS,
                complete=row["complete"],
                boxes=[item["box"] for item in row["objects"]],
                heights=str(crowns / name / row["heights"]) if "heights" in row else "",
                group=row["group"],
            )


def _get_plot_id(file_name: str) -> str:
    """A NEON plot has one id, such as BART_003, in every set and year."""
    stem = Path(file_name).stem
    return match[0] if (match := re.match(r"[A-Z]{4}_\d{3}", stem)) else stem


def _is_validation_plot(file_name: str) -> bool:
    return zlib.crc32(_get_plot_id(file_name).encode()) % VALIDATION_MODULUS == 0


def _store_image(path: Path, stem: Path, gsd: float) -> Path:
    if path.suffix == ".jpg":
        return Path(shutil.copyfile(path, f"{stem}.jpg"))
    target = Path(f"{stem}.webp")
    Image.fromarray(read_rgb(path)).save(target, quality=92 if gsd <= 0.1 else 85, method=2)
    return target


def _store_heights(path: Path, stem: Path) -> Path:
    """Write heights in half metres, the unit of `neon-lidar`'s PNG files."""
    with rasterio.open(path) as raster:
        half_metres = raster.read(1) * (1 if path.suffix == ".png" else 2)
    target = Path(f"{stem}.heights.png")
    Image.fromarray(half_metres.round().clip(0, 255).astype(np.uint8)).save(target)
    return target


def _check_test_overlap(crowns: Path) -> None:
    """Exit if a georeferenced training image intersects a NEON test plot."""
    test_plots = (crowns / "neon-benchmark/test").glob("*.tif")
    test_area = shapely.union_all([_read_footprint(path) for path in test_plots])
    for path in chain(*((crowns / name).rglob("*.tif") for name in LABEL_FILE_SETS)):
        if test_area.intersection(_read_footprint(path)).area > 0:
            raise SystemExit(f"{path} may overlap a test plot")


def _read_footprint(path: Path) -> shapely.Polygon:
    """A raster's bounds or, without a georeference, the square kilometre in its name."""
    with rasterio.open(path) as raster:
        if raster.crs:
            return shapely.box(*raster.bounds)
    east, north = map(int, re.findall(r"_(\d{6})_(\d{7})_", path.name)[0])
    return shapely.box(east, north, east + 1000, north + 1000)
