"""Models, corrections and output directories of release 0.1.0 must open in every later release."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shapely

import phytolens
from phytolens.formats.labels import read_labels
from tests.support.reviews import open_review

BOX_COLUMNS = ["xmin", "ymin", "xmax", "ymax"]
NETWORKS = ["detector", "instances", "segmenter"]


def read_crowns(path):
    return pd.read_csv(path).sort_values("crown_id", ignore_index=True)


def test_failed_export_keeps_the_stored_export(moved_examples):
    for name in ("heights.tif", "stands.gpkg"):
        Path(name).unlink()
    with pytest.raises(phytolens.PhytolensError, match=r"heights\.tif|stands\.gpkg"):
        phytolens.review("inventory", export=True)
    assert Path("inventory/corrected/crowns.csv").is_file()


def test_export_reproduces_the_stored_export(examples):
    expected = read_crowns("inventory/corrected/crowns.csv")
    expected_stand = pd.read_csv("inventory/corrected/stands.csv").iloc[0]
    result = phytolens.review("inventory", export=True)
    assert result.steps == 6
    actual = read_crowns("inventory/corrected/crowns.csv")
    pd.testing.assert_frame_equal(actual[expected.columns], expected, rtol=0, atol=0.011)
    stand = pd.read_csv("inventory/corrected/stands.csv").iloc[0]
    assert stand.crown_count == expected_stand.crown_count
    # Without a canopy mask, the polygons' fraction is the only cover there is.
    cover = stand.get("crown_cover", stand.canopy_cover)
    assert cover == pytest.approx(expected_stand.canopy_cover, abs=1e-3)


def test_review_shows_stored_corrections_and_undoes_them(examples):
    def get_boxes():
        crowns = client.get("crowns", raster=0, box=[0, 0, 800, 400])["crowns"]
        return sorted(crown["box"] for crown in crowns)

    def read_boxes(path):
        return sorted(pd.read_csv(path)[BOX_COLUMNS].to_numpy().tolist())

    with open_review(examples / "inventory") as client:
        assert np.allclose(get_boxes(), read_boxes("inventory/corrected/crowns.csv"), atol=0.011)
        assert client.get("imagery", raster=0, level=0, column=0, row=0)
        while client.post("undo"):
            pass
        assert np.allclose(get_boxes(), read_boxes("inventory/crowns.csv"), atol=0.011)


def test_moved_inventory_reads_as_the_same_labels(moved_examples):
    [sample] = read_labels("inventory").samples
    expected = pd.read_csv("reviewed-labels/annotations.csv")[BOX_COLUMNS]
    assert sample.path == moved_examples / "mosaic.tif"
    assert np.allclose(sample.objects.boxes, expected)
    assert sample.ignored.equals(shapely.box(400, 0, 800, 400))


def test_inventory_is_evaluated_as_predictions(moved_examples):
    scores = phytolens.evaluate("inventory", "inventory/crowns.csv").scores
    assert scores.overall["f1"] == 1
    assert scores.by_class["Tree"]["predicted"] == len(pd.read_csv("inventory/crowns.csv"))


def test_new_run_keeps_stored_corrections(examples):
    [expected] = read_labels("inventory").samples
    phytolens.crowns("mosaic.tif", output="inventory", chm="heights.tif", stands="stands.gpkg")
    [actual] = read_labels("inventory").samples
    assert np.array_equal(actual.objects.boxes, expected.objects.boxes)
    assert phytolens.review("inventory", export=True).steps == 6


@pytest.mark.parametrize(
    ("command", "arguments", "options", "table"),
    [
        ("trees", ["photos"], {"survey": "survey.csv"}, "trees.csv"),
        ("streets", ["photos"], {}, "streets.csv"),
        ("growth", ["frames"], {"mm_per_px": 0.3, "layout": "layout.csv"}, "growth.csv"),
    ],
)
def test_photo_job_reruns_into_its_stored_output(examples, command, arguments, options, table):
    path = Path(command, table)
    expected, stored_time = pd.read_csv(path), path.stat().st_mtime
    result = getattr(phytolens, command)(*arguments, output=command, workers=1, **options)
    actual = pd.read_csv(path)
    assert not result.failures
    assert path.stat().st_mtime > stored_time
    assert set(expected.columns) <= set(actual.columns)
    assert actual.image_path.tolist() == expected.image_path.tolist()


def test_check_and_convert_rerun_into_their_stored_outputs(examples):
    expected = Path("convert/annotations.json").read_text()
    assert phytolens.check("discs", output="check").class_counts == {"tree": 64}
    assert phytolens.convert("discs", "coco", output="convert").images == 8
    assert Path("convert/annotations.json").read_text() == expected


def test_stored_output_is_not_replaced_by_another_job_or_read_as_input(examples):
    with pytest.raises(phytolens.PhytolensError, match="growth"):
        phytolens.convert("discs", "coco", output="growth")
    shutil.move("growth", "discs/val")
    assert phytolens.predict("detector.onnx", "discs/val", output="new").images == 2


@pytest.mark.parametrize("network", NETWORKS)
def test_stored_model_repeats_its_stored_predictions(examples, network):
    output = f"predict-{network}"
    shutil.copytree(output, "expected")
    phytolens.predict(f"{network}.onnx", "discs/val", output=output, workers=1)
    scores = phytolens.evaluate(output, "expected", images="discs/val").scores.overall
    assert scores["mean_iou" if network == "segmenter" else "f1"] > 0.97


def test_stored_model_repeats_its_stored_scores(moved_examples):
    expected = json.loads(Path("scores.json").read_bytes())
    phytolens.evaluate("detector.onnx", "discs", output="new.json")
    actual = json.loads(Path("new.json").read_bytes())
    assert expected.keys() <= actual.keys()
    assert actual["f1"] == expected["f1"]
    assert actual["box_ap"] == pytest.approx(expected["box_ap"], abs=0.03)


def test_stored_model_runs_in_crowns_and_shows_its_card(moved_examples):
    result = phytolens.crowns("discs/val", output="new", model="detector.onnx", gsd=0.1)
    assert result.count == 16
    assert "tree" in str(phytolens.models("detector.onnx"))


@pytest.mark.parametrize("network", NETWORKS)
def test_stored_model_can_be_fine_tuned(moved_examples, network):
    options = {"steps": 2, "tile": 64, "batch": 2, "precision": "f32", "device": "cpu"}
    result = phytolens.train("discs", from_=f"{network}.onnx", output="new.onnx", **options)
    assert min(result.start_score, result.score) > 0.8
