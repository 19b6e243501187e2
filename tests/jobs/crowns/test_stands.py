import json

import numpy as np
import pytest
import shapely

from phytolens.core.errors import InputError
from phytolens.formats.vectors import LayerWriter
from tests.support.orchards import (
    EAST,
    NORTH,
    UTM,
    Run,
    draw_orchard,
    north_up,
    write_raster,
    write_stands,
)

DISCS = [(50, 50, 20), (150, 100, 30), (200, 160, 20), (260, 60, 10), (900, 100, 20)]
STANDS = {
    "=north": (0, 0, 201, 200),
    "half imaged": (201, -200, 301, 200),
    "elsewhere": (5000, 0, 5100, 100),
}


@pytest.fixture
def scene(tmp_path):
    return write_raster(tmp_path / "a.tif", draw_orchard(1000, 200, DISCS))


@pytest.mark.parametrize("crs", [UTM, "EPSG:4326"])
def test_stand_statistics_match_known_geometry(tmp_path, scene, crs):
    heights = np.tile(np.where(np.arange(100) < 10, 10, 20).astype(np.float32), (20, 1))
    chm = write_raster(tmp_path / "chm.tif", heights, north_up(1))
    stands = write_stands(tmp_path / "s.gpkg", STANDS, crs, area_ha=[7.5, 8.5, 9.5])
    run = Run(scene, stands=stands, chm=chm)
    assert run["stand_id"][run.match_discs(DISCS[:4])].tolist() == [1, 1, 1, 2]
    assert json.loads((run.output / "run.json").read_text())["blocks"]["total"] == 2

    north, half, elsewhere = run.table("stands.csv")
    assert list(north.values())[:4] == ["a.tif", "1", "'=north", "7.5"]
    on_border = np.pi * 2**2 / 2
    expected = {
        "area_ha": (0.0402, 0.04),
        "imaged_share": (1, 0.5),
        "crown_count": (3, 1),
        "trees_per_ha": (3 / 0.0402, 1 / 0.02),
        "crown_cover": ((np.pi * 13 + on_border + 0.4) / 402, (np.pi + on_border - 0.4) / 200),
        "mean_diameter_m": (14 / 3, 2),
        "mean_height_m": (50 / 3, 20),
        "max_height_m": (20, 20),
    }
    for column, values in expected.items():
        assert (float(north[column]), float(half[column])) == pytest.approx(values, rel=0.01)
    assert float(elsewhere["area_ha"]) == pytest.approx(0.01, rel=0.01)
    assert [elsewhere[name] for name in ("imaged_share", "crown_count")] == ["0.0", ""]


def test_plot_within_a_stand_counts_its_own_crowns_and_ids_are_kept(tmp_path, scene):
    boxes = {"stand": (0, 0, 1000, 200), "plot": (0, 0, 100, 100)}
    run = Run(scene, stands=write_stands(tmp_path / "s.gpkg", boxes=boxes, stand_id=["A", "B"]))
    assert {row["stand_id"] for row in run.rows} == {"A"}
    counts = [(row["stand_id"], row["crown_count"]) for row in run.table("stands.csv")]
    assert counts == [("A", "5"), ("B", "1")]


def test_missing_imagery_is_excluded_from_stand_density(tmp_path):
    pixels = draw_orchard(1000, 200, DISCS)
    pixels[:, 400:] = 0
    scene = write_raster(tmp_path / "a.tif", pixels, nodata=0)
    run = Run(scene, stands=write_stands(tmp_path / "s.gpkg", boxes={"all": (0, 0, 1000, 200)}))
    (row,) = run.table("stands.csv")
    assert (row["imaged_share"], row["crown_count"]) == ("0.4", "4")
    assert float(row["trees_per_ha"]) == pytest.approx(50, rel=0.002)


def test_invalid_stand_layers_are_rejected(tmp_path, scene):
    path = write_stands(tmp_path / "s.gpkg", boxes={"far": STANDS["elsewhere"]})
    with pytest.raises(InputError, match=r"No stand in .*s\.gpkg overlaps"):
        Run(scene, stands=path)
    write_stands(path, STANDS, layer="near")
    with pytest.raises(InputError, match=r"stands, near.*stands_layer="):
        Run(scene, stands=path)
    assert len(Run(scene, stands=path, stands_layer="near")) == 4
    points = tmp_path / "points.geojson"
    points.write_text('{"type": "Point", "coordinates": [9, 50]}')
    with pytest.raises(InputError, match="no polygons"):
        Run(scene, stands=points)


def test_stand_with_nan_vertex_is_rejected(tmp_path, scene):
    ring = [(EAST, NORTH), (EAST + 9, NORTH), (np.nan, NORTH - 5), (EAST, NORTH - 9), (EAST, NORTH)]
    with np.errstate(invalid="ignore"), LayerWriter(tmp_path / "s.gpkg", "s", UTM, {}) as writer:
        writer.write([shapely.Polygon(ring)], {})
    with pytest.raises(InputError, match="NaN"):
        Run(scene, stands=tmp_path / "s.gpkg")
