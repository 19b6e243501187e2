"""Time `phytolens check`, as a whole command, on drawn sets of many label files.

python -m benchmarks.check_speed
"""

import tempfile
from pathlib import Path

import numpy as np
import rasterio
import shapely
from cyclopts import run
from PIL import Image

from benchmarks.timing import measure_phytolens
from phytolens.core.objects import Objects, ellipse_rings
from phytolens.core.sample import LabelSet, Sample
from phytolens.formats.labels import write_labels

SIDE = 400
OBJECTS = 20
CASES = {
    "yolo boxes": ("yolo", False, ".jpg"),
    "yolo polygons": ("yolo", True, ".jpg"),
    "voc": ("voc", False, ".jpg"),
    "voc on GeoTIFFs": ("voc", False, ".tif"),
    "labelme polygons": ("labelme", True, ".jpg"),
    "coco polygons": ("coco", True, ".jpg"),
    "csv": ("csv", False, ".jpg"),
    "masks": ("masks", False, ".jpg"),
}


def draw_image(path: Path, index: int = 0) -> None:
    pixels = np.full((SIDE, SIDE, 3), 120, np.uint8)
    if path.suffix != ".tif":
        Image.fromarray(pixels).save(path)
        return
    transform = rasterio.Affine(
        0.1, 0, 500_000 + 40 * (index % 100), 0, -0.1, 4_100_000 + 40 * (index // 100)
    )
    with rasterio.open(
        path, "w", "GTiff", SIDE, SIDE, 3, "EPSG:32611", transform, "uint8", compress="deflate"
    ) as raster:
        raster.write(pixels.transpose(2, 0, 1))


def draw_set(directory: Path, case: str, count: int) -> None:
    """`count` images with 20 objects each; a polygon has 16 points."""
    format, outlined, suffix = CASES[case]
    images = directory.with_name("images")
    images.mkdir()
    random = np.random.default_rng(0)
    samples = []
    for index in range(count):
        image = images / f"{index}{suffix}"
        draw_image(image, index)
        corners = random.uniform(0, SIDE - 60, (OBJECTS, 2))
        boxes = np.hstack([corners, corners + random.uniform(15, 60, (OBJECTS, 2))])
        objects = Objects.from_boxes(boxes, classes=random.integers(0, 2, OBJECTS))
        if outlined:
            outlines = shapely.polygons(ellipse_rings(boxes, 16))
            objects = Objects.from_outlines(outlines, classes=objects.classes)
        samples.append(Sample(image.name, image, SIDE, SIDE, objects))
    task = "instances" if outlined else "boxes"
    write_labels(LabelSet(samples, ("oak", "pine"), task), format, directory)


def main(count: int = 10_000, cases: list[str] | None = None) -> None:
    """Print the seconds that each case takes for COUNT images."""
    print("| Set | Seconds | CPU seconds |\n|---|---|---|")
    for case in cases or CASES:
        with tempfile.TemporaryDirectory() as temporary_directory:
            data, report = Path(temporary_directory, "set"), Path(temporary_directory, "report")
            draw_set(data, case, count)
            cost = measure_phytolens("check", data, "-o", report)
            print(f"| {case} | {cost.seconds:.1f} | {cost.cpu_seconds:.1f} |", flush=True)


if __name__ == "__main__":
    run(main)
