import numpy as np
import pytest
import rasterio
from PIL import Image
from rasterio import Affine

from phytolens.core.objects import Objects
from phytolens.jobs.crowns.export import write_inventory
from phytolens.runner.result_cache import ResultCache
from tests.support.orchards import (
    EAST,
    NORTH,
    UTM,
    Run,
    create_disc_model,
    draw_orchard,
    find_discs_and_canopy,
    north_up,
    write_raster,
    write_stands,
)

DISCS = np.array([(100, 100, 60), (300, 215, 50), (480, 330, 40), (130, 320, 30)])
SCENE = draw_orchard(601, 403, DISCS)
DISC_AREAS = np.pi * (DISCS[:, 2] / 10) ** 2


def run_crowns(source, output=None, workers=1, model_gsd=0.15, **options):
    return Run(
        source, output, create_disc_model(find_discs_and_canopy, workers, gsd=model_gsd), **options
    )


def read_mask(run, name="a.tif"):
    with rasterio.open(run.output / "canopy" / name) as dataset:
        return dataset.read(1), dataset.profile, dataset.bounds


def measure_distances(mask, transform, scene_transform):
    """Each mask pixel's signed distance from the nearest disc's rim, in scene pixels."""
    x, y = (~scene_transform @ transform) @ tuple(np.indices(mask.shape)[::-1] + 0.5)
    return np.min([np.hypot(x - cx, y - cy) - radius for cx, cy, radius in DISCS], axis=0)


@pytest.mark.parametrize("transform", [north_up(), north_up() @ Affine.rotation(25)])
@pytest.mark.parametrize("model_gsd", [0.15, 0.04])
def test_mask_lies_on_the_discs_and_gives_the_cover(tmp_path, transform, model_gsd):
    path = write_raster(tmp_path / "in" / "b" / "a.png", SCENE, transform, driver="PNG")
    run = run_crowns(tmp_path / "in", model_gsd=model_gsd)
    mask, profile, bounds = read_mask(run, "b/a.tif")
    assert (profile["crs"], profile["nodata"], profile["compress"]) == (UTM, 255, "deflate")
    with rasterio.open(path) as source:
        assert bounds == pytest.approx(source.bounds, abs=1e-6)
    distances = measure_distances(mask, profile["transform"], transform)
    assert (mask[distances < -2] == 1).all()
    assert (mask[distances > 2] == 0).all()
    (raster,) = run.record["rasters"]
    assert raster["canopy"] == "canopy/b/a.tif"
    assert raster["canopy_cover"] == pytest.approx(mask.mean(), abs=1e-4)
    assert raster["canopy_m2"] == pytest.approx(DISC_AREAS.sum(), rel=0.015)
    assert raster["crown_m2"] == pytest.approx(run["area_m2"].sum(), abs=0.05)
    assert run.result.canopy_cover == pytest.approx(mask.mean())
    assert "canopy cover" in (run.output / "report.html").read_text(encoding="utf-8")


def test_missing_pixels_are_255_and_not_counted(tmp_path):
    alpha = np.tile(np.where(np.arange(601) < 210, 255, 0).astype(np.uint8), (403, 1))
    run = run_crowns(write_raster(tmp_path / "a.tif", np.dstack([SCENE, alpha])))
    mask, *_ = read_mask(run)
    assert (mask[:, :69] <= 1).all() and (mask[:, 71:] == 255).all()
    expected = DISC_AREAS[[0, 3]].sum() / (21 * 40.3)
    assert run.record["rasters"][0]["canopy_cover"] == pytest.approx(expected, rel=0.02)


def test_model_without_a_mask_reports_crown_cover_alone(tmp_path):
    run = Run(write_raster(tmp_path / "a.tif", SCENE))
    (raster,) = run.record["rasters"]
    assert (raster["canopy"], raster["canopy_m2"], run.result.canopy_cover) == (None, None, None)
    assert raster["crown_cover"] == pytest.approx(DISC_AREAS.sum() / (60.1 * 40.3), rel=0.01)
    assert not (run.output / "canopy").exists()


def test_ground_under_2_m_is_not_canopy_and_unknown_heights_stay(tmp_path):
    heights = np.full((41, 61), 1.9, np.float32)
    heights[:, :10], heights[:, 40:] = 2.1, np.nan
    chm = write_raster(tmp_path / "chm.tif", heights, north_up(1))
    run = run_crowns(write_raster(tmp_path / "a.tif", SCENE), chm=chm)
    expected = DISC_AREAS[0] / 2 + DISC_AREAS[2]
    assert run.record["rasters"][0]["canopy_m2"] == pytest.approx(expected, rel=0.03)
    assert not read_mask(run)[0][:, 34:133].any()


def test_stand_cover_comes_from_the_mask_within_the_stand(tmp_path):
    boxes = {"half a disc": (100, 0, 200, 200), "half imaged": (400, 250, 802, 403)}
    stands = write_stands(tmp_path / "s.gpkg", boxes=boxes)
    run = run_crowns(write_raster(tmp_path / "a.tif", SCENE), stands=stands)
    areas = np.array([DISC_AREAS[0] / 2, DISC_AREAS[2]])
    covers = [float(row["canopy_cover"]) for row in run.table("stands.csv")]
    assert covers == pytest.approx(areas / (200, 20.1 * 15.3), rel=0.03)
    assert run.record["rasters"][0]["canopy_m2"] == pytest.approx(areas.sum(), rel=0.03)
    assert (read_mask(run)[0][:, :33] == 255).all()


@pytest.mark.parametrize(("overlap", "shift"), [(0, 0), (70, 0), (70, 0.4)])
def test_tiles_count_shared_ground_once(tmp_path, overlap, shift):
    write_raster(tmp_path / "in" / "a.tif", SCENE[:, : 290 + overlap])
    write_raster(tmp_path / "in" / "b.tif", SCENE[:, 290:], north_up(left=290 + shift))
    run = run_crowns(tmp_path / "in")
    total = sum(raster["canopy_m2"] for raster in run.record["rasters"])
    assert total == pytest.approx(DISC_AREAS.sum(), rel=0.02)
    mask, profile, bounds = read_mask(run, "b.tif")
    assert (bounds.left, bounds.top) == pytest.approx((EAST + 29 + shift / 10, NORTH), abs=1e-6)
    distances = measure_distances(mask, profile["transform"], north_up())
    assert (mask[distances < -3] == 1).all() and not (mask[distances > 3] == 1).any()
    assert (mask == 255).mean() < 0.01


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_plain_images_with_one_stem_get_separate_masks(tmp_path):
    (tmp_path / "in").mkdir()
    Image.fromarray(SCENE).save(tmp_path / "in" / "a.png")
    Image.fromarray(draw_orchard(90, 60, [])).save(tmp_path / "in" / "a.bmp")
    run = run_crowns(tmp_path / "in", model_gsd=0.1)
    assert not read_mask(run, "a.bmp.tif")[0].any()
    assert read_mask(run, "a.png.tif")[0].mean() == pytest.approx(0.111, abs=0.003)
    assert run.record["rasters"][1]["canopy_cover"] == pytest.approx(0.111, abs=0.003)


def test_mask_has_the_same_bytes_on_any_workers_and_after_resuming(tmp_path, monkeypatch):
    path = write_raster(tmp_path / "a.tif", np.tile(SCENE, (3, 2, 1)))
    save, calls = ResultCache.__setitem__, iter(range(100))

    def save_ten(*arguments):
        if next(calls) >= 10:
            raise KeyboardInterrupt
        save(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ResultCache, "__setitem__", save_ten)
        run_crowns(path, tmp_path / "3", model_gsd=0.1)
    runs = [run_crowns(path, tmp_path / str(n), n, model_gsd=0.1) for n in (1, 3)]
    assert [run.record["blocks"]["reused"] for run in runs] == [0, 10]
    assert len({(run.output / "canopy" / "a.tif").read_bytes() for run in runs}) == 1


def test_export_keeps_the_mask_and_measures_the_given_crowns(tmp_path):
    run = run_crowns(write_raster(tmp_path / "a.tif", SCENE))
    no_crowns = (Objects.empty(), np.zeros(0, int))
    result = write_inventory(run.record, run.output / "corrected", lambda *_: no_crowns)
    assert (result.canopy_cover, result.crown_cover) == (run.result.canopy_cover, 0)
    assert np.array_equal(read_mask(result)[0], read_mask(run)[0])
