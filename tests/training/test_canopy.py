from dataclasses import replace

import numpy as np
import pytest
import shapely
import torch

from phytolens import load_model, train
from phytolens.core.class_map import ClassMap
from phytolens.core.objects import Objects
from phytolens.core.sample import Example
from phytolens.core.spec import ModelSpec
from phytolens.networks.catalogue import build_network
from phytolens.training import run
from phytolens.training.export import export
from phytolens.training.loop import fit
from phytolens.training.recipe import Augmentation, Recipe
from tests.support.disc_sets import TINY_NETWORK, disc_scene, write_box_set

SPEC = ModelSpec(
    "detector",
    "boxes",
    ("tree",),
    TINY_NETWORK | {"canopy": True, "heat_loss": "quality"},
    gsd=0.1,
    source_gsd=0.1,
)


def compute_iou(first, second):
    return (first & second).sum() / (first | second).sum()


def draw_diamonds(seed):
    """Diamonds of radius 12, whose area is 64% of the ellipse in the same box."""
    centres = disc_scene(seed)[1].centres
    rows, columns = np.mgrid[:128, :128] + 0.5
    mask = np.any([abs(columns - x) + abs(rows - y) < 12 for x, y in centres], axis=0)
    pixels = np.where(mask[..., None], (50, 170, 60), 110).astype(np.uint8)
    outlines = shapely.buffer(shapely.points(centres), 12, quad_segs=1)
    return Example(pixels, Objects.from_outlines(outlines), ClassMap(mask.astype(np.uint8)))


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    torch.manual_seed(0)
    network = build_network("detector", 1, **SPEC.options)
    recipe = Recipe(
        steps=250, batch=4, crop=(64, 64), learning_rate=6e-3, augmentation=Augmentation(colour=0)
    )
    fit(network, SPEC, [draw_diamonds(seed) for seed in range(8)], recipe, device="cpu")
    path = tmp_path_factory.mktemp("canopy") / "diamonds.onnx"
    export(network, SPEC, path)
    return path


def test_detector_learns_canopy_mask_and_outlines(model_path):
    example = draw_diamonds(100)
    prediction = load_model(model_path).predict(example.pixels, gsd=0.1)
    assert compute_iou(prediction.canopy, example.class_map.indices == 1) > 0.8
    assert len(prediction.objects) == len(example.objects)
    box_fill = shapely.area(prediction.objects.outlines) / prediction.objects.sizes.prod(1)
    assert box_fill.mean() == pytest.approx(0.5, abs=0.1)  # An ellipse fills 0.785.


def test_fine_tuning_on_boxes_keeps_the_canopy_mask_and_adds_labelled_crowns(
    model_path, tmp_path, monkeypatch
):
    monkeypatch.setattr(run, "select_candidate", lambda start, trained: trained)
    result = train(
        write_box_set(tmp_path / "set", names=("tree", "tree")),
        output=tmp_path / "tuned.onnx",
        from_=model_path,
        gsd=0.1,
        steps=120,
        tile=64,
        batch=4,
        precision="f32",
        device="cpu",
    )
    pixels, discs = disc_scene(100, class_count=2)  # Green discs, and orange ones.
    before, after = (
        load_model(path).predict(pixels, gsd=0.1).canopy for path in (model_path, result.model)
    )
    columns, rows = discs.centres.astype(int).T
    assert (before[rows, columns] == (discs.classes == 0)).all()
    assert after[rows, columns].all()
    assert after[np.ptp(pixels, axis=2) == 0].mean() < 0.02


def test_canopy_targets_join_the_labels_and_the_models_mask(model_path):
    example = draw_diamonds(101)
    boxes = np.vstack([example.objects.boxes[:1], [[0, 0, 128, 6]]])
    labelled = replace(example, objects=Objects.from_boxes(boxes), class_map=None)
    result = run.add_canopy_targets(labelled, load_model(model_path), 0.1)
    assert result.class_map.indices[example.class_map.indices == 1].mean() > 0.85
    assert result.class_map.indices[3, 24:104].all()
    assert result.objects.outlines[0].area == pytest.approx(288, rel=0.25)
    assert result.objects.outlines[1] is None
