import numpy as np
import pyogrio.raw
import pytest
import rasterio
import shapely
from pyproj import Transformer

from phytolens.core.errors import InputError
from phytolens.formats.labels import read_labels
from tests.support.label_sets import (
    NORTH_UP,
    UTM,
    get_boxes,
    join_faults,
    write_file,
    write_mosaic,
    write_photo,
)

pytestmark = pytest.mark.filterwarnings("ignore:'crs' was not provided")


def write_layer(path, shapes, crs=UTM, name=None, transform=NORTH_UP, **columns):
    """Shapes are given in the pixels of `transform`."""
    project = Transformer.from_crs(UTM, crs or UTM, always_xy=True).transform
    projected = shapely.transform(shapes, lambda p: np.column_stack(project(*(transform @ p.T))))
    values = [np.array(column, object) for column in columns.values()]
    path.parent.mkdir(exist_ok=True)
    pyogrio.raw.write(
        path, shapely.to_wkb(projected), values, list(columns), None, name, None, "Unknown", crs
    )
    return path


def make_crowns(*centres, radius=10):
    return shapely.buffer(shapely.points(centres), radius)


@pytest.mark.parametrize("input_path", ["", "trees", "mosaic.tif"])
@pytest.mark.parametrize(
    ("suffix", "crs"), [(".gpkg", "EPSG:3857"), (".shp", "EPSG:2227"), (".geojson", "EPSG:4326")]
)
def test_layer_is_reprojected_onto_rotated_raster(tmp_path, suffix, crs, input_path):
    rotated = NORTH_UP @ rasterio.Affine.rotation(30)
    write_mosaic(tmp_path / "mosaic.tif", transform=rotated)
    write_layer(tmp_path / f"trees{suffix}", make_crowns((30, 40)), crs, transform=rotated)
    labels = read_labels(tmp_path / (input_path + suffix * (input_path == "trees")))
    assert (labels.classes, labels.task, labels.faults) == (("tree",), "instances", [])
    assert np.allclose(labels.samples[0].objects.boxes, [[20, 30, 40, 50]], atol=0.01)


def test_layer_without_overlap_raises(tmp_path):
    write_mosaic(tmp_path / "mosaic.tif")
    write_layer(tmp_path / "trees.gpkg", make_crowns((5000, 40)))
    with pytest.raises(InputError, match=r"trees.gpkg overlaps an image.*CRS"):
        read_labels(tmp_path)


def test_ignore_region_is_inferred_outside_plots(tmp_path):
    write_mosaic(tmp_path / "mosaic.tif", 1000, 1000)
    plot = [(x, y) for x in range(0, 160, 40) for y in range(0, 160, 40)]
    write_layer(tmp_path / "trees.gpkg", make_crowns(*np.add(plot, 100), *np.add(plot, 700)))
    (sample,) = read_labels(tmp_path).samples
    assert not shapely.intersects(sample.ignored, sample.objects.shapes()).any()
    assert not shapely.contains_xy(sample.ignored, [120, 160, 760], [120, 160, 760]).any()
    assert shapely.contains_xy(sample.ignored, [50, 450, 800, 260], [50, 450, 100, 160]).all()


@pytest.mark.parametrize("areas_file", ["trees.gpkg", "labelled_areas.shp"])
def test_labelled_areas_layer_defines_ignore_region(tmp_path, areas_file):
    for index in range(3):
        shifted = NORTH_UP @ rasterio.Affine.translation(100 * index, 0)
        write_mosaic(tmp_path / f"{index}.tif", transform=shifted)
    write_layer(tmp_path / "trees.gpkg", make_crowns((20, 20)), name="trees")
    areas = [shapely.box(0, 0, 50, 80), shapely.box(100, 0, 200, 80)]
    write_layer(tmp_path / areas_file, areas, name="labelled_areas")
    first, second = read_labels(tmp_path / "trees.gpkg").samples
    assert first.ignored.bounds == pytest.approx((50, 0, 100, 80))
    assert (len(second.objects), second.ignored) == (0, None)


def test_layer_spans_rasters_and_skips_height_models(tmp_path):
    for index in range(2):
        shifted = NORTH_UP @ rasterio.Affine.translation(100 * index, 0)
        write_mosaic(tmp_path / "rgb" / f"{index}.tif", transform=shifted)
        write_mosaic(
            tmp_path / "tops" / f"{index}.tif", transform=shifted, count=1, dtype="float32"
        )
    shapes = [shapely.box(90, 10, 120, 30), shapely.box(900, 0, 910, 10), shapely.Point(5, 5)]
    write_layer(tmp_path / "drawn" / "all.gpkg", shapes)
    labels = read_labels(tmp_path)
    assert labels.task == "boxes"
    assert get_boxes(labels) == {"rgb/0.tif": [[90, 10, 100, 30]], "rgb/1.tif": [[0, 10, 20, 30]]}
    assert "feature 3: it has no area" in join_faults(labels)
    assert "outside every image: 1 (first 2)" in join_faults(labels)


def test_classes_are_read_from_column(tmp_path):
    write_mosaic(tmp_path / "mosaic.tif")
    shapes = make_crowns((20, 20), (60, 20))
    write_layer(
        tmp_path / "a.gpkg", shapes, Class=["Palm", None], species=["b", "a"], kind=["x", None]
    )
    assert read_labels(tmp_path).classes == ("Palm",)
    assert read_labels(tmp_path, label_column="Species").classes == ("a", "b")
    with pytest.raises(InputError, match=r"no column called genus.*species"):
        read_labels(tmp_path, label_column="genus")


def test_layer_without_crs_uses_raster_crs(tmp_path):
    write_mosaic(tmp_path / "mosaic.tif")
    write_layer(tmp_path / "trees.shp", make_crowns((30, 40)), None)
    labels = read_labels(tmp_path)
    assert get_boxes(labels) == {"mosaic.tif": [[20, 30, 40, 50]]}
    assert "has no CRS" in join_faults(labels)


@pytest.mark.parametrize("sign", [1, -1])
def test_layer_over_image_without_georeference(tmp_path, sign):
    write_photo(tmp_path / "a.jpg")
    write_layer(
        tmp_path / "a.gpkg", make_crowns((30, 40)), None, transform=rasterio.Affine.scale(1, sign)
    )
    assert get_boxes(read_labels(tmp_path)) == {"a.jpg": [[20, 30, 40, 50]]}


def test_stands_layer_is_not_read_as_labels(tmp_path):
    write_mosaic(tmp_path / "mosaic.tif")
    write_layer(tmp_path / "stands.gpkg", [shapely.box(0, 0, 90, 70)])
    other_layer = write_layer(tmp_path / "drawn.gpkg", make_crowns((30, 40)))
    with pytest.raises(InputError, match="also labelled in"):
        read_labels(tmp_path)
    other_layer.unlink()
    write_layer(tmp_path / "crowns.gpkg", make_crowns((30, 40)))
    assert get_boxes(read_labels(tmp_path)) == {"mosaic.tif": [[20, 30, 40, 50]]}


def test_projected_geojson_without_crs(tmp_path):
    write_mosaic(tmp_path / "mosaic.tif")
    shape = shapely.box(500_001, 4_099_995, 500_003, 4_099_999).__geo_interface__
    feature = {"type": "Feature", "properties": {}, "geometry": shape}
    write_file(tmp_path / "trees.json", {"type": "FeatureCollection", "features": [feature]})
    assert get_boxes(read_labels(tmp_path)) == {"mosaic.tif": [[10, 10, 30, 50]]}


def test_overlapping_images_are_reported(tmp_path):
    write_mosaic(tmp_path / "2023.tif")
    later = write_mosaic(tmp_path / "2024.tif")
    path = write_layer(tmp_path / "trees.gpkg", make_crowns((30, 40)))
    assert "images overlap" in join_faults(read_labels(path))
    assert [sample.path for sample in read_labels(path, later).samples] == [later]


def test_point_layer_raises(tmp_path):
    write_mosaic(tmp_path / "mosaic.tif")
    write_layer(tmp_path / "trees.gpkg", [shapely.Point(5, 5)])
    with pytest.raises(InputError, match="holds no polygons"):
        read_labels(tmp_path)
