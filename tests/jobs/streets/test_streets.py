import csv
import json
import math
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from PIL import Image

from phytolens import streets
from phytolens.cli.main import main
from phytolens.core.class_map import UNKNOWN
from phytolens.core.errors import InputError, PhytolensWarning
from phytolens.formats.model_file import hash_model
from phytolens.formats.vectors import read_layer
from phytolens.jobs.streets.measure import measure_streets
from phytolens.jobs.streets.plot import plot_streets
from tests.support import photos as drawn
from tests.support.photos import (
    build_exif,
    build_panorama_xmp,
    crop_to_circle,
    save,
    street,
    street_classes,
)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return drawn.write_colour_model(tmp_path_factory.mktemp("model") / "colours.onnx")


def read_rows(output):
    with (output / "streets.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def measure(tmp_path, model):
    """Return the table's row for one image."""

    def measure_row(pixels, projection="auto", **save_options):
        path = save(tmp_path / "in/x.png", pixels, **{"format": "PNG"} | save_options)
        streets(path, output=tmp_path / "out", model=model, projection=projection)
        return read_rows(tmp_path / "out")[0]

    return measure_row


def get_views(row):
    return float(row["green_view"]), float(row["sky_view"])


def draw_sphere(top=90, bottom=-90, width=360):
    """Sky above 30° of elevation, and trees from there down to the horizon."""
    elevations = np.arange(top, bottom, -1) - 0.5
    classes = np.select([elevations > 30, elevations > 0], [drawn.SKY, drawn.TREE], drawn.ROAD)
    return drawn.paint_classes(np.repeat(classes[:, None], width, axis=1))


def test_shares_mask_and_record(measure, tmp_path, model):
    row = measure(street())
    assert list(row)[:3] == ["image_path", "green_view", "sky_view"]
    assert get_views(row) == (0.125, 0.25)
    assert [float(row[f"share_{name}"]) for name in drawn.COLOURS] == [0.25, 0.125, 0.5, 0.125]
    assert row["lon"] == row["lat"] == row["time"] == ""
    mask = Image.open(tmp_path / "out/masks/x.png")
    assert mask.mode == "P"
    assert np.array_equal(mask, street_classes())
    assert not (tmp_path / "out/streets.gpkg").exists()
    record = json.loads((tmp_path / "out/run.json").read_text())
    assert record["model"]["sha256"] == hash_model(model)


@pytest.mark.parametrize("size", [(40, 32), (1203, 900), (300, 800)])
def test_any_size_gives_the_same_shares_and_a_mask_of_that_size(measure, tmp_path, size):
    assert get_views(measure(street(*size))) == pytest.approx((0.125, 0.25), abs=0.01)
    mask = np.array(Image.open(tmp_path / "out/masks/x.png"))
    assert np.mean(mask == street_classes(*size)) > 0.97


def test_exif_orientation_is_applied(measure, tmp_path):
    measure(np.rot90(street()), exif=build_exif(orientation=6))
    assert np.array_equal(Image.open(tmp_path / "out/masks/x.png"), street_classes())


def test_letterbox_bars_are_excluded(measure, tmp_path):
    row = measure(np.pad(street(), ((40, 40), (80, 80), (0, 0))))
    assert get_views(row) == pytest.approx((0.125, 0.25), abs=0.005)
    assert float(row["valid_share"]) == pytest.approx(0.3, abs=0.01)
    assert np.array(Image.open(tmp_path / "out/masks/x.png"))[0, 0] == UNKNOWN


@pytest.mark.parametrize("width", [480, 720])
def test_fisheye_surround_is_excluded(measure, width):
    pixels, inside = crop_to_circle(street(width, 360))
    visible = street_classes(width, 360)[inside]
    expected = np.mean(visible == drawn.TREE), np.mean(visible == drawn.SKY)
    assert get_views(measure(pixels)) == pytest.approx(expected, abs=0.01)


def test_black_photo_has_empty_shares(measure, tmp_path):
    with pytest.warns(PhytolensWarning) as caught:
        row = measure(np.zeros((90, 120, 3), np.uint8))
    assert any("All black" in str(warning.message) for warning in caught)
    assert row["green_view"] == row["share_road"] == ""
    assert "All black" in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize("bars", [(0, 0, 0, 0), (45, 45, 0, 0), (0, 30, 0, 60), (20, 20, 20, 20)])
def test_panorama_is_weighted_by_solid_angle(measure, bars):
    # A zone's area on a sphere is in proportion to its height, the sine of its elevation.
    row = measure(np.pad(draw_sphere(), (bars[:2], bars[2:], (0, 0))))
    assert row["projection"] == "equirectangular"
    assert get_views(row) == pytest.approx((0.25, 0.25), abs=0.008)


def test_panorama_without_its_poles(measure):
    sine = math.sin(math.radians(60))
    expected = pytest.approx((0.5 / (2 * sine), (sine - 0.5) / (2 * sine)), abs=0.012)
    strip = draw_sphere(60, -60)
    assert get_views(measure(np.pad(strip, ((30, 30), (0, 0), (0, 0))))) == expected
    assert get_views(measure(strip, "equirectangular")) == expected
    xmp = build_panorama_xmp(
        FullPanoHeightPixels=180, CroppedAreaImageHeightPixels=120, CroppedAreaTopPixels=30
    )
    assert get_views(measure(draw_sphere(60, -60, width=100), format="JPEG", xmp=xmp)) == expected


def test_projection_overrides_detection(measure, tmp_path):
    with pytest.warns(PhytolensWarning, match="projection=.equirectangular"):
        assert get_views(measure(street(320, 160))) == (0.125, 0.25)
    assert "measured as flat" in (tmp_path / "out/report.html").read_text()
    assert measure(street(320, 160), "equirectangular")["projection"] == "equirectangular"
    assert get_views(measure(draw_sphere(), "flat")) == pytest.approx((1 / 6, 1 / 3), abs=0.01)


def test_exif_position_is_written_to_table_and_layer(tmp_path, model):
    exif = build_exif(position=(-3.25, 55.5), time="2024:05:06 07:08:09")
    save(tmp_path / "in/a.jpg", street(), exif=exif)
    save(tmp_path / "in/b.jpg", street())
    streets([tmp_path / "in"], output=str(tmp_path / "out"), model=model)
    row = read_rows(tmp_path / "out")[0]
    assert (row["lon"], row["lat"], row["time"]) == ("-3.25", "55.5", "2024-05-06T07:08:09")
    layer = read_layer(tmp_path / "out/streets.gpkg")
    assert layer.crs == "EPSG:4326"
    assert [point.coords[0] for point in layer.shapes] == [(-3.25, 55.5)]
    assert layer.columns["green_view"].tolist() == [float(row["green_view"])]


def test_cli_with_unusual_names_and_unreadable_files(tmp_path, model, capsys):
    names = ["<b>.png", "=1+1.png", "a/x.jpg", "Allée 街道.JPG", "b/x.jpg", "b/x.webp"]
    for name in names:
        save(tmp_path / name, street())
    for name in ("Thumbs.db", "._x.jpg", "broken.jpg", "phone.heic"):
        (tmp_path / name).write_text("no picture")
    output = tmp_path / "out"
    for _ in range(2):  # The second run finds the first one's masks among the inputs.
        assert main(["streets", str(tmp_path), "-o", str(output), "--model", str(model)]) == 1
        printed = capsys.readouterr()
        assert "broken.jpg" in printed.err
        assert "phone.heic" in printed.err
        assert "Measured 6 photos" in printed.out
        assert [row["image_path"].lstrip("'") for row in read_rows(output)] == names
    assert read_rows(output)[1]["image_path"] == "'=1+1.png"
    assert "<b>.png" not in (output / "report.html").read_text()
    masks = {path.relative_to(output / "masks").as_posix() for path in output.rglob("*.png")}
    assert masks == {*names[:2], "a/x.png", "Allée 街道.png", "b/x.jpg.png", "b/x.webp.png"}


def test_workers_do_not_change_the_table(tmp_path, model):
    for width in range(100, 110):
        save(tmp_path / f"in/{width}.jpg", street(width, 90))
    for workers in (1, 3):
        streets(tmp_path / "in", output=tmp_path / str(workers), model=model, workers=workers)
    assert (tmp_path / "1/streets.csv").read_bytes() == (tmp_path / "3/streets.csv").read_bytes()


def test_model_with_other_classes(tmp_path):
    model = drawn.write_colour_model(tmp_path / "m.onnx", ("Himmel", "Efeu", "Weg", "Baum"), None)
    photo, output = save(tmp_path / "x.png", street()), tmp_path / "out"
    with pytest.warns(PhytolensWarning, match="green="):
        assert streets(photo, output=output, model=model).green_view is None
    arguments = ["streets", str(photo), "-o", str(output), "--model", str(model)]
    assert main([*arguments, "--green", "efeu", "--green", "Baum"]) == 0
    assert (read_rows(output)[0]["green_view"], read_rows(output)[0]["sky_view"]) == ("0.25", "")
    with pytest.raises(InputError, match="no class tree"):
        streets(photo, output=output, model=model, green=["tree"])


def test_torch_and_pandas_are_not_imported(tmp_path, model):
    photo = save(tmp_path / "x.png", street())
    code = (
        "import sys, phytolens; a = sys.argv; phytolens.streets(a[1], output=a[2], model=a[3]);"
        "sys.exit(bool({'torch', 'pandas'} & sys.modules.keys()))"
    )
    subprocess.run([sys.executable, "-c", code, photo, tmp_path / "out", model], check=True)


def test_flat_frame_with_matching_edges_is_not_a_panorama(model):
    classes = np.full((160, 320), drawn.ROAD)
    classes[:80] = drawn.SKY
    classes[:80, np.arange(320) % 40 // 10 == 2] = drawn.TREE
    with pytest.warns(PhytolensWarning, match="measured as flat"):
        row = measure_streets(drawn.paint_classes(classes), model=model).iloc[0]
    assert row.projection == "flat"
    assert row.green_view == pytest.approx(1 / 8, abs=0.01)


def test_green_view_sums_tree_grass_and_shrub(tmp_path):
    model = drawn.write_colour_model(tmp_path / "m.onnx", ("sky", "shrub", "grass", "tree"))
    row = measure_streets(street(), model=model).iloc[0]
    assert (row.green_view, row.share_tree) == (0.75, 0.125)


def test_path_array_and_pil_image_give_the_command_table(tmp_path, model):
    path = save(tmp_path / "x.png", street(200, 130))
    expected = streets(path, output=tmp_path / "out", model=model).table
    pd.testing.assert_frame_equal(measure_streets(path, model=model), expected)
    for image in (street(200, 130), Image.fromarray(street(200, 130))):
        actual = measure_streets(image, model=model)
        pd.testing.assert_frame_equal(actual, expected.assign(image_path="0"))


def test_plot_stacks_shares_with_the_greenest_photo_first(model):
    forest = drawn.paint_classes(np.full((120, 160), drawn.TREE))
    table = measure_streets([street(), forest], model=model)
    axes = plot_streets(table, ax=Figure().subplots())
    assert [label.get_text() for label in axes.get_yticklabels()] == ["1", "0"]
    bars = {patch.get_label(): patch.get_data() for patch in axes.patches}
    assert (bars["tree"].values - bars["tree"].baseline).tolist() == [1, 0.125]
    assert bars["tree"].values.tolist() == [1, 1]
