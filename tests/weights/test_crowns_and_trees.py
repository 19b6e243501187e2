"""Score floors for the bundled crowns and trees models, on seeded samples of public test images."""

import numpy as np
import pytest
from PIL import Image

import phytolens
from benchmarks.crown_accuracy import read_plots
from phytolens.core.objects import Objects
from phytolens.formats.labels import read_labels
from phytolens.metrics.neon import compute_neon_score
from phytolens.metrics.overlaps import compute_box_overlaps

BOX_COLUMNS = ["xmin", "ymin", "xmax", "ymax"]


def draw_sample(items, count):
    return [items[index] for index in np.random.default_rng(0).permutation(len(items))[:count]]


def compare_boxes(table, labels):
    return compute_box_overlaps(Objects.from_boxes(table[BOX_COLUMNS]), labels)


@pytest.fixture(scope="module")
def model():
    return phytolens.load_model("crowns")


@pytest.mark.parametrize(
    ("name", "min_f1"), [("neon-benchmark", 0.6), ("campo-grande", 0.6), ("larch", 0.6)]
)
def test_crowns_f1(public_data, model, name, min_f1):
    overlaps = [
        compare_boxes(phytolens.detect_crowns(plot.path, model=model, gsd=plot.gsd), plot.objects)
        for plot in draw_sample(read_plots(public_data / "crowns" / name), 8)
    ]
    assert compute_neon_score(overlaps).f1 > min_f1


def test_canopy_cover_against_lidar(public_data, model):
    directory, errors = public_data / "crowns/neon-lidar", []
    for plot in draw_sample(read_plots(directory), 8):
        canopy = model.predict(np.array(Image.open(plot.path)), gsd=plot.gsd).canopy
        heights = np.array(Image.open(directory / "heights" / f"{plot.path.stem}.png")) / 2
        errors.append(abs(canopy.mean() - (heights > 2).mean()))
    assert np.mean(errors) < 0.08


def test_trees_recall(public_data):
    model = phytolens.load_model("trees")
    overlaps = [
        compare_boxes(phytolens.measure_trees(sample.path, model=model), sample.objects)
        for sample in draw_sample(read_labels(public_data / "trees/park-trees/test").samples, 6)
    ]
    assert compute_neon_score(overlaps).recall > 0.7
