"""Small synthetic labelled datasets."""

import json

import numpy as np
import rasterio
import shapely
from PIL import Image

from phytolens.core.objects import Objects
from phytolens.core.sample import LabelSet, Sample

UTM = "EPSG:32611"
NORTH_UP = rasterio.Affine(0.1, 0, 500_000, 0, -0.1, 4_100_000)
HEADER = "image_path,xmin,ymin,xmax,ymax,label\n"


def write_file(path, content):
    """Write text, bytes, an array as an image, or anything else as JSON."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        Image.fromarray(content).save(path)
    elif isinstance(content, bytes):
        path.write_bytes(content)
    else:
        text = content if isinstance(content, str) else json.dumps(content, indent=1)
        path.write_bytes(text.encode())
    return path


def write_photo(path, width=100, height=80):
    return write_file(path, np.full((height, width, 3), (90, 140, 60), np.uint8))


def write_mosaic(path, width=100, height=80, transform=NORTH_UP, crs=UTM, count=3, dtype="uint8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    with rasterio.open(
        path, "w", "GTiff", width, height, count, crs, transform, dtype, compress="deflate"
    ) as raster:
        raster.write(np.full((count, height, width), 120, dtype))
    return path


def make_voc_xml(filename, *objects, size=(100, 80)):
    """Each object is a name and four numbers, and takes one line, from the third on."""
    box = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
    lines = [
        f"<annotation><filename>{filename}</filename><path>C:\\Users\\ana\\other.jpg</path>",
        "<size><width>{}</width><height>{}</height></size>".format(*size),
        *(f"<object><name>{name}</name>{box.format(*rest)}</object>" for name, *rest in objects),
        "</annotation>",
    ]
    return "\n".join(lines)


def get_boxes(labels):
    return {s.name: np.round(s.objects.boxes, 3).tolist() for s in labels.samples}


def join_faults(labels):
    return "\n".join(map(str, labels.faults))


def _make_random_outline(random, centre, holes):
    angles = np.linspace(0, 2 * np.pi, random.integers(5, 12), endpoint=False)
    radii = random.uniform(6, 10, (len(angles), 1))
    shape = shapely.Polygon(centre + radii * np.column_stack([np.cos(angles), np.sin(angles)]))
    if random.random() < 0.3:
        shape |= shapely.Point(centre + random.choice([-11, 11], 2)).buffer(2.5, quad_segs=2)
    if holes and random.random() < 0.4:
        shape -= shapely.Point(centre).buffer(2.5, quad_segs=2)
    return shape


def make_random_dataset(directory, seed, outlines=False, holes=False, scores=False, ignored=False):
    """Photos and rasters with special characters in their names. The last has no objects."""
    random = np.random.default_rng(seed)
    classes = ("oak", "=1+1", 'érable, <b> "松"', "no")
    rotated = NORTH_UP @ rasterio.Affine.rotation(random.uniform(0, 360))
    names = ("a.jpg", "a.png", "site 2/a.JPG", "é 松.tif", "-b.tif", "bare.png")
    samples = []
    for index, name in enumerate(names):
        width, height = random.integers(60, 140, 2).tolist()
        if name.endswith(".tif"):
            path = write_mosaic(directory / name, width, height, rotated, f"EPSG:3261{index}")
        else:
            path = write_photo(directory / name, width, height)
        count = 0 if name == "bare.png" else random.integers(4, 8)
        centres = random.uniform(15, (width - 15, height - 15), (count, 2))
        shapes = np.array(
            [_make_random_outline(random, centre, holes) for centre in centres], object
        )
        values = random.uniform(0.1, 0.9, count) if scores else None
        objects = Objects.from_boxes(shapely.bounds(shapes), values, np.arange(count) % 4)
        if outlines:
            objects = Objects.from_outlines(shapes, values, objects.classes)
        ignore_region = shapely.box(0, 0, width, height) - shapely.box(1, 1, width - 1, height - 1)
        split = ("train", "train", "val", "test")[index % 4]
        samples.append(
            Sample(
                name,
                path,
                width,
                height,
                objects,
                None,
                ignore_region if ignored else None,
                None,
                split,
            )
        )
    return LabelSet(samples, classes, "instances" if outlines else "boxes")
