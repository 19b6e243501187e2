import re
import shutil
import subprocess

import numpy as np
import pyproj
import pytest
import shapely

from phytolens.core.errors import InputError
from phytolens.formats import vectors
from phytolens.formats.vectors import LayerWriter, read_layer

COLUMNS = {"name": str, "size": float, "number": int, "flag": bool}
SQUARES = shapely.box(*(np.arange(25) * 10 + np.array([[5e5], [56e5], [5e5 + 5], [56e5 + 5]])))


@pytest.fixture
def squares(tmp_path, monkeypatch):
    monkeypatch.setattr(vectors, "_BATCH_SIZE", 10)
    with LayerWriter(tmp_path / "a.gpkg", "squares", "EPSG:32632", COLUMNS) as writer:
        for index, square in enumerate(SQUARES):
            row = {"flag": [index > 9], "number": [index], "size": [index or None], "name": ["é树"]}
            writer.write([square], row)
    return tmp_path / "a.gpkg"


def test_batches_round_trip_in_order_and_in_requested_crs(squares):
    layer = read_layer(squares)
    assert shapely.equals(layer.shapes, SQUARES).all()
    assert layer.columns["number"].tolist() == list(range(25))
    assert np.isnan(layer.columns["size"]).tolist() == [True] + [False] * 24
    assert (layer.columns["flag"].sum(), set(layer.columns["name"])) == (15, {"é树"})
    lon_lat = pyproj.Transformer.from_crs(32632, 4326, always_xy=True).transform(5e5, 56e5)
    assert read_layer(squares, "EPSG:4326").shapes[0].bounds[:2] == pytest.approx(lon_lat)


@pytest.mark.skipif(not shutil.which("ogrinfo"), reason="needs GDAL's ogrinfo")
def test_ogrinfo_reads_the_crs_and_the_extent(squares):
    info = subprocess.run(["ogrinfo", "-so", squares, "squares"], capture_output=True, text=True)
    assert (info.stderr, 'ID["EPSG",32632]' in info.stdout) == ("", True)
    extent = re.findall(r"[\d.]+", re.search("Extent: .*", info.stdout)[0])
    assert list(map(float, extent)) == shapely.total_bounds(SQUARES).tolist()


@pytest.mark.parametrize("text", ["", "[" * 100_000, '{"images": []}'], ids=len)
def test_invalid_layer_error_includes_path(tmp_path, text):
    (tmp_path / "a.geojson").write_text(text)
    with pytest.raises(InputError, match=r"a\.geojson cannot be read"):
        read_layer(tmp_path / "a.geojson")
