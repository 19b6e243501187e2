import matplotlib
import numpy as np
import pandas as pd
import pytest
import rasterio
from PIL import Image
from rasterio import Affine

import phytolens
from phytolens.core.errors import InputError, PhytolensWarning
from phytolens.jobs.demo.scene import draw_scene
from tests.support.orchards import (
    EAST,
    NORTH,
    UTM,
    create_disc_model,
    draw_orchard,
    north_up,
    scatter_discs,
    write_raster,
)

BOX = ["xmin", "ymin", "xmax", "ymax"]
DISCS = scatter_discs(0, 420, 300)
SCENE = draw_orchard(420, 300, DISCS)


def sort_boxes(boxes):
    boxes = np.asarray(boxes, float).round(2)
    return boxes[np.lexsort(boxes.T)]


@pytest.mark.parametrize("kind", ["bundled model", "world file"])
def test_every_entry_point_gives_the_same_crowns(tmp_path, kind):
    if kind == "bundled model":
        model, pixels, gsd = phytolens.load_model(), draw_scene(1900, 300).pixels, 0.1
        path = write_raster(tmp_path / "a.tif", pixels)
    else:
        model, pixels, gsd = (
            create_disc_model(gsd=0.15),
            draw_orchard(420, 300, DISCS, zoom=2),
            0.05,
        )
        Image.fromarray(pixels).save(path := tmp_path / "a.png")
        path.with_suffix(".pgw").write_text(f"{gsd}\n0\n0\n-{gsd}\n{EAST}\n{NORTH}\n")
    table = phytolens.crowns(path, output=tmp_path / "crowns", model=model).table
    assert len(table) > 10
    with rasterio.open(path) as dataset:
        boxes = [
            phytolens.predict(model, path, output=tmp_path / "predict").table[BOX],
            phytolens.detect_crowns(path, model=model)[BOX],
            phytolens.detect_crowns(dataset, model=model)[BOX],
            phytolens.detect_crowns(pixels, model=model, gsd=gsd)[BOX],
            phytolens.detect_crowns(Image.fromarray(pixels), model=model, gsd=gsd)[BOX],
            model.predict(pixels, gsd=gsd).objects.boxes,
        ]
    for actual in boxes:
        np.testing.assert_array_equal(sort_boxes(actual), sort_boxes(table[BOX]))
    table[["image_path", *BOX, "label"]].to_csv(tmp_path / "labels.csv", index=False)
    assert phytolens.evaluate(model, tmp_path / "labels.csv").scores.overall["f1"] == 1


def test_geodataframe_equals_the_commands_layer_and_nothing_is_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_raster("a.tif", SCENE)
    write_raster("chm.tif", np.tile(np.arange(42, dtype="f4"), (30, 1)), north_up(1))
    options = {"model": create_disc_model(), "chm": "chm.tif", "min_height": 12}
    crowns = phytolens.detect_crowns("a.tif", **options)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.tif", "chm.tif"]
    result = phytolens.crowns("a.tif", output="out", **options)
    assert 0 < len(crowns) < len(DISCS) and crowns.crs == UTM
    pd.testing.assert_frame_equal(crowns.drop(columns="geometry"), result.table, check_dtype=False)
    assert crowns.area.to_numpy() == pytest.approx(crowns["area_m2"], rel=0.002)
    assert "<table" in result._repr_html_()


def test_in_memory_sources_of_other_depths_and_with_alpha(tmp_path):
    model, alpha = create_disc_model(), np.tile((np.arange(420) < 240) * np.uint8(255), (300, 1))
    left_count = (DISCS[:, 0] < 240).sum()
    original = SCENE.copy()
    for source, count in [
        (SCENE.astype(np.uint16) * 257, len(DISCS)),
        (SCENE / 255, len(DISCS)),
        (np.dstack([SCENE, alpha]), left_count),
        (Image.fromarray(np.dstack([SCENE, alpha])), left_count),
        (np.ma.masked_array(SCENE, np.dstack([alpha == 0] * 3)), left_count),
        (SCENE * (alpha > 0)[..., None], left_count),
    ]:
        assert len(phytolens.detect_crowns(source, model=model, gsd=0.1)) == count
    assert np.array_equal(SCENE, original)
    data = write_raster(tmp_path / "a.tif", SCENE).read_bytes()
    with rasterio.MemoryFile(data) as file, file.open() as dataset:
        crowns = phytolens.detect_crowns(dataset, model=create_disc_model(workers=3))
        assert (len(crowns), crowns.crs, dataset.closed) == (len(DISCS), UTM, False)


def test_image_without_trees_gives_all_columns_and_unknown_gsd_warns():
    with pytest.warns(PhytolensWarning, match="set the true GSD with gsd="):
        crowns = phytolens.detect_crowns(draw_orchard(80, 80, []), model=create_disc_model())
    assert (len(crowns), crowns.crs) == (0, None)
    assert list(crowns) == list(phytolens.detect_crowns(SCENE, model=create_disc_model(), gsd=0.1))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (SCENE.transpose(2, 0, 1), r"\(height, width, 3\), got \(3, 300, 420\)"),
        (SCENE[:0], r"got \(0, 420, 3\)"),
        ([1, 2], "got list"),
    ],
)
def test_invalid_source_error_gives_expected_and_actual(source, message):
    with pytest.raises(InputError, match=message):
        phytolens.detect_crowns(source, model=create_disc_model(), gsd=0.1)


@pytest.mark.parametrize("transform", [north_up() @ Affine.rotation(30), None])
def test_plot_draws_outlines_where_the_image_has_discs(tmp_path, transform):
    matplotlib.use("agg")
    image = write_raster(tmp_path / "a.tif", SCENE, transform) if transform else SCENE
    crowns = phytolens.detect_crowns(image, model=create_disc_model(), gsd=0.1)
    ax = phytolens.plot_crowns(crowns, image, column="diameter_m")
    ax.figure.canvas.draw()
    canvas = np.asarray(ax.figure.canvas.buffer_rgba())[::-1].astype(int)
    columns, rows = ax.transData.transform(crowns[["x", "y"]].to_numpy()).astype(int).T
    assert (canvas[rows, columns, 1] - canvas[rows, columns, 2] > 100).all()
    assert len(ax.collections[0].get_paths()) == len(DISCS)
    matplotlib.pyplot.close(ax.figure)
