import json
from dataclasses import replace
from importlib import import_module

import numpy as np
import pytest
from PIL import Image

from phytolens import predict
from phytolens.core.class_map import UNKNOWN
from phytolens.core.errors import InputError, PhytolensError
from phytolens.formats.labels import read_labels
from phytolens.metrics.neon import count_matches
from phytolens.metrics.overlaps import compute_box_overlaps
from tests.support.disc_sets import (
    colour_model,
    disc_scene,
    greenness,
    write_colour_model,
    write_mosaic,
    write_sample,
)


@pytest.fixture
def patch_model(tmp_path, monkeypatch):
    """Makes `predict` use a given model, and gives a file to name it by."""

    def use(model):
        monkeypatch.setattr(import_module("phytolens.jobs.predict"), "load_model", lambda *_: model)
        return write_colour_model(tmp_path / "model.onnx")

    return use


def matches_all(predicted, discs):
    return count_matches(compute_box_overlaps(predicted, discs)) == (len(discs),) * 3


@pytest.mark.parametrize("format", ["coco", "yolo", "voc", "labelme", "csv", "gpkg"])
def test_predictions_read_back_in_the_inputs_own_pixels(tmp_path, patch_model, format):
    sample = write_sample(tmp_path / "in", "plot é/a.png", 0, width=256, cell=64)
    model = patch_model(colour_model(image_side=128))
    predict(model, tmp_path / "in", output=tmp_path / "out", to=format, copy_images=True)
    (actual,) = read_labels(tmp_path / "out").samples
    assert matches_all(actual.objects, sample.objects)
    assert json.loads((tmp_path / "out" / "run.json").read_text())["options"]["to"] == format


def test_mosaic_is_resampled_and_tiled(tmp_path, patch_model):
    pixels, discs = disc_scene(0, 3000, 320, cell=64)
    path = write_mosaic(tmp_path / "mosaic.tif", pixels)
    predict(patch_model(colour_model(gsd=0.2)), path, output=tmp_path / "out", to="gpkg")
    assert not (tmp_path / "out" / "mosaic.tif").exists()
    assert matches_all(
        read_labels(tmp_path / "out" / "labels.gpkg", path).samples[0].objects, discs
    )
    with pytest.raises(InputError, match=r"pixels of 0\.1 m, and the model accepts up to 0\.05"):
        predict(patch_model(colour_model(gsd=0.02, max_gsd=0.05)), path, output=tmp_path / "other")


def test_class_map_has_no_class_where_there_is_no_imagery(tmp_path):
    pixels, _ = disc_scene(0)
    alpha = np.tile(np.where(np.arange(128) < 100, 255, 0).astype(np.uint8), (128, 1))
    Image.fromarray(np.dstack([pixels, alpha])).save(tmp_path / "a.tif")
    predict(write_colour_model(tmp_path / "m.onnx"), tmp_path / "a.tif", output=tmp_path / "out")
    mask = np.array(Image.open(tmp_path / "out" / "masks" / "a.png"))
    assert (mask[:, :98] == (greenness(pixels) > 0)[:, :98]).all()
    assert (mask[:, 100:] == UNKNOWN).all()


def test_corrupt_photo_is_reported_and_skipped(tmp_path, patch_model):
    samples = [write_sample(tmp_path / "in", f"{n}.png", n) for n in range(3)]
    samples[1].path.write_bytes(samples[1].path.read_bytes()[:300])
    (tmp_path / "in" / "empty.jpg").touch()
    result = predict(patch_model(colour_model()), tmp_path / "in", output=tmp_path / "out")
    assert result.images == 2 and len(result.failures) == 2
    assert "1.png" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")


def test_run_resumes_and_keeps_edited_labels(tmp_path, patch_model):
    for n in range(4):
        write_sample(tmp_path / "in", f"{n}.png", n)
    calls = []

    def interrupt_once(pixels):
        calls.append(1)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return colour_model().runtime(pixels)

    model = patch_model(replace(colour_model(), runtime=interrupt_once))
    with pytest.raises(KeyboardInterrupt):
        predict(model, tmp_path / "in", output=tmp_path / "out")
    assert predict(model, tmp_path / "in", output=tmp_path / "out").images == 4
    assert len(calls) == 5
    (tmp_path / "out" / "annotations.csv").write_text("corrected")
    with pytest.raises(PhytolensError, match="was changed"):
        predict(model, tmp_path / "in", output=tmp_path / "out")
    assert (tmp_path / "out" / "annotations.csv").read_text() == "corrected"
