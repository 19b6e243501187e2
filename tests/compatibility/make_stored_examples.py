"""Store the outputs and the public interface of an installed release, for the compatibility tests.

    python tests/compatibility/make_stored_examples.py tests/compatibility/VERSION.tar.xz

Run it with the release to be stored, not with the working tree. It uses only documented
interfaces and the review's HTTP requests, and all of its scenes are synthetic.
"""

import contextlib
import dataclasses
import inspect
import json
import re
import shutil
import subprocess
import sys
import tarfile
import urllib.parse
import urllib.request
from pathlib import Path

import cv2
import numpy as np
import pyogrio.raw
import rasterio
import shapely
from PIL import Image

import phytolens

# The stored run records contain this path, so it is the same on every machine.
ROOT = Path("/tmp/stored-examples")
COMMAND = [sys.executable, "-m", "phytolens"]
GREEN = (50, 170, 60)
TRAINING_OPTIONS = {
    "option": {"encoder": "test_resnet", "width": 16},
    "pretrained": False,
    "tile": 64,
    "batch": 4,
    "steps": 150,
    "precision": "int8",
    "device": "cpu",
}


def write_forest():
    """Write an 80 m by 40 m crop of the demo scene, with a height model and a stand."""
    phytolens.demo(output="demo")
    with rasterio.open("demo/scene.tif") as scene:
        pixels, crs, transform = scene.read(window=((0, 400), (0, 800))), scene.crs, scene.transform
    shutil.rmtree("demo")
    profile = {"driver": "GTiff", "width": 800, "height": 400, "crs": crs, "transform": transform}
    with rasterio.open(
        "mosaic.tif", "w", count=3, dtype="uint8", compress="jpeg", photometric="ycbcr", **profile
    ) as mosaic:
        mosaic.write(pixels)
    with rasterio.open("heights.tif", "w", count=1, dtype="float32", **profile) as heights:
        heights.write(np.tile(np.arange(800) // 40, (1, 400, 1)).astype("float32"))
    stand = shapely.box(*(transform * (0, 400)), *(transform * (700, 0)))
    pyogrio.raw.write(
        "stands.gpkg", shapely.to_wkb([stand]), [], [], geometry_type="Polygon", crs=crs.to_wkt()
    )


def write_photos():
    """Write a photo of one tree under a blue sky, and three frames of four growing plants."""
    random = np.random.default_rng(0)
    photo = np.full((480, 640, 3), (150, 190, 240), np.uint8)
    photo[340:] = (104, 140, 62)
    photo[220:410, 308:332] = (92, 74, 58) * random.uniform(0.7, 1.3, (1, 24, 1))
    cv2.ellipse(photo, (320, 180), (105, 95), 0, 0, 360, (24, 44, 20), cv2.FILLED)
    for radius, angle, tilt, brightness in random.random((3000, 4)):
        centre = (320, 180) + 115 * radius**0.5 * np.array([np.cos(angle * 44), np.sin(angle * 44)])
        colour = (np.array([62, 108, 40]) * (0.6 + brightness)).tolist()
        cv2.ellipse(photo, centre.astype(int), (4, 2), tilt * 180, 0, 360, colour, cv2.FILLED)
    save_image("photos/tree.jpg", photo)
    Path("survey.csv").write_text("image,distance_m,focal_px,asset_id\ntree.jpg,11,500,T-101\n")
    soil = cv2.GaussianBlur(random.normal(1, 0.6, (240, 240)), (0, 0), 1.3)[..., None]
    for day, length in ((1, 8), (2, 11), (4, 15)):
        frame = (soil * (84, 60, 44)).clip(0, 255).astype(np.uint8)
        for row, column, leaf in np.ndindex(2, 2, 5):
            direction = np.array([np.cos(leaf * 1.257), np.sin(leaf * 1.257)])
            centre = (np.array([column, row]) * 100 + 70 + length * direction).astype(int)
            cv2.ellipse(frame, centre, (length, length // 2), leaf * 72, 0, 360, (66, 142, 52), -1)
        save_image(f"frames/2024-05-0{day}.jpg", cv2.GaussianBlur(frame, (0, 0), 0.5))
    Path("layout.csv").write_text("plant_id,treatment\n1,control\n2,control\n3,dry\n4,dry\n")


def write_discs():
    """Write images of green discs with Labelme circles, which can train every kind of network."""
    random = np.random.default_rng(0)
    for index in range(8):
        stem = f"discs/{'train' if index < 6 else 'val'}/{index}"
        pixels, shapes = np.full((128, 128, 3), random.integers(70, 170), np.uint8), []
        for cell in random.permutation(16)[:8]:
            x, y = (np.array(divmod(cell, 4)) * 32 + random.integers(14, 19, 2)).tolist()
            radius = int(random.integers(8, 12))
            cv2.circle(pixels, (x, y), radius, GREEN, cv2.FILLED)
            points = [[x + 0.5, y + 0.5], [x + radius + 1, y + 0.5]]
            shapes.append({"label": "tree", "shape_type": "circle", "points": points})
        save_image(f"{stem}.png", pixels)
        Path(f"{stem}.json").write_text(json.dumps({"imagePath": f"{index}.png", "shapes": shapes}))


def save_image(name, pixels):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(name)


def correct_inventory(directory):
    """Record every kind of correction through the review's HTTP requests."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    command = [*COMMAND, "review", directory, "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        url = server.stdout.readline().split()[-1]
        run = json.load(opener.open(f"{url}summary"))["run"]

        def get(route, **values):
            query = {key: json.dumps(value) for key, value in (values | {"run": run}).items()}
            return json.load(opener.open(f"{url}{route}?{urllib.parse.urlencode(query)}"))

        def post(route, **values):
            body, headers = json.dumps(values | {"run": run}), {"Content-Type": "application/json"}
            opener.open(urllib.request.Request(url + route, body.encode(), headers)).close()

        first, second, third, *_ = get("crowns", raster=0, box=[60, 60, 340, 340])["crowns"]
        post("delete", raster=0, box=first["box"])
        post("change", raster=0, box=second["box"], to=[value + 6 for value in second["box"]])
        post("add", raster=0, box=[200, 4, 230, 30], label=first["label"])
        post("delete", raster=0, box=third["box"])
        post("undo")
        left, right = (get("area", raster=0, point=[x, 200])["rank"] for x in (200, 600))
        for route, rank in (("check", left), ("check", right), ("uncheck", right)):
            post(route, rank=rank)
        for route in ("undo", "redo", "finish"):
            post(route)


def describe_interface(results):
    """List each command's keywords, flags and result attributes."""
    interface = {}
    for name in sorted(set(phytolens.__all__) - {"PhytolensError"}):
        help_text = subprocess.check_output([*COMMAND, name, "--help"], text=True)
        result = results.get(name)
        fields = dataclasses.fields(result) if dataclasses.is_dataclass(result) else ()
        properties = inspect.getmembers(type(result), lambda member: isinstance(member, property))
        interface[name] = {
            "parameters": list(inspect.signature(getattr(phytolens, name)).parameters),
            "flags": sorted(set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", help_text))),
            "attributes": [field.name for field in fields] + [key for key, _ in properties],
        }
    return interface


def write_examples():
    write_forest()
    write_photos()
    write_discs()
    results = {
        "crowns": phytolens.crowns(
            "mosaic.tif", output="inventory", chm="heights.tif", stands="stands.gpkg"
        ),
        "trees": phytolens.trees("photos", survey="survey.csv", output="trees"),
        "streets": phytolens.streets("photos", output="streets"),
        "growth": phytolens.growth("frames", output="growth", mm_per_px=0.3, layout="layout.csv"),
        "check": phytolens.check("discs", output="check"),
        "convert": phytolens.convert("discs", "coco", output="convert"),
    }
    correct_inventory("inventory")
    results["review"] = phytolens.review("inventory", export=True)
    phytolens.convert("inventory", "csv", output="reviewed-labels", copy_images=False)
    for network in ("detector", "instances", "segmenter"):
        model = f"{network}.onnx"
        results["train"] = phytolens.train("discs", output=model, net=network, **TRAINING_OPTIONS)
        Path(f"{network}.html").unlink()
        results["predict"] = phytolens.predict(model, "discs/val", output=f"predict-{network}")
    results["evaluate"] = phytolens.evaluate("detector.onnx", "discs", output="scores.json")
    Path("interface.json").write_text(json.dumps(describe_interface(results), indent=1))


def remove_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    archive_path = Path(sys.argv[1]).absolute()
    ROOT.mkdir()
    with contextlib.chdir(ROOT):
        write_examples()
    with tarfile.open(archive_path, "w:xz", preset=9) as archive:
        archive.add(ROOT, ".", filter=remove_owner)
    shutil.rmtree(ROOT)
