import base64
import io
import math

import numpy as np
import pytest
from PIL import Image

from phytolens.core.class_map import UNKNOWN
from phytolens.core.errors import InputError
from phytolens.core.masks import rasterize
from phytolens.formats.labels import read_labels, write_labels
from phytolens.formats.sample_pixels import read_pixels
from tests.support.label_sets import join_faults, write_file, write_photo


def make_shape(points, kind="polygon", label="tree", group=None, **extra):
    return {"label": label, "points": points, "shape_type": kind, "group_id": group} | extra


def make_square(left, top=10, side=10, **extra):
    right, bottom = left + side, top + side
    return make_shape([[left, top], [right, top], [right, bottom], [left, bottom]], **extra)


def read_shapes(directory, *shapes, **extra):
    write_photo(directory / "a.jpg")
    document = {"version": "5.5.0", "shapes": shapes, "imagePath": "a.jpg", "imageData": None}
    write_file(directory / "a.json", document | extra)
    return read_labels(directory)


def encode_png(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()


def test_every_shape_type(tmp_path):
    labels = read_shapes(
        tmp_path,
        make_shape([[30, 40], [10, 20]], "rectangle"),
        make_shape([[50, 30], [60, 40], [50, 50], [40, 40]], "oriented_rectangle"),
        make_shape([[50, 50], [53, 54]], "circle"),
        make_shape([[5, 6], [7, 8]], "mask", mask=encode_png(np.tril(np.ones((3, 3), np.uint8)))),
        make_shape([[1, 1]], "point"),
        make_shape([[1, 1], [5, 5]], "line"),
    )
    objects = labels.samples[0].objects
    expected = [[10, 20, 30, 40], [40, 30, 60, 50], [45, 45, 55, 55], [5, 6, 8, 9]]
    assert np.allclose(objects.boxes, expected)
    assert [s.area for s in objects.shapes()] == pytest.approx([400, 200, 25 * math.pi, 6], 0.01)
    assert ["point" in labels.faults[0].message, "line" in labels.faults[1].message] == [True] * 2
    lines = (tmp_path / "a.json").read_text().splitlines()
    assert '"points"' in lines[labels.faults[1].line - 1]
    assert labels.faults[0].line < labels.faults[1].line


def test_instances_are_grouped_by_label_and_group_id(tmp_path):
    shapes = [make_square(0, group=0), make_square(20, group=0), make_square(40), make_square(60)]
    labels = read_shapes(tmp_path, *shapes, make_square(80, group=0, label="bush"))
    assert [outline.area for outline in labels.samples[0].objects.outlines] == [200, 100, 100, 100]


def test_numbered_labels_are_instances_before_version_4(tmp_path):
    shapes = [
        make_square(0, label="tree-1"),
        make_square(20, label="tree-1"),
        make_square(40, label="tree-2"),
    ]
    assert read_shapes(tmp_path, *shapes).classes == ("tree-1", "tree-2")
    old = [{"label": entry["label"], "points": entry["points"]} for entry in shapes]
    labels = read_shapes(tmp_path, *old, version="3.5.0")
    assert (labels.classes, len(labels.samples[0].objects)) == (("tree",), 2)


def test_ignore_and_background_labels(tmp_path):
    hole = make_square(2, 12, 4, label="_background_")
    labels = read_shapes(tmp_path, make_square(0), hole, make_square(50, label="__ignore__"))
    sample = labels.samples[0]
    assert labels.classes == ("tree",)
    assert (sample.objects.outlines[0].area, sample.ignored.bounds) == (84, (50, 10, 60, 20))


def test_self_intersecting_polygon_is_repaired(tmp_path):
    labels = read_shapes(tmp_path, make_shape([[0, 0], [20, 20], [20, 0], [0, 20]]))
    (outline,) = labels.samples[0].objects.outlines
    assert (outline.is_valid, outline.area) == (True, 200)
    assert "shape 1: its outline crosses itself" in join_faults(labels)


@pytest.mark.parametrize(
    ("declared_path", "actual"),
    [("..\\photos 1\\x.jpg", "photos 1/x.jpg"), ("D:\\gone\\x.jpg", "json/x.jpg")],
)
def test_image_path_is_relative_or_a_sibling(tmp_path, declared_path, actual):
    image = write_photo(tmp_path / actual)
    write_file(
        tmp_path / "json" / "a.json", {"shapes": [make_square(0)], "imagePath": declared_path}
    )
    assert read_labels(tmp_path / "json").samples[0].path == image


def test_embedded_image_data(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 255, (30, 40, 3), np.uint8)
    write_file(
        tmp_path / "in/a.json",
        {"shapes": [make_square(0)], "imagePath": "a.png", "imageData": encode_png(pixels)},
    )
    labels = read_labels(tmp_path / "in")
    assert np.array_equal(read_pixels(labels.samples[0]), pixels)
    write_labels(labels, "voc", tmp_path / "out")
    assert np.array_equal(read_pixels(read_labels(tmp_path / "out").samples[0]), pixels)


def test_image_size_mismatch_raises(tmp_path):
    with pytest.raises(InputError, match=r"a.json: the labels are for 400×320 px.*100×80"):
        read_shapes(tmp_path, make_square(200), imageWidth=400, imageHeight=320)


@pytest.fixture
def examples(public_data):
    return public_data / "label-files" / "labelme"


def test_matches_labelme_coco_export(examples):
    directory = examples / "v4.0.0_instance_segmentation"
    actual = read_labels(directory)
    expected = read_labels(examples / "reference_exports" / "data_dataset_coco", directory)
    assert actual.classes == expected.classes
    assert sum(len(sample.objects) for sample in actual.samples) == 12
    for sample, reference in zip(actual.samples, expected.samples, strict=True):
        assert np.array_equal(sample.objects.classes, reference.objects.classes)
        # Labelme takes each box from a mask, which it draws with an outline one pixel wide.
        assert np.abs(sample.objects.boxes - reference.objects.boxes).max() <= 1
        for first, second in zip(sample.objects.outlines, reference.objects.outlines, strict=True):
            assert (first ^ second).area < 1e-6


def test_matches_labelme_voc_export(examples, tmp_path):
    directory = examples / "v4.0.0_instance_segmentation"
    export = examples / "reference_exports" / "data_dataset_voc"
    labels = read_labels(directory)
    write_labels(labels, "masks", tmp_path)
    actual, expected = read_labels(tmp_path), read_labels(export, directory)
    assert actual.classes == expected.classes
    for sample, reference in zip(actual.samples, expected.samples, strict=True):
        first, second = sample.read_class_map().indices, reference.read_class_map().indices
        assert set(np.unique(first)) == set(np.unique(second))
        assert (first == second).mean() > 0.98
        assert (first == UNKNOWN).sum() == pytest.approx((second == UNKNOWN).sum(), rel=0.1)
    for sample in labels.samples:
        ids = np.asarray(Image.open(export / "SegmentationObject" / f"{sample.path.stem}.png"))
        masks = [rasterize(o, sample.width, sample.height) for o in sample.objects.outlines]
        assert len({np.bincount(ids[mask]).argmax() for mask in masks} - {0}) == len(masks)
