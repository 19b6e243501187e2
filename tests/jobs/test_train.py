import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from phytolens import evaluate, train
from phytolens.cli.main import main
from phytolens.core import errors
from phytolens.core.errors import InputError, PhytolensError
from phytolens.formats.model_file import hash_model, read_model, read_spec
from phytolens.training import loop, plan, run
from phytolens.training.export import load_network
from tests.support.disc_sets import (
    TINY_NETWORK,
    disc_scene,
    write_box_set,
    write_layer,
    write_mask_set,
    write_mosaic,
)

QUICK = {"tile": 64, "batch": 4, "device": "cpu"}
NEW = QUICK | {"option": TINY_NETWORK, "pretrained": False}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    directory = tmp_path_factory.mktemp("discs")
    write_box_set(directory / "train")
    write_box_set(directory / "val", count=2, width=160)
    return directory


@pytest.fixture(scope="module")
def trained(data, tmp_path_factory):
    output = tmp_path_factory.mktemp("model") / "discs.onnx"
    return train(data, output=output, steps=150, precision="int8", gsd=0.1, **NEW)


def weights_of(path):
    return [tensor.raw_data for tensor in read_model(path)[0].graph.initializer]


def test_train_writes_model_and_report(trained, data):
    assert trained.score > 0.8
    assert evaluate(trained.model, data).scores.overall["f1"] == pytest.approx(trained.score)
    assert sorted(path.name for path in trained.model.parent.iterdir()) == [
        "discs.html",
        "discs.onnx",
    ]
    spec = read_spec(trained.model)
    assert (spec.classes, spec.precision, spec.gsd) == (("tree",), "int8", 0.1)
    assert "the set's own split" in spec.card
    assert trained.table.set_index("class").loc["tree", "f1"] == pytest.approx(trained.score)


def test_two_classes_from_a_quantised_model_of_one(trained, tmp_path):
    data = write_box_set(tmp_path / "set", names=("<b>oak", "pine"))
    result = train(
        data, output=tmp_path / "m.onnx", from_=trained.model, steps=75, precision="f32", **QUICK
    )
    assert read_spec(result.model).classes == ("<b>oak", "pine")
    assert result.score > 0.7 > result.start_score
    assert "<b>oak" not in result.report.read_text(encoding="utf-8")


def test_harmful_fine_tuning_returns_starting_weights(trained, data, tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "FROM_MODEL", replace(plan.FROM_MODEL, learning_rate=1))
    result = train(
        data, output=tmp_path / "m.onnx", from_=trained.model, steps=3, precision="f32", **QUICK
    )
    assert "starting weights are kept" in str(result)
    assert weights_of(result.model) == weights_of(trained.model)
    assert evaluate(result.model, data).scores.overall["f1"] >= trained.score


def test_a_layer_over_part_of_a_huge_mosaic(trained, tmp_path, caplog):
    pixels, discs = disc_scene(0, 320, 256)
    write_mosaic(tmp_path / "mosaic.tif", pixels, side=40_000)
    layer = write_layer(tmp_path / "trees.gpkg", discs)
    with caplog.at_level("INFO"):
        result = train(
            layer,
            output=tmp_path / "m.onnx",
            from_=trained.model,
            steps=5,
            precision="f32",
            **QUICK,
        )
    assert "8 objects in part of 1 image, by area" in caplog.text
    assert result.score > 0.7


def test_interrupted_run_resumes_with_best_score(data, tmp_path, monkeypatch):
    scores = [0.9, 0.1, KeyboardInterrupt, *[0.2] * 9]

    def scripted(model, examples):
        if (score := scores.pop(0)) is KeyboardInterrupt:
            raise score
        return score

    monkeypatch.setattr(run, "compute_selection_metric", scripted)
    options = {"output": tmp_path / "m.onnx", "steps": 12, "precision": "f32", **NEW}
    with pytest.raises(KeyboardInterrupt):
        train(data, **options)
    assert not (tmp_path / "m.onnx").exists()
    history = train(data, **options).history
    assert [score for _, score in history.scores] == [0.9, 0.1, 0.2, 0.2, 0.2, 0.2]
    assert history.steps == 12


def test_batches_of_blank_images_have_a_finite_loss(tmp_path):
    data = write_box_set(tmp_path / "set", count=5)
    with (data / "labels.csv").open("a") as table:
        for index in range(40):
            Image.new("RGB", (128, 128)).save(data / f"blank{index}.png")
            table.write(f"blank{index}.png,0,0,0,0,tree\n")
    result = train(data, output=tmp_path / "m.onnx", steps=8, precision="f32", **NEW)
    assert np.isfinite(result.history.losses).all()
    assert all(value.isfinite().all() for value in load_network(result.model)[0].parameters())


def test_schedule_uses_time_budget(tmp_path, monkeypatch):
    class Clock:
        """Each reading takes a fiftieth of a second."""

        now = 0.0

        def monotonic(self):
            self.now += 0.02
            return self.now

    monkeypatch.setattr(loop, "time", Clock())
    data = write_mask_set(tmp_path / "set")
    result = train(data, output=tmp_path / "m.onnx", minutes=0.1, precision="f32", **NEW)
    assert result.history.seconds == pytest.approx(6, rel=0.1)
    assert read_spec(result.model).task == "class_map" and result.score > 0.7


@pytest.mark.slow
@pytest.mark.parametrize("net", ["instances", "segmenter"])
def test_polygons_train_other_networks_from_a_detector(trained, tmp_path, net):
    pixels, discs = disc_scene(0, 320, 256)
    write_mosaic(tmp_path / "mosaic.tif", pixels)
    layer = write_layer(tmp_path / "trees.gpkg", discs)
    result = train(
        layer, output=tmp_path / "m.onnx", from_=trained.model, net=net, steps=100, **QUICK
    )
    assert result.score > 0.8


def test_unrelated_files_are_not_overwritten(trained, data, tmp_path):
    shutil.copy(trained.model, tmp_path / "copied.onnx")
    (tmp_path / "notes.html").write_text("mine")
    for output, start, fault in [
        (tmp_path / "copied.onnx", None, "not written by `train`"),
        (tmp_path / "notes.onnx", None, "not written by `train`"),
        (tmp_path, None, "is a directory"),
        (trained.model, trained.model, "is an input"),
    ]:
        with pytest.raises(PhytolensError, match=fault):
            train(data, output=output, from_=start)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["copied.onnx", "notes.html"]


def test_replacing_a_model_of_other_options_needs_overwrite(trained, data, tmp_path, capsys):
    for path in (trained.model, trained.report):
        shutil.copy(path, tmp_path)
    options = "--no-pretrained --option encoder=test_resnet --option width=8 --steps 1 --tile 64"
    output = tmp_path / trained.model.name
    command = ["train", str(data), "-o", str(output), "--precision", "f32", *options.split()]
    assert main(command) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert hash_model(output) == hash_model(trained.model)
    assert main([*command, "--overwrite"]) == 0
    assert main(command) == 0
    assert hash_model(output) != hash_model(trained.model)
    assert read_spec(output).options == {"encoder": "test_resnet", "width": 8}


@pytest.mark.parametrize(
    "invalid",
    [{"minutes": 0}, {"minutes": np.nan}, {"batch": -1}, {"tile": 10**6}, {"view": "side"}],
)
def test_invalid_option_value_is_rejected(invalid, tmp_path):
    with pytest.raises(InputError, match=f"{next(iter(invalid))}="):
        train(tmp_path, output=tmp_path / "m.onnx", **invalid)


def test_an_unknown_option_is_named(data, tmp_path):
    with pytest.raises(InputError, match="depth"):
        train(data, output=tmp_path / "m.onnx", option=["depth=3"], pretrained=False)
    assert not list(tmp_path.iterdir())


def test_without_the_extra_the_install_command_is_named(monkeypatch, capsys):
    monkeypatch.setattr(errors, "find_spec", lambda name: None)
    assert main(["train", "data", "-o", "m.onnx"]) == 1
    assert 'pip install ".[train]"' in capsys.readouterr().err
