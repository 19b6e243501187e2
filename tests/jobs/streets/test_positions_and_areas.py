import geopandas
import numpy as np
import pandas as pd
import pytest
import shapely
from pyproj import Geod
from scipy import stats

from phytolens import streets
from phytolens.core.errors import InputError, PhytolensWarning
from phytolens.jobs.streets.areas import Areas
from phytolens.jobs.streets.measure import measure_streets
from tests.support import photos as drawn


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return drawn.write_colour_model(tmp_path_factory.mktemp("model") / "colours.onnx")


def write_layer(path, shapes, crs="EPSG:32633", layer=None, **columns):
    frame = geopandas.GeoDataFrame(columns, geometry=shapes, crs="EPSG:4326")
    frame.to_crs(crs).to_file(path, layer=layer)
    return path


def summarise(tmp_path, shapes, photos):
    defaults = {"sky_view": 0.5, "valid_share": 1.0, "viewpoint_id": None}
    table = pd.DataFrame(defaults | photos).astype({"viewpoint_id": "str"})
    Areas(write_layer(tmp_path / "a.gpkg", shapes), None).write_summary(tmp_path / "a.csv", table)
    return pd.read_csv(tmp_path / "a.csv")


def test_positions_override_exif_and_areas_count_viewpoints(tmp_path, model):
    forest = drawn.paint_classes(np.full((120, 160), drawn.TREE))
    for name in "abc":
        drawn.save(tmp_path / f"in/{name}.png", drawn.street())
    drawn.save(tmp_path / "in/d.jpg", forest, exif=drawn.build_exif(position=(-3, 55)))
    (tmp_path / "positions.csv").write_text(
        "Filename;Latitude;Longitude;heading;pano_id\n"
        "a;60,0001;15,0;0;007\nb;60,0001;15,0;120;007\nc;60,0001;15,0;-120;007\nd.jpg;60,01;15;;\n"
    )
    districts = [shapely.box(14.9, 59.9, 15.1, 60.1), shapely.box(16, 59.9, 16.1, 60.1)]
    result = streets(
        tmp_path / "in",
        output=tmp_path / "out",
        model=model,
        positions=tmp_path / "positions.csv",
        areas=write_layer(tmp_path / "a.gpkg", districts, name=["=1+1", "b"], green_view=[7, 8]),
    )
    assert result.table.lat.tolist() == [60.0001] * 3 + [60.01]
    assert result.table.heading_deg[:3].tolist() == [0, 120, 240]
    assert result.table.viewpoint_id[0] == "007"
    areas = pd.read_csv(tmp_path / "out/areas.csv")
    assert areas.name.tolist() == ["'=1+1", "b"]
    assert areas.area_green_view.tolist() == [7, 8]
    assert areas.viewpoint_count.tolist() == [2, 0]
    assert areas.photo_count.tolist() == [4, 0]
    assert areas.green_view[0] == (0.125 + 1) / 2
    assert np.isnan(areas.green_view[1])


def test_interval_matches_scipy_and_ignores_repeated_headings(tmp_path):
    values = np.random.default_rng(0).uniform(0.2, 0.6, 9)
    photos = {"lon": np.repeat(15 + np.arange(9) / 1000, 4), "lat": 60.0}
    photos["green_view"] = np.repeat(values, 4) + np.tile([-0.1, 0.1], 18)
    row = summarise(tmp_path, [shapely.box(14.9, 59.9, 15.1, 60.1)], photos).iloc[0]
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert (row.green_view_low, row.green_view_high) == pytest.approx(expected, abs=1e-5)


def test_viewpoints_join_the_nearest_segment_within_25_metres(tmp_path):
    def move_east(distance_m):
        return Geod(ellps="WGS84").fwd(15, 60, 90, distance_m)[0]

    lines = [shapely.LineString([(move_east(x), 59.999), (move_east(x), 60.001)]) for x in (0, 30)]
    photos = {"lon": [move_east(x) for x in (-26, -24, 14, 16)], "lat": 60.0}
    with pytest.warns(PhytolensWarning, match="1 of 4 photos"):
        areas = summarise(tmp_path, lines, photos | {"green_view": [1, 0.1, 0.3, 0.7]})
    assert areas.green_view.tolist() == [0.2, 0.7]
    assert np.isnan(areas.green_view_low[1])


@pytest.mark.parametrize(
    "shape", [shapely.box(15, 60, 15.1, 60.1), shapely.LineString([(15, 60), (15.1, 60)])]
)
def test_photos_without_positions_give_empty_areas(tmp_path, shape):
    with pytest.warns(PhytolensWarning, match="1 of 1 photos"):
        areas = summarise(tmp_path, [shape], {"lon": [np.nan], "lat": np.nan, "green_view": 0.5})
    assert areas.viewpoint_count.tolist() == [0]


def test_ambiguous_or_point_layers_are_errors(tmp_path):
    path = write_layer(tmp_path / "a.gpkg", [shapely.Point(15, 60)], layer="points")
    write_layer(path, [shapely.box(15, 60, 15.1, 60.1)], layer="districts")
    with pytest.raises(InputError, match="areas_layer"):
        Areas(path, None)
    with pytest.raises(InputError, match="polygons or lines"):
        Areas(path, "points")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,x,y\n0,1,2", "no column called lon"),
        ("image,lon,lat\n0,500000,6650000", ":2: .*WGS 84"),
        ("image,lon,lat\n0,15,", "Expected both"),
        ("image,lon,lat\n0,15,60\n0,16,60", ":3: .*earlier row"),
    ],
)
def test_invalid_positions_are_errors(tmp_path, model, text, message):
    (tmp_path / "p.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        measure_streets(drawn.street(), positions=tmp_path / "p.csv", model=model)


def test_unmatched_rows_and_photos_are_named(model):
    positions = pd.DataFrame({"image": ["0", "missing.jpg"], "lon": 15.123, "lat": 60.0})
    with pytest.warns(PhytolensWarning) as caught:
        table = measure_streets([drawn.street()] * 2, positions=positions, model=model)
    assert [str(warning.message).split(": ")[1] for warning in caught] == ["missing.jpg.", "1."]
    assert table.lon[0] == 15.123
