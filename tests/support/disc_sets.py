"""Scenes of green discs with their labels on disk, and a model that finds them by colour."""

import csv

import cv2
import numpy as np
import onnx
import pyogrio.raw
import rasterio
import shapely
from PIL import Image

from phytolens.core.objects import Objects
from phytolens.core.sample import Sample
from phytolens.core.spec import ModelSpec
from phytolens.formats.model_file import write_model
from phytolens.inference.model import Model

COLOURS = ((50, 170, 60), (250, 150, 20))
TINY_NETWORK = {"encoder": "test_resnet", "width": 16}
CRS = "EPSG:32632"
CORNER = (500_000, 5_600_000)


def disc_scene(seed, width=128, height=128, class_count=1, cell=32):
    """At most one disc in each cell of a grid, on blotchy grey."""
    random = np.random.default_rng(seed)
    blotches = random.integers(70, 170, (8, 8, 1), np.uint8).repeat(3, axis=2)
    pixels = cv2.resize(blotches, (width, height))
    cells = np.mgrid[: width // cell, : height // cell].reshape(2, -1).T
    cells = cells[random.permutation(len(cells))[: max(1, len(cells) // 2)]]
    radii = random.integers(cell // 4, cell * 3 // 8, len(cells))
    centres = cells * cell + cell // 2 + random.integers(-2, 3, cells.shape)
    classes = np.arange(len(cells)) % class_count
    for centre, radius, index in zip(centres.tolist(), radii.tolist(), classes, strict=True):
        cv2.circle(pixels, centre, radius, COLOURS[index], cv2.FILLED)
    discs = shapely.buffer(shapely.points(centres + 0.5), radii + 0.5)
    return pixels, Objects.from_outlines(discs, classes=classes)


def greenness(pixels):
    return pixels[..., 1].astype(np.float32) - pixels[..., 2] - 50


def colour_model(task="boxes", **fields):
    """A perfect model for these scenes, with no network."""

    def run(pixels):
        green = greenness(pixels)
        if task == "class_map":
            return {"class_scores": np.stack([-green, green])[None]}
        stats = cv2.connectedComponentsWithStats((green > 0).astype(np.uint8))[2][1:]
        boxes = np.hstack([stats[:, :2], stats[:, :2] + stats[:, 2:4]])
        return {"boxes": boxes, "scores": np.full(len(boxes), 0.8), "classes": 0 * stats[:, 0]}

    classes = ("background", "tree") if task == "class_map" else ("tree",)
    return Model(ModelSpec("colour", task, **{"classes": classes, **fields}), run)


def write_sample(folder, name, seed, **scene):
    pixels, objects = disc_scene(seed, **scene)
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
    return Sample(name, path, pixels.shape[1], pixels.shape[0], objects)


def write_box_set(folder, count=6, names=("tree",), **scene):
    """Images with a DeepForest CSV."""
    samples = [
        write_sample(folder, f"{seed}.png", seed, class_count=len(names), **scene)
        for seed in range(count)
    ]
    with (folder / "labels.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["image_path", "xmin", "ymin", "xmax", "ymax", "label"])
        for sample in samples:
            for box, index in zip(sample.objects.boxes, sample.objects.classes, strict=True):
                table.writerow([sample.name, *box, names[index]])
    return folder


def write_mask_set(folder, count=6, **scene):
    (folder / "masks").mkdir(parents=True)
    for seed in range(count):
        sample = write_sample(folder / "images", f"{seed}.png", seed, **scene)
        mask = greenness(np.array(Image.open(sample.path))) > 0
        Image.fromarray(mask.astype(np.uint8) * 255).save(folder / "masks" / sample.name)
    return folder


def write_mosaic(path, pixels, gsd=0.1, offset=0, side=None):
    """A GeoTIFF, `offset` pixels east of `CORNER`. With `side`, it is empty beyond `pixels`."""
    height, width = pixels.shape[:2]
    transform = rasterio.Affine(gsd, 0, CORNER[0] + offset * gsd, 0, -gsd, CORNER[1])
    layout = {"tiled": True, "sparse_ok": True, "crs": CRS, "transform": transform}
    with rasterio.open(
        path, "w", "GTiff", side or width, side or height, 3, dtype="uint8", **layout
    ) as raster:
        raster.write(pixels.transpose(2, 0, 1), window=((0, height), (0, width)))
    return path


def write_layer(path, objects, gsd=0.1):
    """The outlines as a user draws them over `write_mosaic`'s raster: no columns at all."""
    shapes = shapely.transform(objects.outlines, lambda xy: xy * (gsd, -gsd) + CORNER)
    pyogrio.raw.write(path, shapely.to_wkb(shapes), [], [], geometry_type="Polygon", crs=CRS)
    return path


def write_colour_model(path, **fields):
    """A model file with no training: a class map of what is green."""
    nodes = [
        onnx.helper.make_node("Cast", ["image"], ["floats"], to=onnx.TensorProto.FLOAT),
        onnx.helper.make_node("Transpose", ["floats"], ["planes"], perm=[0, 3, 1, 2]),
        onnx.helper.make_node("Conv", ["planes", "weight", "bias"], ["class_scores"]),
    ]
    weight = np.array([[0, 0, 0], [0, 1, -1]], np.float32)[..., None, None]
    graph = onnx.helper.make_graph(
        nodes,
        "colour",
        [onnx.helper.make_tensor_value_info("image", onnx.TensorProto.UINT8, [1, "h", "w", 3])],
        [onnx.helper.make_tensor_value_info("class_scores", onnx.TensorProto.FLOAT, None)],
        [
            onnx.numpy_helper.from_array(weight, "weight"),
            onnx.numpy_helper.from_array(np.array([0, -50], np.float32), "bias"),
        ],
    )
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 18)])
    write_model(path, model, colour_model("class_map", **fields).spec)
    return path
