"""Rasters of green discs with known geometry, and a model without a network that finds them."""

import csv
import json
import warnings
from pathlib import Path

import cv2
import numpy as np
import pyproj
import rasterio
import shapely
from rasterio import Affine

import phytolens
from phytolens.core.spec import ModelSpec
from phytolens.formats.vectors import LayerWriter, read_layer
from phytolens.inference.model import Model

GREENS = ((40, 200, 50), (120, 220, 50))
UTM = "EPSG:32632"
EAST, NORTH = 500_000, 5_600_000
UTM_SCALE = 0.9996
TILE = 256


def north_up(gsd=0.1, left=0, top=0):
    """`left` and `top` are pixels from the usual corner."""
    return Affine(gsd, 0, EAST + left * gsd, 0, -gsd, NORTH - top * gsd)


def draw_orchard(width, height, discs, zoom=1):
    """Discs of (x, y, radius), in two greens by turns, on grey that runs through most levels."""
    ramp = np.linspace(20, 250, round(width * zoom)).astype(np.uint8)
    pixels = np.tile(ramp[None, :, None], (round(height * zoom), 1, 3))
    for index, disc in enumerate(discs):
        x, y, radius = np.multiply(disc, zoom)
        top, left = max(0, int(y - radius)), max(0, int(x - radius))
        crop = pixels[top : int(y + radius) + 1, left : int(x + radius) + 1]
        rows, columns = np.indices(crop.shape[:2]) + 0.5
        crop[np.hypot(columns + left - x, rows + top - y) <= radius] = GREENS[index % 2]
    return pixels


def scatter_discs(seed, width, height, cell=60):
    """One disc in each cell of a grid; none touches another or the frame."""
    random = np.random.default_rng(seed)
    cells = np.mgrid[: width // cell, : height // cell].reshape(2, -1).T
    radii = random.integers(cell // 8, cell // 3, len(cells))
    slack = (cell // 2 - 4 - radii)[:, None]
    centres = cells * cell + cell // 2 + random.integers(-slack, slack + 1, cells.shape)
    return np.column_stack([centres, radii])


def write_raster(path, pixels, transform=None, crs=UTM, driver="GTiff", edit=None, **options):
    """`pixels` is (height, width, bands) or one band. `edit` is called on the open data set."""
    bands = np.atleast_3d(pixels).transpose(2, 0, 1)
    count, height, width = bands.shape
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    transform = transform or (north_up() if crs else None)
    with warnings.catch_warnings(action="ignore"):
        layout = (driver, width, height, count, crs, transform, bands.dtype)
        with rasterio.open(path, "w", *layout, **options) as raster:
            if edit:
                edit(raster)
            raster.write(bands)
    return path


def write_stands(path, boxes, crs=UTM, layer="stands", **columns):
    project = pyproj.Transformer.from_crs(UTM, crs, always_xy=True).transform
    shapes = shapely.box(*np.transpose(list(boxes.values())))
    shapes = shapely.transform(shapes, lambda xy: xy * (0.1, -0.1) + (EAST, NORTH))
    columns = {"name": list(boxes), **columns}
    types = {name: type(values[0]) for name, values in columns.items()}
    with LayerWriter(path, layer, crs, types) as writer:
        writer.write(shapely.transform(shapes, project, interleaved=False), columns)
    return path


def find_discs(pixels, by_green=False):
    """`by_green` tells touching discs apart, in pixels that were not resampled."""
    red, green, blue = cv2.split(pixels)
    is_green = cv2.subtract(green, blue) > 80
    masks = (is_green & (red < 80), is_green & (red >= 80)) if by_green else (is_green,)
    stats = np.concatenate([cv2.connectedComponentsWithStats(m.view("u1"))[2][1:] for m in masks])
    boxes = np.hstack([stats[:, :2], stats[:, :2] + stats[:, 2:4]])
    return {"boxes": boxes, "scores": np.full(len(boxes), 0.8), "classes": 0 * boxes[:, 0]}


def find_discs_and_canopy(pixels):
    """Adds canopy logits at a quarter of the resolution: positive where most pixels are green."""
    is_green = cv2.subtract(pixels[..., 1], pixels[..., 2]) > 80
    logits = cv2.resize(is_green.astype("f4"), None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
    return find_discs(pixels) | {"canopy": logits[None, None] - 0.5}


def create_disc_model(runtime=find_discs, workers=1, **fields):
    """Its blocks are small, so that a small raster has many seams."""
    defaults = {"classes": ("Tree",), "gsd": 0.1, "max_gsd": 0.6, "fixed_side": TILE}
    spec = ModelSpec("discs", "boxes", **defaults | fields)
    return Model(spec, runtime, workers=workers, has_canopy=runtime is find_discs_and_canopy)


class Run:
    """Takes an inventory, and reads back what it wrote."""

    def __init__(self, source, output=None, model=None, **options):
        sources = source if isinstance(source, list) else [source]
        self.output = output or sources[0].with_name(f"{sources[0].name}-out")
        model = model or create_disc_model()
        self.result = phytolens.crowns(sources, output=self.output, model=model, **options)
        self.rows = self.table("crowns.csv")

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, column):
        return np.array([float(row[column] or "nan") for row in self.rows])

    def table(self, name):
        with (self.output / name).open(encoding="utf-8") as file:
            return list(csv.DictReader(file))

    @property
    def boxes(self):
        return np.column_stack([self[name] for name in ("xmin", "ymin", "xmax", "ymax")])

    @property
    def record(self):
        return json.loads((self.output / "run.json").read_text())

    def layer(self, name="crowns"):
        return read_layer(self.output / "crowns.gpkg", layer=name)

    def match_discs(self, discs, zoom=1, tolerance=1.01):
        """The row of each disc. There must be one for each, with its box, and no others."""
        x, y, radius = np.transpose(discs)
        expected = np.column_stack([x - radius, y - radius, x + radius, y + radius])
        assert len(self) == len(discs)
        errors = np.abs(self.boxes / zoom - expected[:, None]).max(axis=2)
        assert errors.min(axis=1).max() <= tolerance
        return errors.argmin(axis=1)
