import numpy as np
import pytest
import shapely
from pycocotools import mask as coco_mask

from phytolens.core.errors import InputError
from phytolens.core.masks import rasterize, trace_outline
from phytolens.formats.labels import read_labels, rle
from tests.support.label_sets import get_boxes, join_faults, write_file, write_photo


def make_document(*annotations, name="a.jpg", **extra):
    return {
        "images": [{"id": 7, "file_name": name, "width": 100, "height": 80}],
        "categories": [{"id": 3, "name": "tree"}],
        "annotations": [{"image_id": 7, "category_id": 3} | entry for entry in annotations],
    } | extra


def read_annotations(directory, *annotations, **extra):
    write_photo(directory / "a.jpg")
    return read_labels(write_file(directory / "labels.json", make_document(*annotations, **extra)))


def test_bbox_is_xywh_and_crowd_is_ignore_region(tmp_path):
    crowd = {"bbox": [50, 50, 10, 10], "iscrowd": 1}
    labels = read_annotations(tmp_path, {"bbox": [10, 20, 30, 40], "segmentation": []}, crowd)
    assert (labels.task, get_boxes(labels)) == ("boxes", {"a.jpg": [[10, 20, 40, 60]]})
    assert labels.samples[0].ignored.bounds == (50, 50, 60, 60)


def test_rle_with_parts_and_hole_is_one_instance(tmp_path):
    mask = np.zeros((80, 100), np.uint8, order="F")
    mask[10:30, 10:40] = mask[50:60, 70:75] = 1
    mask[15:20, 15:20] = 0
    counts = coco_mask.encode(mask)["counts"].decode()
    labels = read_annotations(tmp_path, {"segmentation": {"size": [80, 100], "counts": counts}})
    (outline,) = labels.samples[0].objects.outlines
    assert np.array_equal(rasterize(outline, 100, 80), mask)
    assert get_boxes(labels) == {"a.jpg": [[10, 10, 75, 60]]}


@pytest.mark.parametrize("seed", range(30))
def test_rle_matches_pycocotools(seed):
    random = np.random.default_rng(seed)
    mask = (random.random(random.integers(1, 8, 2)) < random.uniform(0.2, 1.1)).repeat(9, axis=0)
    mask.flat[random.integers(mask.size)] = True
    height, width = mask.shape
    expected = coco_mask.encode(np.asfortranarray(mask, np.uint8))
    actual = rle.encode_rle(trace_outline(mask), width, height)
    assert coco_mask.frPyObjects(actual, height, width) == expected
    for form in (actual, expected | {"counts": expected["counts"].decode()}):
        assert np.array_equal(rasterize(rle.decode_rle(form), width, height), mask)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"category_id": 9, "bbox": [1, 1, 5, 5]}, "class id 9 has no name"),
        ({"image_id": 1, "bbox": [1, 1, 5, 5]}, "no image has the id 1"),
        ({"bbox": [1, 1, float("nan"), 5]}, "is NaN"),
        ({"bbox": [1, 1, 5]}, "invalid value"),
        ({"segmentation": [[1, 2, 3]]}, "not pairs"),
        ({"segmentation": {"size": [80, 100], "counts": [5, 10**15]}}, "do not add up"),
        ({"segmentation": {"size": [10**6, 10**6], "counts": [0, 10**12]}}, "its mask has"),
    ],
)
def test_invalid_annotation_error_includes_line(tmp_path, entry, message):
    with pytest.raises(InputError, match=rf"labels.json:\d+: annotation 1: .*{message}"):
        read_annotations(tmp_path, entry)


def test_roboflow_parent_category_is_skipped(tmp_path):
    categories = [
        {"id": 0, "name": "my-project", "supercategory": "none"},
        {"id": 3, "name": "tree", "supercategory": "my-project"},
        {"id": 4, "name": "palm", "supercategory": "my-project"},
    ]
    labels = read_annotations(tmp_path, {"bbox": [1, 1, 5, 5]}, categories=categories)
    assert labels.classes == ("tree", "palm")


@pytest.mark.parametrize("input_path", ["", "annotations"])
def test_standard_layout_with_same_file_name_in_both_splits(tmp_path, input_path):
    for split, left in (("train", 1), ("val", 2)):
        write_photo(tmp_path / f"{split}2017" / "a.jpg")
        path = tmp_path / "annotations" / f"instances_{split}2017.json"
        write_file(path, make_document({"bbox": [left, 0, 5, 5]}))
    labels = read_labels(tmp_path / input_path)
    assert get_boxes(labels) == {"train2017/a.jpg": [[1, 0, 6, 5]], "val2017/a.jpg": [[2, 0, 7, 5]]}
    assert [sample.split for sample in labels.samples] == ["train", "val"]


def test_results_list_uses_reference_ids(tmp_path):
    labels = read_annotations(tmp_path / "set", {"bbox": [1, 1, 5, 5]})
    results = [{"image_id": 7, "category_id": 3, "bbox": [2, 2, 5, 5], "score": 0.25}]
    path = write_file(tmp_path / "results.json", results)
    predictions = read_labels(path, labels.samples)
    assert get_boxes(predictions) == {"a.jpg": [[2, 2, 7, 7]]}
    assert predictions.samples[0].objects.scores.tolist() == [0.25]
    with pytest.raises(InputError, match="by id alone"):
        read_labels(path)


def test_missing_images(tmp_path):
    path = write_file(
        tmp_path / "labels.json", make_document({"bbox": [1, 1, 5, 5]}, name="../../x/a.jpg")
    )
    with pytest.raises(InputError, match="images="):
        read_labels(path)
    labels = read_labels(path, needs_images=False)
    assert get_boxes(labels) == {"x/a.jpg": [[1, 1, 6, 6]]}
    assert "was not found" in join_faults(labels)


def test_cvat_mask_with_iscrowd_is_an_instance(tmp_path):
    segmentation = rle.encode_rle(shapely.box(10, 20, 40, 60), 100, 80)
    annotation = {"segmentation": segmentation, "iscrowd": 1, "attributes": {"occluded": False}}
    labels = read_annotations(tmp_path, annotation)
    assert get_boxes(labels) == {"a.jpg": [[10, 20, 40, 60]]}
    assert labels.samples[0].ignored is None


def test_null_category_name_raises(tmp_path):
    with pytest.raises(InputError, match="null name"):
        read_annotations(tmp_path, {"bbox": [1, 1, 5, 5]}, categories=[{"id": 3, "name": None}])
