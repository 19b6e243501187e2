"""Drawn street photos, files as cameras save them, and a model that classifies by colour."""

import cv2
import numpy as np
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

from phytolens.core.spec import ModelSpec
from phytolens.formats.model_file import write_model

COLOURS = {
    "sky": (120, 170, 240),
    "building": (190, 90, 70),
    "road": (90, 90, 90),
    "tree": (40, 150, 50),
}
SKY, BUILDING, ROAD, TREE = range(4)


def street_classes(width=160, height=120):
    """Quarters of the height: sky, a tree on the left beside a building, and two of road."""
    classes = np.full((height, width), ROAD, np.uint8)
    classes[: height // 4] = SKY
    classes[height // 4 : height // 2] = BUILDING
    classes[height // 4 : height // 2, : width // 2] = TREE
    return classes


def paint_classes(classes):
    return np.array(list(COLOURS.values()), np.uint8)[classes]


def street(width=160, height=120):
    """Green view 1/8, sky view 1/4."""
    return paint_classes(street_classes(width, height))


def crop_to_circle(pixels, colour=(0, 0, 0), radius=0.48):
    """The picture as a round view, and the mask of that view."""
    height, width = pixels.shape[:2]
    inside = np.zeros((height, width), np.uint8)
    cv2.circle(inside, (width // 2, height // 2), round(radius * height), 1, cv2.FILLED)
    return np.where(inside[..., None], pixels, np.array(colour, np.uint8)), inside > 0


def build_exif(orientation=None, position=None, time=None):
    exif = Image.Exif()
    if orientation:
        exif[Base.Orientation] = orientation
    if time:
        exif.get_ifd(IFD.Exif)[Base.DateTimeOriginal] = time
    if position is not None:
        lon, lat = position
        exif.get_ifd(IFD.GPSInfo).update(
            {
                GPS.GPSLongitudeRef: "W" if lon < 0 else "E",
                GPS.GPSLongitude: _sexagesimal(lon),
                GPS.GPSLatitudeRef: "S" if lat < 0 else "N",
                GPS.GPSLatitude: _sexagesimal(lat),
            }
        )
    return exif


def _sexagesimal(degrees):
    minutes, seconds = divmod(abs(degrees) * 3600, 60)
    return (*divmod(minutes, 60), round(seconds, 4))


def build_panorama_xmp(**tags):
    attributes = {"ProjectionType": "equirectangular"} | tags
    text = " ".join(f'GPano:{name}="{value}"' for name, value in attributes.items())
    return f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:Description {text}/></x:xmpmeta>'.encode()


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(path, **{"quality": 95, "subsampling": 0} | options)
    return path


def write_colour_model(path, classes=tuple(COLOURS), image_side=160):
    """A real model file, whose class for a pixel is the nearest of `COLOURS`."""
    colours = np.array(list(COLOURS.values()), np.float32)
    weights = [
        numpy_helper.from_array(colours[..., None, None], "weight"),
        numpy_helper.from_array(-(colours**2).sum(1) / 2, "bias"),
    ]
    nodes = [
        helper.make_node("Cast", ["image"], ["floats"], to=TensorProto.FLOAT),
        helper.make_node("Transpose", ["floats"], ["planes"], perm=[0, 3, 1, 2]),
        helper.make_node("Conv", ["planes", "weight", "bias"], ["class_scores"]),
    ]
    image = helper.make_tensor_value_info("image", TensorProto.UINT8, [1, "h", "w", 3])
    scores = helper.make_tensor_value_info("class_scores", TensorProto.FLOAT, [1, 4, "h", "w"])
    graph = helper.make_graph(nodes, "colours", [image], [scores], weights)
    spec = ModelSpec("segmenter", "class_map", tuple(classes), image_side=image_side)
    write_model(path, helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]), spec)
    return path
