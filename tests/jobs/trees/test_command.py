import csv
import json
from dataclasses import replace

import cv2
import numpy as np
import pandas as pd
import pyogrio
import pytest
from matplotlib.figure import Figure
from PIL import Image
from PIL.ExifTags import IFD, Base

from phytolens import trees
from phytolens.core.errors import InputError
from phytolens.core.spec import ModelSpec
from phytolens.inference.model import Model
from phytolens.jobs.trees import measure
from phytolens.jobs.trees.measure import measure_trees
from phytolens.jobs.trees.plot import plot_trees
from phytolens.jobs.trees.report import TreeReport
from tests.support.browser import launch_browser, open_page
from tests.support.drawn_trees import DrawnTree, Viewpoint, draw_tree
from tests.support.photos import build_exif, save

pytestmark = pytest.mark.filterwarnings("ignore::phytolens.core.errors.PhytolensWarning")

COLOURS = np.array([(200, 210, 230), (40, 140, 50), (110, 60, 30)])
WHOLE = Viewpoint(focal_px=26 / 43.267 * 1200, size=(720, 960))
CLOSE = replace(WHOLE, distance_m=1.5, pitch_deg=0)
SPEC = ModelSpec(
    "instances", "instances", ("tree",), image_side=480, part_classes=measure.PART_CLASSES
)


def predict_by_colour(image):
    """Graph outputs for drawn trees: each patch of crown and trunk colour is one tree."""
    palette = np.array([*COLOURS, SPEC.mean], np.float32)
    scores = (image.astype(np.float32) @ palette.T - (palette**2).sum(1) / 2) / 500
    scores[..., 0] = scores[..., [0, 3]].max(2)
    is_tree = (scores[..., :3].argmax(2) > 0).astype(np.uint8)
    stats = cv2.connectedComponentsWithStats(is_tree)[2][1:]
    masks = [cv2.resize(is_tree[y : y + h, x : x + w] * 1.0, (256, 256)) for x, y, w, h, _ in stats]
    return {
        "boxes": np.hstack([stats[:, :2], stats[:, :2] + stats[:, 2:4]]),
        "scores": np.full(len(stats), 0.9),
        "classes": (stats[:, 3] < 200).astype(int),
        "masks": np.array(masks, np.float32),
        "class_scores": np.ascontiguousarray(scores[..., :3].transpose(2, 0, 1))[None],
    }


@pytest.fixture(autouse=True)
def models(monkeypatch):
    def predict_one_class(image):
        outputs = predict_by_colour(image)
        return outputs | {"classes": outputs["classes"] * 0}

    def predict_species(image):
        return {
            name: value
            for name, value in predict_by_colour(image).items()
            if name != "class_scores"
        }

    models_by_name = {
        "trees": Model(SPEC, predict_one_class),
        "species": Model(
            replace(SPEC, classes=("lime", "<b>oak"), part_classes=()), predict_species
        ),
    }
    for loader in ("load_model", "load_photo_model"):
        monkeypatch.setattr(measure, loader, lambda name, *_: models_by_name[name])


def draw_photo(view, neighbour=False):
    crown, trunk = draw_tree(DrawnTree(), view)
    if neighbour:
        far = draw_tree(DrawnTree(6, 3, 40), replace(view, distance_m=30, bearing_deg=21))
        crown, trunk = crown | far[0], trunk | far[1]
    return COLOURS.astype(np.uint8)[crown + 2 * trunk]


@pytest.fixture
def directory(tmp_path):
    exif = build_exif(orientation=8, position=(7.1, 50.7))
    exif.get_ifd(IFD.Exif)[Base.FocalLengthIn35mmFilm] = 26
    save(tmp_path / "in/=whole.jpg", np.rot90(draw_photo(WHOLE, True), -1).copy(), exif=exif)
    save(tmp_path / "in/near/close.png", draw_photo(CLOSE))
    (tmp_path / "survey.csv").write_text(
        "image,distance_m,focal_px,asset_id,dbh_cm,note\n"
        "=whole.jpg,14,,A1,44,=1+1\n"
        f"close.png,1.5,{CLOSE.focal_px},A1,,\n"
        "lost.jpg,3,,<b>A2,,\n"
    )
    return tmp_path


def read_rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_survey_produces_table_register_and_layer(directory):
    save(directory / "in/sky.png", np.full((90, 120, 3), COLOURS[0], np.uint8))
    (directory / "in/broken.jpg").write_bytes(b"no photo")
    output = directory / "out"
    result = trees(directory / "in", output=output, survey=directory / "survey.csv")
    assert (result.photos, result.trees, result.measured, len(result.failures)) == (3, 3, 2, 1)

    whole, neighbour, close = read_rows(output / "trees.csv")
    assert next(iter(whole)) == "image_path"
    assert float(whole["height_m"]) == pytest.approx(12, rel=0.02)
    assert float(whole["crown_width_m"]) == pytest.approx(6, rel=0.02)
    assert float(whole["dbh_cm"]) == pytest.approx(45, rel=0.05)
    expected = {"is_subject": "true", "flag": "", "focal_source": "exif", "pitch_source": "base"}
    assert whole.items() >= (expected | {"survey_dbh_cm": "44", "note": "'=1+1"}).items()
    expected = {"is_subject": "false", "flag": "not_subject", "height_m": "", "asset_id": ""}
    assert neighbour.items() >= expected.items()
    assert float(close["dbh_cm"]) == pytest.approx(45, rel=0.02)
    assert (close["height_m"], close["dbh_method"]) == ("", "frame_middle")

    first, lost = read_rows(output / "register.csv")
    assert (first["dbh_cm"], first["dbh_image"]) == (close["dbh_cm"], "near/close.png")
    assert (first["height_m"], first["height_image"]) == (whole["height_m"], "'=whole.jpg")
    assert (first["flag"], first["lon"], first["survey_dbh_cm"]) == ("", "7.1", "44")
    assert (lost["asset_id"], lost["flag"]) == ("<b>A2", "no_photo")

    record = json.loads((output / "run.json").read_text())
    assert record["rows_without_photo"] == ["lost.jpg (line 4)"]
    assert record["photos_without_row"] == ["broken.jpg", "sky.png"]
    assert record["photos_without_tree"] == ["sky.png"]
    layer = pyogrio.read_info(output / "trees.gpkg")
    assert (layer["features"], layer["total_bounds"][:2]) == (1, (7.1, 50.7))


def test_no_survey_gives_masks_and_pixel_sizes(directory):
    output = directory / "out"
    trees(directory / "in", output=output)
    crown, trunk = draw_tree(DrawnTree(), WHOLE)
    ids, parts = (np.array(Image.open(output / name / "=whole.png")) for name in ("masks", "parts"))
    assert np.unique(ids).tolist() == [0, 1, 2]
    for part, truth in ((1, crown), (2, trunk)):
        actual = (ids == 1) & (parts == part)
        assert (actual & truth).sum() / (actual | truth).sum() > 0.9
    row = read_rows(output / "trees.csv")[0]
    assert (row["flag"], row["height_m"], row["dbh_cm"]) == ("no_distance", "", "")
    assert float(row["height_px"]) == pytest.approx((crown | trunk).any(1).sum(), abs=8)
    assert float(row["crown_width_px"]) == pytest.approx(crown.any(0).sum(), abs=6)
    assert float(row["trunk_width_px"]) == pytest.approx(trunk[-300].sum(), abs=3)
    assert Image.open(output / "pictures/near/close.jpg").size == (480, 640)
    assert not (output / "register.csv").exists()


def test_missing_focal_length_gives_flag(directory):
    (directory / "survey.csv").write_text("image,distance_m\nclose.png,1.5\n")
    trees(directory / "in/near", output=directory / "out", survey=directory / "survey.csv")
    (row,) = read_rows(directory / "out/trees.csv")
    assert (row["flag"], row["dbh_cm"]) == ("no_focal_length", "")


def test_invalid_survey_publishes_nothing(directory):
    (directory / "survey.csv").write_text("image,distance_m\nclose.png,far\n")
    with pytest.raises(InputError, match="distance_m is 'far'"):
        trees(directory / "in", output=directory / "out", survey=directory / "survey.csv")
    assert not list((directory / "out").glob("[!.]*"))


def test_resumed_run_gives_identical_outputs(directory, monkeypatch):
    options = {"survey": directory / "survey.csv"}
    trees(directory / "in", output=directory / "whole", **options)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(TreeReport, "write", lambda *_: 1 / 0)
        trees(directory / "in", output=directory / "out", **options)
    assert not (directory / "out/trees.csv").exists()
    trees(directory / "in", output=directory / "out", **options)
    assert json.loads((directory / "out/run.json").read_text())["resumed_photos"] == 2
    for name in ("trees.csv", "register.csv", "parts/=whole.png", "pictures/=whole.jpg"):
        assert (directory / "out" / name).read_bytes() == (directory / "whole" / name).read_bytes()


def test_species_labels_reach_table_and_report(directory):
    output = directory / "out"
    trees(directory / "in", output=output, survey=directory / "survey.csv", model="species")
    rows = read_rows(output / "trees.csv")
    assert [row["label"] for row in rows] == ["lime", "<b>oak", "lime"]
    assert float(rows[2]["dbh_cm"]) == pytest.approx(45, rel=0.02)
    with launch_browser() as browser, open_page(browser, (output / "report.html").as_uri()) as page:
        text = page.inner_text("main")
        assert "lime\t2\t2" in text
        assert "<b>oak\t1\t0" in text
        assert "lost.jpg (line 4)" in text
        assert page.locator(".gallery img").count() == 2


def test_function_and_command_give_same_table(directory):
    result = trees(directory / "in", output=directory / "out", survey=directory / "survey.csv")
    files = set(directory.rglob("*"))
    table = measure_trees(directory / "in", survey=directory / "survey.csv")
    assert set(directory.rglob("*")) == files
    pd.testing.assert_frame_equal(table, result.table, check_exact=True)
    assert table.image_path[table.is_subject].tolist() == ["=whole.jpg", "near/close.png"]
    assert result.warnings == ["Survey rows with no photo: lost.jpg (line 4)."]


def test_array_is_measured_from_keywords_or_data_frame():
    values = {"distance_m": 14, "focal_px": WHOLE.focal_px}
    table = measure_trees(draw_photo(WHOLE), **values)
    assert table.height_m.item() == pytest.approx(12, rel=0.02)
    survey = pd.DataFrame([{"image": 0} | values])
    pd.testing.assert_frame_equal(
        measure_trees(Image.fromarray(draw_photo(WHOLE)), survey=survey), table
    )
    with pytest.raises(InputError, match="not both"):
        measure_trees(draw_photo(WHOLE), survey=survey, distance_m=3)
    with pytest.raises(InputError, match="not millimetres"):
        measure_trees(draw_photo(WHOLE), focal_px=26)


def test_photo_without_trees_gives_empty_table_with_all_columns():
    table = measure_trees(np.full((90, 120, 3), COLOURS[0], np.uint8))
    assert (len(table), list(table), table.height_m.dtype) == (0, list(measure.COLUMNS), float)


def test_plot_draws_only_the_boxes_of_its_photo(directory):
    table = measure_trees(directory / "in", survey=directory / "survey.csv")
    axes = plot_trees(table, directory / "in/=whole.jpg", ax=Figure().subplots())
    boxes = [patch.get_bbox().extents for patch in axes.patches]
    np.testing.assert_allclose(boxes, table[["xmin", "ymin", "xmax", "ymax"]][:2])
    assert f"Height {table.height_m[0]:.2f} m" in axes.texts[0].get_text()
    assert axes.get_ylim() == (960, 0)
    with pytest.raises(InputError, match="only its rows"):
        plot_trees(table, draw_photo(WHOLE))
