"""No raster or layer makes GDAL call a server; here, one of the test's own on the loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from phytolens.core.errors import InputError
from phytolens.formats.rasters import open_raster
from phytolens.formats.surfaces import open_surface
from phytolens.formats.vectors import read_layer
from tests.support.orchards import write_raster

PIXELS = np.full((64, 64, 3), 9, np.uint8)


@pytest.fixture
def url(monkeypatch):
    """An address that nothing may call."""
    calls = []

    class Server(ThreadingHTTPServer):
        def verify_request(self, request, address):
            calls.append(address)
            return False

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("GDAL_HTTP_TIMEOUT", "2")
    with Server(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/a.tif"
        server.shutdown()
    assert not calls


def vrt(source, relative=0, extra=""):
    name = f'<SourceFilename relativeToVRT="{relative}">{source}</SourceFilename>'
    band = f'<VRTRasterBand dataType="Byte"><SimpleSource>{name}</SimpleSource></VRTRasterBand>'
    return f'<VRTDataset rasterXSize="64" rasterYSize="64">{extra}{band}</VRTDataset>'


def web_service(url):
    return (
        f'<GDAL_WMS><Service name="TMS"><ServerUrl>{url}/${{z}}/${{x}}/${{y}}</ServerUrl></Service>'
        "<DataWindow><UpperLeftX>0</UpperLeftX><UpperLeftY>9</UpperLeftY>"
        "<LowerRightX>9</LowerRightX><LowerRightY>0</LowerRightY><TileLevel>0</TileLevel>"
        "</DataWindow></GDAL_WMS>"
    )


@pytest.mark.parametrize(
    "source",
    ["{}", "/vsicurl/{}", "/vsicurl_streaming/{}", "/vsizip//vsicurl/{}", "WMS:{}", "vrt://{}"],
)
def test_vrt_with_url_is_rejected(tmp_path, url, source):
    (tmp_path / "a.tif").write_text(vrt(source.format(url)))
    for opener in (open_raster, open_surface):
        with pytest.raises(InputError, match="does not use the network"):
            opener(tmp_path / "a.tif")


@pytest.mark.parametrize("way", ["itself", "source", "nested", "overview", "mask", "tag", "crs"])
def test_url_in_referenced_file_is_rejected(tmp_path, url, way):
    (tmp_path / "service.xml").write_text(web_service(url))
    (tmp_path / "inner.vrt").write_text(vrt(url))
    path = write_raster(tmp_path / "a.tif", PIXELS)
    tag = f'<Metadata domain="OVERVIEWS"><MDI key="OVERVIEW_FILE">{url}</MDI></Metadata>'
    suffix, text = {
        "itself": ("", web_service(url)),
        "source": ("", vrt("service.xml", 1)),
        "nested": ("", vrt("inner.vrt", 1)),
        "overview": (".ovr", web_service(url)),
        "mask": (".msk", vrt(url)),
        "tag": (".aux.xml", f"<PAMDataset>{tag}</PAMDataset>"),
        "crs": ("", vrt("b.tif", 1, f"<SRS>{url}</SRS>")),
    }[way]
    write_raster(tmp_path / "b.tif", PIXELS)
    (tmp_path / f"a.tif{suffix}").write_text(text)
    with pytest.raises(InputError):
        open_raster(path).read(scale=0.2)


def test_local_vrt_is_read_and_invalid_vrt_raises(tmp_path):
    write_raster(tmp_path / "tile.tif", PIXELS)
    (tmp_path / "inner.vrt").write_text(vrt("tile.tif", 1))
    (tmp_path / "a.vrt").write_text(vrt(tmp_path / "inner.vrt"))
    raster = open_raster(tmp_path / "a.vrt")
    assert np.array_equal(raster.read()[0], PIXELS)
    assert tmp_path / "tile.tif" in raster.files
    (tmp_path / "tile.tif").unlink()
    with pytest.raises(InputError, match=r"tile\.tif, which .*a\.vrt needs"):
        open_raster(tmp_path / "a.vrt")
    (tmp_path / "inner.vrt").write_text(vrt("inner.vrt", 1))
    with pytest.raises(InputError):
        open_raster(tmp_path / "a.vrt").read()


@pytest.mark.parametrize("name", ["a.vrt", "a.gpkg", "a.shp", "a.geojson", "linked.geojson"])
def test_layer_with_url_is_rejected(tmp_path, url, name):
    source = f"<SrcDataSource>{url}</SrcDataSource>"
    text = f'<OGRVRTDataSource><OGRVRTLayer name="a">{source}</OGRVRTLayer></OGRVRTDataSource>'
    if name.startswith("linked"):
        crs = {"type": "link", "properties": {"href": url}}
        text = json.dumps({"type": "FeatureCollection", "crs": crs, "features": []})
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=name):
        read_layer(tmp_path / name)
