import json
from importlib import import_module

import pytest

from phytolens import evaluate, predict
from phytolens.cli.main import main
from phytolens.core.errors import InputError, PhytolensError
from tests.support.disc_sets import (
    colour_model,
    disc_scene,
    write_box_set,
    write_colour_model,
    write_layer,
    write_mask_set,
    write_mosaic,
)


@pytest.fixture
def patch_disc_model(monkeypatch):
    module = import_module("phytolens.jobs.evaluate")
    monkeypatch.setattr(module, "load_model", lambda *_: colour_model(gsd=0.2, source_gsd=0.2))


def test_deepforest_predictions_score_as_published(public_data, tmp_path, capsys):
    directory = public_data / "crowns" / "neon-benchmark"
    arguments = [
        directory / "deepforest-on-test.csv",
        directory / "test",
        "-o",
        tmp_path / "s.json",
    ]
    assert main(["evaluate", *map(str, arguments)]) == 0
    assert "0.6995" in capsys.readouterr().out
    assert json.loads((tmp_path / "s.json").read_text())["recall"] == pytest.approx(
        0.7745, abs=5e-5
    )


def test_prediction_file_is_scored(tmp_path):
    data = write_box_set(tmp_path / "set", count=2, names=("oak", "pine"))
    header, *rows = (data / "labels.csv").read_text().splitlines()
    first = [f"{row.upper().replace('PNG', 'png')},0.9" for row in rows if row.startswith("0.png")]
    predictions = tmp_path / "found.csv"
    predictions.write_text("\n".join([f"{header},score", *first, "0.png,0,0,3,3,ash,0.2"]))
    scores = evaluate(predictions, data).scores
    assert (scores.overall["precision"], scores.overall["recall"]) == (pytest.approx(4 / 9), 0.5)
    assert scores.by_class["oak"]["recall"] == 0.5 and scores.by_class["ash"]["predicted"] == 1
    assert evaluate(predictions, data, threshold=0.5).scores.overall["precision"] == 0.5


def test_wrong_class_lowers_only_f1_with_class(tmp_path):
    data = write_box_set(tmp_path / "set", count=2, names=("oak", "pine"))
    (tmp_path / "found.csv").write_text((data / "labels.csv").read_text().replace("pine", "oak"))
    overall = evaluate(tmp_path / "found.csv", data).scores.overall
    assert (overall["f1"], overall["f1_with_class"]) == (1, 0.5)


def test_model_of_one_class_is_scored_on_all_species(tmp_path, patch_disc_model):
    scores = evaluate("crowns", write_box_set(tmp_path, names=("oak", "pine"))).scores
    assert scores.overall["f1"] == scores.overall["box_ap75"] == 1


def test_large_mosaic_is_scored_only_in_labelled_area(tmp_path, patch_disc_model):
    pixels, discs = disc_scene(0, 1024, 512, cell=64)
    write_mosaic(tmp_path / "mosaic.tif", pixels, side=30_000)
    labelled = discs[discs.centres[:, 0] < 512]
    scores = evaluate("crowns", write_layer(tmp_path / "trees.gpkg", labelled)).scores
    assert scores.overall["recall"] == 1 and scores.overall["precision"] > 0.9
    assert scores.by_class["tree"]["labelled"] == len(labelled)


def test_class_map_model_and_its_predictions_score_alike(tmp_path):
    data, model = write_mask_set(tmp_path / "set"), write_colour_model(tmp_path / "model")
    predict(model, data / "images", output=tmp_path / "found")
    for source in (model, tmp_path / "found"):
        result = evaluate(source, data, output=tmp_path / "scores")
        assert set(result.scores.overall.values()) == {1}
    assert json.loads(result.output.read_text())["by_class"]["background"]["iou"] == 1


def test_test_split_is_the_default(tmp_path, patch_disc_model):
    write_box_set(tmp_path / "train", count=3)
    write_box_set(tmp_path / "test", count=2)
    assert len(evaluate("crowns", tmp_path).scores.by_image) == 2
    assert len(evaluate("crowns", tmp_path, split="all").scores.by_image) == 5
    with pytest.raises(InputError, match="all, test, train"):
        evaluate("crowns", tmp_path, split="val")


def test_invalid_inputs_are_rejected(tmp_path):
    data, model = write_box_set(tmp_path / "set"), write_colour_model(tmp_path / "model.onnx")
    with pytest.raises(InputError, match="to='masks'"):
        evaluate(model, data)
    with pytest.raises(PhytolensError, match="not an earlier evaluation"):
        evaluate(data, data, output=data / "labels.csv")
    with pytest.raises(InputError, match="no such model"):
        evaluate(tmp_path / "absent.onnx", data)
    (tmp_path / "other.csv").write_text("image_path,xmin,ymin,xmax,ymax\nother.png,1,1,9,9")
    with pytest.raises(InputError, match="No prediction is for a labelled image"):
        evaluate(tmp_path / "other.csv", data)
