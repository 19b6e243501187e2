"""Rasters as users bring them give the crowns of a clean one."""

import json

import numpy as np
import pyproj
import pytest
import rasterio.shutil
import shapely
from PIL import Image
from rasterio import Affine
from rasterio.enums import ColorInterp

from phytolens.core.errors import InputError
from phytolens.formats.vectors import list_layer_names
from tests.support.orchards import (
    EAST,
    NORTH,
    UTM,
    UTM_SCALE,
    Run,
    create_disc_model,
    draw_orchard,
    find_discs,
    north_up,
    scatter_discs,
    write_raster,
)

DISCS = scatter_discs(0, 420, 300)
SCENE = draw_orchard(420, 300, DISCS)
POLYGON_AREA_RATIO = 32 / (2 * np.pi) * np.sin(2 * np.pi / 32)
TRUE_AREAS = np.pi * (DISCS[:, 2] * 0.1) ** 2 * POLYGON_AREA_RATIO


def read_run_record(run):
    return json.loads((run.output / "run.json").read_text())


def test_table_and_layer_match_known_geometry(tmp_path):
    run = Run(write_raster(tmp_path / "a.tif", SCENE))
    rows = run.match_discs(DISCS, tolerance=0)
    assert list(run.rows[0])[:7] == ["image_path", "xmin", "ymin", "xmax", "ymax", "label", "score"]
    assert sorted(run["crown_id"]) == list(range(1, len(DISCS) + 1))
    assert run["x"][rows] == pytest.approx(EAST + DISCS[:, 0] * 0.1, abs=1e-3)
    assert run["y"][rows] == pytest.approx(NORTH - DISCS[:, 1] * 0.1, abs=1e-3)
    lon, lat = pyproj.Transformer.from_crs(UTM, 4326, always_xy=True).transform(run["x"], run["y"])
    assert np.allclose([run["lon"], run["lat"]], [lon, lat], rtol=0, atol=1e-7)
    assert run["area_m2"][rows] == pytest.approx(TRUE_AREAS / UTM_SCALE**2, abs=1e-3)
    assert run["diameter_m"][rows] == pytest.approx(DISCS[:, 2] * 0.2, rel=0.005)
    assert {(row["height_m"], row["at_edge"]) for row in run.rows} == {("", "false")}
    layer = run.layer()
    assert layer.crs == UTM
    assert list(layer.columns) == list(run.rows[0])
    assert layer.columns["xmin"].tolist() == run["xmin"].tolist()
    assert shapely.area(layer.shapes)[rows] == pytest.approx(TRUE_AREAS)


def write_half_missing(kind, path):
    """The scene's left 240 pixels, in a raster 900 wide that is missing from there on."""
    pixels = np.concatenate([SCENE, SCENE, SCENE[:, :60]], axis=1)
    alpha = np.zeros(pixels.shape[:2], np.uint8)
    alpha[:, :240] = 255
    if kind == "alpha":
        return write_raster(path, np.dstack([pixels, alpha]))
    if kind == "mask":
        return write_raster(path, pixels, edit=lambda raster: raster.write_mask(alpha))
    dtype, value, tag = {
        "black": (np.uint8, 0, 0),
        "untagged black": (np.uint8, 0, None),
        "untagged white": (np.uint8, 255, None),
        "white": (np.uint8, 255, 255),
        "16-bit": (np.uint16, 65535, 65535),
        "nan": (np.float32, np.nan, None),
        "untagged": (np.float32, -3.4e38, None),
    }[kind]
    pixels = pixels.astype(dtype)
    pixels[:, 240:] = value
    return write_raster(path, pixels, nodata=tag)


@pytest.mark.parametrize(
    "kind",
    [
        "alpha",
        "mask",
        "black",
        "white",
        "16-bit",
        "nan",
        "untagged",
        "untagged black",
        "untagged white",
    ],
)
def test_missing_pixels_are_excluded_from_crowns_area_and_inference(tmp_path, kind):
    calls = []
    model = create_disc_model(lambda pixels: calls.append(1) or find_discs(pixels))
    run = Run(write_half_missing(kind, tmp_path / "a.tif"), model=model)
    run.match_discs(DISCS[DISCS[:, 0] < 240])
    record = read_run_record(run)
    assert record["rasters"][0]["imaged_m2"] == pytest.approx(24 * 30, rel=0.002)
    assert record["rasters"][0]["crown_m2"] == pytest.approx(run["area_m2"].sum(), abs=0.05)
    assert (len(calls), record["blocks"]["total"]) == (4, 10)


def test_crown_at_imagery_edge_is_clipped_and_flagged(tmp_path):
    alpha = np.full((200, 200), 255, np.uint8)
    alpha[np.triu_indices(200)] = 0
    pixels = draw_orchard(200, 200, [(90, 110, 30), (40, 150, 10), (100, 195, 20)])
    run = Run(write_raster(tmp_path / "a.tif", np.dstack([pixels, alpha])))
    assert [row["at_edge"] for row in run.rows] == ["true", "false", "true"]
    imagery = shapely.Polygon([(EAST, NORTH), (EAST, NORTH - 20), (EAST + 20, NORTH - 20)])
    assert shapely.covers(imagery.buffer(1e-6), run.layer().shapes).all()


def test_nodata_in_one_band_or_isolated_pixels_is_valid(tmp_path):
    pixels = SCENE.copy()
    pixels[..., 1][pixels[..., 1] != pixels[..., 2]] = 255
    pixels[DISCS[:, 1], DISCS[:, 0]] = 255
    run = Run(write_raster(tmp_path / "a.tif", pixels, nodata=255))
    assert run["area_m2"][run.match_discs(DISCS)] == pytest.approx(TRUE_AREAS, rel=0.002)


@pytest.mark.parametrize(
    ("crs", "unit"),
    [
        ("EPSG:4326", None),
        ("EPSG:3857", None),
        ("EPSG:2263", 1200 / 3937),
        ("+proj=laea +lat_0=52 +lon_0=-74 +ellps=GRS80 +units=m", None),
    ],
)
def test_any_projection_gives_true_metres_and_keeps_its_crs(tmp_path, crs, unit):
    lon, lat = -74, 40.7 if unit else 52
    ground = pyproj.Geod(ellps="WGS84")
    to_map = pyproj.Transformer.from_crs(4326, crs, always_xy=True).transform
    x, y = to_map(lon, lat)
    across = to_map(*ground.fwd(lon, lat, 90, 0.1)[:2])[0] - x
    down = to_map(*ground.fwd(lon, lat, 180, 0.1)[:2])[1] - y
    run = Run(write_raster(tmp_path / "a.tif", SCENE, Affine(across, 0, x, 0, down, y), crs))
    rows = run.match_discs(DISCS)
    assert run["area_m2"][rows] == pytest.approx(TRUE_AREAS, rel=0.002)
    assert (run["lon"][0], run["lat"][0]) == pytest.approx((lon, lat), abs=1e-3)
    layer = run.layer()
    assert pyproj.CRS(layer.crs).equals(crs, ignore_axis_order=True)
    centres = shapely.get_coordinates(shapely.centroid(layer.shapes[rows]))
    assert np.allclose((centres - (x, y)) / (across, down), DISCS[:, :2], atol=0.01)


def test_square_degrees_are_resampled_to_square_metres(tmp_path):
    step = 0.1 / 111_412
    stretched = np.repeat(SCENE, 2, axis=1)
    run = Run(write_raster(tmp_path / "a.tif", stretched, Affine(step, 0, 10, 0, -step, 60), 4326))
    rows = run.match_discs(DISCS, zoom=np.array([2, 1, 2, 1]))
    assert run["area_m2"][rows] == pytest.approx(TRUE_AREAS, rel=0.005)


@pytest.mark.parametrize("turn", [Affine.rotation(33), Affine.scale(1, -1), Affine.shear(10, 0)])
def test_crown_coordinates_follow_any_affine_transform(tmp_path, turn):
    transform = north_up() @ turn
    run = Run(write_raster(tmp_path / "a.tif", SCENE, transform))
    rows = run.match_discs(DISCS)
    expected = np.array([transform @ tuple(disc[:2]) for disc in DISCS])
    assert np.allclose(np.column_stack([run["x"], run["y"]])[rows], expected, rtol=0, atol=0.1)
    assert shapely.contains_xy(run.layer().shapes[rows], *expected.T).all()


@pytest.mark.parametrize(
    ("name", "driver", "options"),
    [
        ("a.png", "PNG", {}),
        ("a.jpg", "JPEG", {"quality": 100}),
        ("a.vrt", "VRT", {}),
        ("a.tif", "COG", {"blocksize": 128}),
        ("a.jp2", "JP2OpenJPEG", {"quality": 100, "reversible": True}),
    ],
)
def test_other_formats(tmp_path, name, driver, options):
    rasterio.shutil.copy(
        write_raster(tmp_path / "b.tif", SCENE), tmp_path / name, driver, **options
    )
    run = Run(tmp_path / name)
    assert run["x"][run.match_discs(DISCS)] == pytest.approx(EAST + DISCS[:, 0] * 0.1, abs=0.1)
    assert run.layer().crs == UTM


def test_world_file_gives_coordinates_and_prj_gives_metres(tmp_path):
    Image.fromarray(SCENE).save(tmp_path / "a.png")
    (tmp_path / "a.pgw").write_text(f"0.1\n0\n0\n-0.1\n{EAST + 0.05}\n{NORTH - 0.05}\n")
    run = Run(tmp_path / "a.png")
    assert run["x"][run.match_discs(DISCS)] == pytest.approx(EAST + DISCS[:, 0] * 0.1, abs=1e-3)
    assert np.isnan(run["area_m2"]).all()
    (tmp_path / "a.prj").write_text(pyproj.CRS(UTM).to_wkt("WKT1_ESRI"))
    run = Run(tmp_path / "a.png")
    assert run["area_m2"][run.match_discs(DISCS)] == pytest.approx(TRUE_AREAS, rel=0.002)


def test_ungeoreferenced_image_needs_gsd_for_metres(tmp_path):
    Image.fromarray(SCENE).save(tmp_path / "a.png")
    run = Run(tmp_path / "a.png")
    rows = run.match_discs(DISCS)
    assert np.isnan([run[name] for name in ("lon", "lat", "area_m2", "diameter_m")]).all()
    assert run.layer().crs is None
    assert shapely.bounds(run.layer().shapes) == pytest.approx(run.boxes)
    assert run["y"][rows] == pytest.approx(DISCS[:, 1])
    Image.fromarray(draw_orchard(420, 300, DISCS, zoom=2)).save(tmp_path / "b.png")
    run = Run(tmp_path / "b.png", gsd=0.05)
    assert run["area_m2"][run.match_discs(DISCS, zoom=2)] == pytest.approx(TRUE_AREAS, rel=0.15)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_exif_orientation_is_applied(tmp_path, suffix):
    exif = Image.Exif()
    exif[274] = 6
    options = {"quality": 100, "subsampling": 0, "lossless": True} if suffix != "tif" else {}
    Image.fromarray(np.rot90(SCENE)).save(tmp_path / f"a.{suffix}", exif=exif, **options)
    Run(tmp_path / f"a.{suffix}").match_discs(DISCS)


@pytest.mark.parametrize("zoom", [4, 1.5, 0.5])
def test_other_pixel_sizes_give_the_same_crowns(tmp_path, zoom):
    path = write_raster(
        tmp_path / "a.tif", draw_orchard(420, 300, DISCS, zoom), north_up(0.1 / zoom)
    )
    run = Run(path)
    run.match_discs(DISCS, zoom, tolerance=1.5)
    assert run["area_m2"].sum() == pytest.approx(TRUE_AREAS.sum(), rel=0.07)


def test_coarse_gsd_error_includes_actual_and_maximum(tmp_path):
    with pytest.raises(InputError, match=r"a\.tif has pixels of 10 m.*up to 0\.6 m"):
        Run(write_raster(tmp_path / "a.tif", SCENE, north_up(10)))
    assert not (tmp_path / "a.tif-out").exists()
    assert len(Run(write_raster(tmp_path / "b.tif", SCENE[:20, :20], north_up(0.6)))) <= 1


@pytest.mark.parametrize(
    ("name", "driver"), [("a.tif", "GTiff"), ("a.png", "PNG"), ("a.jpg", "JPEG")]
)
def test_truncated_file_error_includes_path_and_publishes_nothing(tmp_path, name, driver):
    path = write_raster(tmp_path / name, SCENE, driver=driver)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 9 // 10])
    with pytest.raises(InputError, match=f"{name}: truncated"):
        Run(path, tmp_path / "out")
    assert [file.name for file in (tmp_path / "out").iterdir()] == [".phytolens"]


def test_corrupt_rasters_are_reported_and_skipped(tmp_path):
    for index, name in enumerate("abc"):
        write_raster(tmp_path / "in" / f"{name}.tif", SCENE, north_up(left=420 * index))
    cut = tmp_path / "in" / "b.tif"
    cut.write_bytes(cut.read_bytes()[:-5000])
    (tmp_path / "in" / "d.tif").write_bytes(b"")
    run = Run(tmp_path / "in")
    assert [row["image_path"] for row in run.rows] == ["a.tif"] * len(DISCS) + ["c.tif"] * len(
        DISCS
    )
    assert ["d.tif" in run.result.failures[0], "b.tif" in run.result.failures[1]] == [True, True]
    assert read_run_record(run)["failures"] == list(run.result.failures)


def test_directory_may_mix_crs_and_ungeoreferenced_images(tmp_path):
    directory = tmp_path / "in"
    write_raster(directory / "a.tif", SCENE)
    write_raster(directory / "b" / "=1+1 <b>é树.TIF", SCENE, crs="EPSG:32633")
    write_raster(directory / "c.png", SCENE, crs=None, driver="PNG")
    write_raster(directory / "d.png", SCENE, north_up(left=9000), driver="PNG")
    run = Run(directory, directory / "out")
    assert list_layer_names(run.output / "crowns.gpkg") == ["crowns", "crowns_2", "crowns_3"]
    layers = [run.layer(name) for name in ("crowns", "crowns_2", "crowns_3")]
    assert [layer.crs for layer in layers] == [UTM, "EPSG:32633", None]
    assert [len(layer) / len(DISCS) for layer in layers] == [2, 1, 1]
    assert layers[1].columns["image_path"][0] == "b/=1+1 <b>é树.TIF"
    assert len(set(run["crown_id"])) == len(run) == 4 * len(DISCS)
    assert "<b>é" not in (run.output / "report.html").read_text(encoding="utf-8")


def test_vrt_beside_its_tiles_is_not_counted_twice(tmp_path):
    tile = write_raster(tmp_path / "in" / "a.tif", SCENE)
    rasterio.shutil.copy(tile, tmp_path / "in" / "all.vrt", "VRT")
    Run(tmp_path / "in").match_discs(DISCS)


def test_no_trees_give_empty_outputs_with_all_their_columns(tmp_path):
    full = Run(write_raster(tmp_path / "a.tif", SCENE))
    for name, pixels in (
        ("bare", draw_orchard(500, 300, [])),
        ("clear", np.zeros((9, 9, 4), np.uint8)),
    ):
        run = Run(write_raster(tmp_path / f"{name}.tif", pixels))
        assert (run.output / "crowns.csv").read_text() == ",".join(full.rows[0]) + "\n"
        assert (len(run.layer()), list(run.layer().columns)) == (0, list(full.rows[0]))
        assert not run.result.failures


def test_untagged_bands_require_bands_option(tmp_path):
    def untag(raster):
        raster.colorinterp = [ColorInterp.gray] + [ColorInterp.undefined] * 4

    path = write_raster(tmp_path / "a.tif", SCENE[..., [0, 0, 2, 1, 0]], edit=untag)
    with pytest.raises(InputError, match=r"a\.tif has 5 bands.*bands="):
        Run(path)
    Run(path, bands="5,4,3").match_discs(DISCS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gsd": 0}, "gsd="),
        ({"gsd": float("nan")}, "gsd="),
        ({"threshold": 30}, "threshold="),
        ({"bands": "0,1,2"}, "counted from 1"),
        ({"bands": (1, 2, 9)}, "has 3 bands"),
        ({"dsm": "a.tif"}, "dtm="),
        ({"chm": "a.tif", "dtm": "a.tif"}, "either"),
        ({"min_height": 2}, "needs heights"),
        ({"min_height": float("nan"), "chm": "a.tif"}, "finite"),
        ({"chm": "absent.tif"}, "absent.tif is not a file"),
    ],
)
def test_invalid_options_are_rejected(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        Run(write_raster(tmp_path / "a.tif", SCENE), **options)
