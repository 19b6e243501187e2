import numpy as np
import pytest
from rasterio import Affine
from rasterio.enums import ColorInterp
from rasterio.warp import calculate_default_transform, reproject

from phytolens.core.errors import InputError
from tests.support.orchards import EAST, NORTH, UTM, Run, draw_orchard, north_up, write_raster

DISCS = [(60, 60, 40), (230, 100, 50), (340, 220, 30), (100, 230, 25)]
HEIGHTS = np.array([22.0, 35.0, 11.0, 1.5])


@pytest.fixture
def scene(tmp_path):
    return write_raster(tmp_path / "in" / "rgb.tif", draw_orchard(400, 300, DISCS))


def canopy(cell):
    """Domes with the trees' heights."""
    y, x = (np.indices((round(30 / cell), round(40 / cell))) + 0.5) * cell * 10
    domes = [
        height * np.sqrt(np.clip(1 - (np.hypot(x - cx, y - cy) / radius) ** 2, 0, None))
        for (cx, cy, radius), height in zip(DISCS, HEIGHTS, strict=True)
    ]
    return np.max(domes, axis=0).astype(np.float32)


def terrain(cell):
    x = (np.indices((round(30 / cell), round(40 / cell)))[1] + 0.5) * cell
    return (800 + 0.5 * x).astype(np.float32)


def get_heights(run):
    return run["height_m"][run.match_discs(DISCS)]


@pytest.mark.parametrize("cell", [1, 0.5, 0.05])
def test_heights_at_any_resolution_ignore_spikes_and_gaps(tmp_path, scene, cell):
    cells = canopy(cell)
    spike = max(1, round(0.5 / cell))
    row, column = round(8 / cell), round(25 / cell)
    cells[row : row + spike, column : column + spike] = 90
    cells[round(5 / cell), round(4 / cell)] = -9999
    chm = write_raster(tmp_path / "chm.tif", cells, north_up(cell))
    assert get_heights(Run(scene, chm=chm)) == pytest.approx(HEIGHTS, rel=0.05)


def test_heights_in_another_crs_beside_the_imagery(scene):
    bounds = (EAST, NORTH - 30, EAST + 40, NORTH)
    transform, width, height = calculate_default_transform(UTM, "EPSG:4326", 80, 60, *bounds)
    cells = np.zeros((height, width), np.float32)
    reproject(canopy(0.5), cells, north_up(0.5), None, None, UTM, None, transform, "EPSG:4326")
    chm = write_raster(scene.with_name("chm.tif"), cells, transform, "EPSG:4326")
    run = Run(scene.parent, chm=chm)
    assert get_heights(run) == pytest.approx(HEIGHTS, rel=0.03)
    assert not run.result.failures


def test_height_unit_and_scale_tags_are_applied(tmp_path, scene):
    def in_feet(raster):
        raster.units, raster.scales = ["International foot"], [0.01]

    stored = (canopy(0.5) / 0.003048).astype(np.int16)
    chm = write_raster(tmp_path / "feet.tif", stored, north_up(0.5), edit=in_feet)
    assert get_heights(Run(scene, chm=chm)) == pytest.approx(HEIGHTS, rel=0.02)
    chm = write_raster(tmp_path / "cm.tif", (canopy(0.5) * 100).astype(np.uint16), north_up(0.5))
    assert get_heights(Run(scene, chm=chm, height_unit="cm")) == pytest.approx(HEIGHTS, rel=0.02)
    with pytest.raises(InputError, match="height_unit="):
        Run(scene, chm=chm)


def test_dsm_minus_coarser_dtm(tmp_path, scene):
    dsm = write_raster(tmp_path / "dsm.tif", canopy(0.1) + terrain(0.1), north_up(0.1))
    dtm = write_raster(tmp_path / "dtm.tif", terrain(5), north_up(5))
    assert get_heights(Run(scene, dsm=dsm, dtm=dtm)) == pytest.approx(HEIGHTS, abs=0.1)
    with pytest.raises(InputError, match="swapped"):
        Run(scene, dsm=dtm, dtm=dsm)
    with pytest.raises(InputError, match=r"dsm\.tif .* elevations .* dsm=.* dtm="):
        Run(scene, chm=dsm)


def test_low_elevations_are_rejected_without_height_unit(tmp_path, scene):
    cells = np.pad(canopy(2), ((0, 200), (0, 200))) + np.linspace(20, 26, 220, dtype=np.float32)
    chm = write_raster(tmp_path / "chm.tif", cells, north_up(2))
    with pytest.raises(InputError, match="elevations"):
        Run(scene, chm=chm)
    assert get_heights(Run(scene, chm=chm, height_unit="m")).min() > 20


def test_min_height_drops_shrubs_and_keeps_trees_of_unknown_height(tmp_path, scene):
    chm = write_raster(tmp_path / "chm.tif", canopy(0.5)[:, :58], north_up(0.5))
    run = Run(scene, chm=chm, min_height=2)
    heights = run["height_m"][run.match_discs(DISCS[:3])]
    assert heights == pytest.approx([22, 35, np.nan], rel=0.02, nan_ok=True)


def test_non_overlapping_heights_are_rejected(tmp_path, scene):
    chm = write_raster(tmp_path / "chm.tif", canopy(1), Affine(1, 0, EAST + 900, 0, -1, NORTH))
    with pytest.raises(InputError, match=r"chm\.tif does not overlap"):
        Run(scene, chm=chm)


def test_float_terrain_with_alpha_gives_no_height_where_it_is_missing(tmp_path, scene):
    def tag_alpha(raster):
        raster.colorinterp = [ColorInterp.gray, ColorInterp.alpha]

    alpha = np.tile(np.where(np.arange(80) < 60, 255, 0).astype(np.float32), (60, 1))
    bands = np.dstack([np.where(alpha > 0, terrain(0.5), 770), alpha])
    dtm = write_raster(tmp_path / "dtm.tif", bands, north_up(0.5), edit=tag_alpha)
    dsm = write_raster(tmp_path / "dsm.tif", canopy(0.5) + terrain(0.5), north_up(0.5))
    heights = get_heights(Run(scene, dsm=dsm, dtm=dtm))
    assert heights == pytest.approx([22, 35, np.nan, 1.5], abs=0.3, nan_ok=True)
