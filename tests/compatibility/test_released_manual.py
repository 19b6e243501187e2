"""The programs, keywords, flags and result attributes of release 0.1.0 must keep working.

The programs are quoted from that release's README and manual. Only training budgets are reduced.
"""

import inspect
import json
import re
import shlex
import shutil
from annotationlib import Format
from pathlib import Path

import numpy
import PIL.Image
import pytest

import phytolens
from phytolens.cli.main import main


@pytest.fixture
def inputs(moved_examples):
    """The stored inputs under the names that the manual uses, without the stored outputs."""
    shutil.move("inventory", "reviewed")
    for name in ("trees", "growth"):
        shutil.rmtree(name)
    for name in ("my-trees", "my-test-plots"):
        shutil.copytree("discs", name)
    Path("tiles").mkdir()
    shutil.copy("mosaic.tif", "tiles")
    shutil.copy("detector.onnx", "my-crowns.onnx")
    shutil.copy("predict-detector/annotations.csv", "found.csv")
    phytolens.convert("reviewed", "gpkg", output="layer", copy_images=False)
    for name in ("trees.gpkg", "check.gpkg"):
        shutil.copy("layer/labels.gpkg", name)


@pytest.fixture
def interface(moved_examples):
    return json.loads(Path("interface.json").read_bytes())


def assert_has_attributes(result, expected):
    assert [name for name in expected["attributes"] if not hasattr(result, name)] == []


def test_keywords_and_flags_still_exist(interface, capsys):
    for command, expected in interface.items():
        function = getattr(phytolens, command)
        parameters = inspect.signature(function, annotation_format=Format.FORWARDREF).parameters
        assert set(expected["parameters"]) <= set(parameters), command
        assert main([command, "--help"]) == 0
        flags = re.findall(r"--?[a-z][a-z-]*", capsys.readouterr().out)
        assert set(expected["flags"]) <= set(flags), command


def test_crowns_program(interface, inputs):
    result = phytolens.crowns("mosaic.tif", output="inventory", chm="heights.tif")
    assert result.count > 10
    assert not result.failures
    assert_has_attributes(result, interface["crowns"])


def test_streets_program(interface, inputs):
    Path("photos/a").mkdir()
    shutil.move("photos/tree.jpg", "photos/a/b.jpg")
    result = phytolens.streets("photos/", output="out/")
    classes = numpy.array(PIL.Image.open("out/masks/a/b.png"))
    assert 0 < result.green_view < 1
    assert not result.failures
    assert classes.shape == (480, 640)
    assert_has_attributes(result, interface["streets"])


def test_trees_program(interface, inputs):
    result = phytolens.trees("photos/", survey="survey.csv", output="inventory/")
    assert result.photos == 1
    assert_has_attributes(result, interface["trees"])


def test_growth_program(interface, inputs):
    shutil.rmtree("photos")
    shutil.move("frames", "photos")
    result = phytolens.growth("photos/", output="results/", mm_per_px=0.3, layout="layout.csv")
    assert (result.frames, result.plants) == (3, 4)
    assert_has_attributes(result, interface["growth"])


def test_labels_program(inputs):
    from phytolens.formats.labels import read_labels, write_labels
    from phytolens.formats.sample_pixels import read_pixels

    labels = read_labels("my-trees")
    sample = labels.samples[0]
    printed = (labels.classes, sample.objects.boxes.shape, read_pixels(sample).shape)
    assert printed == (("tree",), (8, 4), (128, 128, 3))
    assert write_labels(labels, "yolo", "my-trees-yolo") == []
    assert len(read_labels("my-trees-yolo").samples) == 8


def test_training_program(interface, inputs):
    budget = {"steps": 1, "tile": 64, "batch": 2, "precision": "f32"}
    result = phytolens.train("trees.gpkg", from_="crowns", minutes=10, output="new.onnx", **budget)
    assert result.score >= result.start_score > 0
    assert_has_attributes(result, interface["train"])
    assert phytolens.crowns("mosaic.tif", output="inventory", model="new.onnx").count > 10


def test_other_results_keep_their_attributes(interface, examples):
    results = {
        "check": phytolens.check("discs", output="checked"),
        "convert": phytolens.convert("discs", "voc", output="converted"),
        "evaluate": phytolens.evaluate("detector.onnx", "discs"),
        "predict": phytolens.predict("detector.onnx", "discs/val", output="predicted"),
        "review": phytolens.review("inventory", export=True),
    }
    for command, result in results.items():
        assert_has_attributes(result, interface[command])


SCRIPTS = {
    "inventory": """
        crowns mosaic.tif -o inventory
        review inventory --export
        evaluate inventory check.gpkg
        crowns mosaic.tif -o inventory --model my-crowns.onnx
    """,
    "stands": "crowns tiles/ --chm heights.tif --min-height 3 --stands stands.gpkg -o inventory",
    "photos": """
        trees photos/ --survey survey.csv -o trees
        streets photos/ -o greenery
        growth frames/ -o growth --mm-per-px 0.3 --layout layout.csv
    """,
    "labels": """
        check my-trees
        check trees.gpkg --images mosaic.tif -o checked
        convert my-trees --to coco -o my-trees-coco
    """,
    "evaluation": """
        evaluate crowns my-test-plots
        evaluate found.csv my-test-plots -o found.json
        evaluate crowns check.gpkg --images mosaic.tif
        models
    """,
    "draft-layer": "predict my-crowns.onnx mosaic.tif --to gpkg -o draft",
    "draft-labelme": "predict trees photos --to labelme -o draft",
}


@pytest.mark.parametrize("script", SCRIPTS.values(), ids=SCRIPTS)
def test_shell_commands(inputs, script):
    for line in script.strip().splitlines():
        arguments = shlex.split(line)
        assert main(arguments) == 0, line
        if "-o" in arguments:
            assert Path(arguments[arguments.index("-o") + 1]).exists(), line
