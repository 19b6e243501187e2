import io
import json
import math
from urllib.error import HTTPError

import numpy as np
import pytest
import rasterio
import shapely
from PIL import Image

import phytolens
from benchmarks.review_client import start_review_process
from phytolens.core.errors import InputError
from phytolens.formats.labels import read_labels
from phytolens.formats.vectors import LayerWriter, read_layer
from tests.support.disc_sets import CORNER, CRS, greenness, write_mosaic
from tests.support.reviews import (
    CONFIDENT,
    EXTENT,
    MISSED,
    UNCERTAIN,
    draw_forest,
    get_boxes,
    make_inventory,
    make_patch_model,
    open_review,
    read_rows,
    run_crowns,
)

MOVED = (610, 190, 660, 250)
CORRECTED = sorted([*CONFIDENT, MOVED, UNCERTAIN[2], MISSED])


def apply_corrections(client):
    client.post("delete", raster=0, box=UNCERTAIN[0])
    client.post("change", raster=0, box=UNCERTAIN[1], to=MOVED)
    client.post("add", raster=0, box=MISSED, label="Tree")


def list_areas(client):
    areas = [client.get("next")]
    while (area := client.get("next", after=areas[-1]["rank"])) != areas[0]:
        areas.append(area)
    return areas


def export_rows(directory):
    phytolens.review(directory, export=True)
    rows = read_rows(directory / "corrected" / "crowns.csv")
    return {
        tuple(float(row[side]) for side in ("xmin", "ymin", "xmax", "ymax")): row for row in rows
    }


def test_areas_are_ranked_by_uncertainty_and_skipped_once_checked(tmp_path):
    with open_review(make_inventory(tmp_path)) as client:
        assert [area["box"][0] for area in list_areas(client)] == [400, 0, 800]
        client.post("check", rank=0)
        assert [area["box"][0] for area in list_areas(client)] == [0, 800]
        client.post("uncheck", rank=0)
        assert len(list_areas(client)) == 3
        for rank in range(3):
            client.post("check", rank=rank)
        assert client.get("next") is None


def test_edits_survive_kill_and_do_not_modify_predictions(tmp_path):
    directory = make_inventory(tmp_path)
    before = {path: path.read_bytes() for path in directory.iterdir() if path.is_file()}
    with start_review_process(directory) as (client, _):
        apply_corrections(client)
    with open_review(directory) as client:
        assert get_boxes(client) == CORRECTED
        for _ in range(4):
            client.post("undo")
        assert get_boxes(client) == sorted(CONFIDENT + UNCERTAIN)
    assert {path: path.read_bytes() for path in before} == before


def test_export_measures_crowns_and_keeps_ids(tmp_path):
    directory = make_inventory(tmp_path)
    ids = {float(row["xmin"]): row["crown_id"] for row in read_rows(directory / "crowns.csv")}
    with open_review(directory) as client:
        apply_corrections(client)
        client.post("check", rank=0)
    rows = export_rows(directory)
    assert sorted(rows) == CORRECTED
    assert [rows[box]["crown_id"] for box in (CONFIDENT[0], MOVED, MISSED)] == [
        ids[80],
        ids[600],
        "6",
    ]
    assert float(rows[MISSED]["area_m2"]) == pytest.approx(math.pi * 3**2, rel=0.01)
    assert (float(rows[MISSED]["x"]), float(rows[MISSED]["y"])) == (CORNER[0] + 99, CORNER[1] - 19)
    assert float(rows[MOVED]["area_m2"]) == pytest.approx(math.pi * 2.5 * 3, rel=0.01)
    assert len(read_layer(directory / "corrected" / "crowns.gpkg")) == 5
    assert export_rows(directory) == rows


def test_corrections_apply_to_run_with_another_model(tmp_path):
    directory = make_inventory(tmp_path)
    with open_review(directory) as client:
        apply_corrections(client)
        client.post("check", rank=1)
        # The new run also sees the shrub in the checked area, and the tree that was added.
        with rasterio.open(tmp_path / "forest.tif", "r+") as raster:
            raster.build_overviews([2])
        run_crowns(tmp_path, directory, make_patch_model(shift=2, detects_dark=True))
        with pytest.raises(HTTPError, match="409"):
            client.post("undo")
        client.summary = json.loads(client.fetch("summary"))
        # Only the crown that was neither touched nor checked follows the new model.
        expected = sorted([*CONFIDENT, MOVED, (702, 302, 742, 342), MISSED])
        assert len(read_rows(directory / "crowns.csv")) == 7
        assert get_boxes(client) == expected
    assert sorted(export_rows(directory)) == expected


def test_corrections_are_not_applied_to_different_raster_with_same_name(tmp_path):
    directory = make_inventory(tmp_path)
    with open_review(directory) as client:
        apply_corrections(client)
    run_crowns(write_mosaic(tmp_path / "forest.tif", draw_forest(ground=150)), directory)
    with open_review(directory) as client:
        assert "forest.tif" in client.summary["warning"]
        assert get_boxes(client) == sorted(CONFIDENT + UNCERTAIN)
        assert client.post("undo") is None
    with open_review(make_inventory(tmp_path)) as client:
        assert get_boxes(client) == CORRECTED


def test_edit_does_not_affect_other_crowns(tmp_path):
    random = np.random.default_rng(0)
    with open_review(make_inventory(tmp_path)) as client:
        history = [get_boxes(client)]
        for _ in range(25):
            boxes = history[-1]
            old = boxes[random.integers(len(boxes))]
            new = tuple((boxes[random.integers(len(boxes))] + random.uniform(-4, 4, 4)).round(2))
            others = [box for box in boxes if box != old]
            action, values, expected = [
                ("add", {"box": new, "label": "Tree"}, [*boxes, new]),
                ("change", {"box": old, "to": new}, [*others, new]),
                ("delete", {"box": old}, others),
            ][random.integers(3 if others else 2)]
            client.post(action, raster=0, **values)
            history.append(get_boxes(client))
            assert history[-1] == sorted(expected)
        for earlier in history[-2:-7:-1]:
            client.post("undo")
            assert get_boxes(client) == earlier
        client.post("redo")
        assert get_boxes(client) == history[-5]


def test_only_checked_areas_are_labels(tmp_path):
    directory = make_inventory(tmp_path)
    with open_review(directory) as client:
        apply_corrections(client)
        with pytest.raises(InputError, match="no checked area"):
            read_labels(directory)
        client.post("check", rank=0)
    [sample] = read_labels(directory).samples
    assert sorted(map(tuple, sample.objects.boxes)) == [MOVED, UNCERTAIN[2]]
    assert (shapely.box(*EXTENT) - sample.ignored).equals(shapely.box(400, 0, 800, 400))
    assert sample.gsd == pytest.approx(0.1, rel=1e-3)


def test_areas_are_clipped_to_stands(tmp_path):
    stand = shapely.box(CORNER[0], CORNER[1] - 40, CORNER[0] + 66, CORNER[1])
    with LayerWriter(tmp_path / "stands.gpkg", "stands", CRS, {"name": str}) as layer:
        layer.write([stand], {"name": ["west"]})
    directory = make_inventory(tmp_path, stands=tmp_path / "stands.gpkg")
    with open_review(directory) as client:
        assert len(list_areas(client)) == 2
        client.post("check", rank=0)
        assert len(list_areas(client)) == 1
        client.post("delete", raster=0, box=CONFIDENT[0])
    [sample] = read_labels(directory).samples
    assert (shapely.box(*EXTENT) - sample.ignored).bounds == (400, 0, 660, 400)
    assert len(export_rows(directory)) == 3
    assert read_rows(directory / "corrected" / "stands.csv")[0]["crown_count"] == "3"


def test_crown_of_adjacent_raster_is_shown_and_ignored_in_labels(tmp_path):
    (tmp_path / "tiles").mkdir()
    write_mosaic(tmp_path / "tiles" / "a.tif", draw_forest()[:, :610])
    write_mosaic(tmp_path / "tiles" / "b.tif", draw_forest()[:, 610:], offset=610)
    directory = run_crowns(tmp_path / "tiles", tmp_path / "out")
    with open_review(directory) as client:
        kinds = [crown["kind"] for crown in client.get("crowns", raster=0, box=EXTENT)["crowns"]]
        assert sorted(kinds) == ["neighbour", "predicted", "predicted", "predicted"]
        for area in list_areas(client):
            client.post("check", rank=area["rank"])
    assert read_labels(directory).samples[0].ignored.contains(shapely.Point(606, 220))
    phytolens.review(directory, export=True)
    before, after = (
        read_rows(path / "crowns.csv") for path in (directory, directory / "corrected")
    )
    for old, new in zip(before, after, strict=True):
        assert float(new.pop("area_m2")) == pytest.approx(float(old.pop("area_m2")), abs=0.01)
        assert new == old


def test_images_without_georeference_are_kept_apart(tmp_path):
    for name in ("a/it's.png", "b/it's.png"):
        (tmp_path / "in" / name).parent.mkdir(parents=True)
        Image.fromarray(draw_forest()).save(tmp_path / "in" / name)
    directory = run_crowns(
        tmp_path / "in", tmp_path / "out", make_patch_model(classes=("Tree", "=Oak"))
    )
    with open_review(directory) as client:
        client.post("change", raster=1, box=CONFIDENT[0], label="=Oak")
        client.post("delete", raster=1, box=CONFIDENT[1])
        assert [len(get_boxes(client, raster)) for raster in (0, 1)] == [5, 4]
    run_crowns(tmp_path / "in", directory)
    phytolens.review(directory, export=True)
    labels = read_layer(directory / "corrected" / "crowns.gpkg").columns["label"]
    assert sorted(labels) == ["=Oak"] + ["Tree"] * 8


def test_imagery_tiles_and_nodata_areas(tmp_path):
    pixels = np.zeros((1600, 3200, 3), np.uint8)
    pixels[:, :1600] = np.where(np.arange(1600) % 2, 200, 60)[:, None]
    with rasterio.open(write_mosaic(tmp_path / "fine.tif", pixels, gsd=0.025), "r+") as raster:
        raster.nodata = 0
    with open_review(run_crowns(tmp_path / "fine.tif", tmp_path / "out")) as client:
        tile = client.get("imagery", raster=0, level=0, column=1, row=2)
        assert (
            np.abs(np.array(Image.open(io.BytesIO(tile[4:])), int) - pixels[:512, :512]).max() < 9
        )
        assert client.get("imagery", raster=0, level=0, column=5, row=0) == b""
        assert [area["box"] for area in list_areas(client)] == [[0, 0, 1600, 1600]]


def test_invalid_locked_or_incomplete_inventory_raises(tmp_path):
    with pytest.raises(InputError, match="finished `crowns` run"):
        phytolens.review(tmp_path)
    assert not list(tmp_path.iterdir())
    directory = make_inventory(tmp_path)
    with open_review(directory), pytest.raises(InputError, match="already open"):
        phytolens.review(directory)
    (tmp_path / "forest.tif").unlink()
    with pytest.raises(InputError, match=r"forest\.tif does not exist"):
        phytolens.review(directory)


def test_inventory_moved_with_raster_opens_and_exports(tmp_path):
    (tmp_path / "old").mkdir()
    make_inventory(tmp_path / "old")
    directory = (tmp_path / "old").rename(tmp_path / "new") / "out"
    with open_review(directory) as client:
        apply_corrections(client)
    assert sorted(export_rows(directory)) == CORRECTED


def test_export_with_missing_raster_keeps_earlier_export(tmp_path):
    (tmp_path / "tiles").mkdir()
    for name, offset in (("a.tif", 0), ("b.tif", 5000)):
        write_mosaic(tmp_path / "tiles" / name, draw_forest(), offset=offset)
    directory = run_crowns(tmp_path / "tiles", tmp_path / "out")
    table = phytolens.review(directory, export=True).exported / "crowns.csv"
    expected = table.read_bytes()
    (tmp_path / "tiles" / "b.tif").unlink()
    with pytest.raises(InputError, match=r"b\.tif"):
        phytolens.review(directory, export=True)
    assert table.read_bytes() == expected


def test_export_keeps_canopy_cover_and_updates_crown_cover(tmp_path):
    stand = shapely.box(CORNER[0], CORNER[1] - 40, CORNER[0] + 120, CORNER[1])
    with LayerWriter(tmp_path / "stands.gpkg", "stands", CRS, {"name": str}) as layer:
        layer.write([stand], {"name": ["all"]})
    model = make_patch_model(has_canopy=True)
    directory = make_inventory(tmp_path, model, stands=tmp_path / "stands.gpkg")
    with open_review(directory) as client:
        client.post("delete", raster=0, box=CONFIDENT[0])
    exported = phytolens.review(directory, export=True).exported
    [before], [after] = (read_rows(path / "stands.csv") for path in (directory, exported))
    square_pixels, image_pixels = 2 * 60**2 + 3 * 40**2, 1200 * 400
    assert after["canopy_cover"] == before["canopy_cover"]
    assert float(after["canopy_cover"]) == pytest.approx(square_pixels / image_pixels, abs=5e-4)
    ellipse_pixels = (square_pixels - 60**2) * math.pi / 4
    assert float(after["crown_cover"]) == pytest.approx(ellipse_pixels / image_pixels, abs=5e-4)
    with (
        rasterio.open(directory / "canopy" / "forest.tif") as original,
        rasterio.open(exported / "canopy" / "forest.tif") as copy,
    ):
        assert np.array_equal(original.read(), copy.read())


def test_edited_export_requires_overwrite(tmp_path):
    directory = make_inventory(tmp_path)
    table = phytolens.review(directory, export=True).exported / "crowns.csv"
    table.write_text("edited")
    with pytest.raises(phytolens.PhytolensError, match="overwrite=True"):
        phytolens.review(directory, export=True)
    phytolens.review(directory, export=True, overwrite=True)
    assert len(read_rows(table)) == 5


@pytest.mark.parametrize(("level", "column"), [(0, 1), (1, 0)])
def test_canopy_tile_aligns_with_imagery(tmp_path, level, column):
    with open_review(make_inventory(tmp_path, make_patch_model(has_canopy=True))) as client:
        tile = client.get("canopy", raster=0, level=level, column=column, row=0)
    side, step = 512 << level, 2**level
    expected = greenness(draw_forest()[::step, column * side : (column + 1) * side : step]) > 0
    actual = np.array(Image.open(io.BytesIO(tile[4:]))) > 0
    assert (actual & expected).sum() / (actual | expected).sum() > 0.95
