"""A small crown inventory with known faults, and a review of it."""

import csv
from contextlib import contextmanager

import cv2
import numpy as np

import phytolens
from benchmarks.review_client import ReviewClient
from phytolens.core.spec import ModelSpec
from phytolens.inference.model import Model
from phytolens.jobs.review.server import serve_review
from tests.support.disc_sets import COLOURS, greenness, write_mosaic

# Three areas side by side: confident crowns, uncertain crowns, and a dark tree that is missed.
CONFIDENT = [(80, 80, 140, 140), (240, 240, 300, 300)]
UNCERTAIN = [(480, 80, 520, 120), (600, 200, 640, 240), (700, 300, 740, 340)]
MISSED = (960, 160, 1020, 220)
SHRUB = (300, 20, 340, 60)
EXTENT = (0, 0, 1200, 400)


def draw_forest(ground=120):
    pixels = np.full((400, 1200, 3), ground, np.uint8)
    for left, top, right, bottom in CONFIDENT + UNCERTAIN:
        pixels[top:bottom, left:right] = COLOURS[0]
    for left, top, right, bottom in (MISSED, SHRUB):
        pixels[top:bottom, left:right] = (30, 60, 30)
    return pixels


def make_patch_model(shift=0, classes=("Tree",), detects_dark=False, has_canopy=False):
    """Finds green patches, `shift` pixels off, with higher scores for wider ones."""

    def run(pixels):
        green = greenness(pixels) > (-25 if detects_dark else 0)
        stats = cv2.connectedComponentsWithStats(green.astype(np.uint8))[2][1:]
        boxes = np.hstack([stats[:, :2], stats[:, :2] + stats[:, 2:4]]) + shift
        scores = np.minimum((boxes[:, 2] - boxes[:, 0]) / 70, 1)
        outputs = {"boxes": boxes, "scores": scores, "classes": np.zeros(len(boxes), int)}
        logits = green[None, None, 2::4, 2::4] - np.float32(0.5)
        return outputs | ({"canopy": logits} if has_canopy else {})

    return Model(ModelSpec("colour", "boxes", classes, gsd=0.1), run, has_canopy=has_canopy)


def run_crowns(inputs, directory, model=None, **options):
    phytolens.crowns(inputs, output=directory, model=model or make_patch_model(), **options)
    return directory


def make_inventory(tmp_path, model=None, **options):
    raster = write_mosaic(tmp_path / "forest.tif", draw_forest())
    return run_crowns(raster, tmp_path / "out", model, **options)


@contextmanager
def open_review(directory):
    with serve_review(directory) as server:
        yield ReviewClient(server.url)


def get_boxes(client, raster=0, box=EXTENT):
    return sorted(tuple(c["box"]) for c in client.get("crowns", raster=raster, box=box)["crowns"])


def read_rows(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))
