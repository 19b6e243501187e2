import pytest

from phytolens.core.errors import InputError
from phytolens.formats.labels import read_labels
from tests.support.label_sets import get_boxes, join_faults, write_file, write_photo

BOX = "0 0.5 0.5 0.2 0.25\n"


def read_rows(directory, rows, names="oak\npine\n"):
    write_photo(directory / "a.jpg")
    write_file(directory / "a.txt", rows)
    write_file(directory / "classes.txt", names)
    return read_labels(directory)


def test_boxes_polygons_and_scores(tmp_path):
    rows = f"{BOX}\r\n1 0.1 0.1 0.3 0.1 0.3 0.5\n0\t0,5 0,5 0,2 0,25 0,7\n1 0 0 1 0 1 1 0.4"
    labels = read_rows(tmp_path, rows)
    objects = labels.samples[0].objects
    assert (labels.classes, labels.task, labels.faults) == (("oak", "pine"), "instances", [])
    box = [40, 30, 60, 50]
    assert get_boxes(labels) == {"a.jpg": [box, [10, 8, 30, 40], box, [0, 0, 100, 80]]}
    assert objects.scores.tolist() == [1, 1, 0.7, 0.4]
    assert objects.outlines[1].area == pytest.approx(320)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("2 0.5 0.5 0.1 0.1", "class id 2 has no name.*classes.txt"),
        ("0 50 40 20 20", "look like pixels"),
        ("0 0.5 0.5 0.1", "a row is a class id"),
        ("oak 0.5 0.5 0.1 0.1", "a row is a class id"),
        ("0 nan 0.5 0.1 0.1", "is NaN"),
    ],
)
def test_invalid_row_error_includes_line(tmp_path, row, message):
    with pytest.raises(InputError, match=f"a.txt:2: .*{message}"):
        read_rows(tmp_path, BOX + row)


def test_ids_with_same_name_are_one_class(tmp_path):
    labels = read_rows(tmp_path, BOX + "1 0.2 0.2 0.1 0.1", "Tree\ntree \n")
    assert (labels.classes, labels.samples[0].objects.classes.tolist()) == (("Tree",), [0, 0])


@pytest.fixture
def roboflow(tmp_path):
    for index, split in enumerate(("train", "valid", "test")):
        write_photo(tmp_path / split / "images" / "a.jpg")
        write_file(tmp_path / split / "labels" / "a.txt", BOX * (index + 1))
    write_file(tmp_path / "README.roboflow.txt", "Exported on 3 May")
    lines = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnames: [no]\n"
    write_file(tmp_path / "data.yaml", f"{lines}download: open('{tmp_path}/ran', 'w')\n")
    return tmp_path


@pytest.mark.parametrize("input_path", ["", "data.yaml"])
def test_roboflow_export(roboflow, input_path):
    labels = read_labels(roboflow / input_path)
    assert {s.split: len(s.objects) for s in labels.samples} == {"train": 1, "val": 2, "test": 3}
    assert labels.classes == ("no",)
    assert not (roboflow / "ran").exists()


@pytest.mark.parametrize(
    "input_path", ["valid", "valid/labels", "valid/images", "valid/labels/a.txt"]
)
def test_single_split_finds_names_in_parent(roboflow, input_path):
    (sample,) = read_labels(roboflow / input_path).samples
    assert (len(sample.objects), sample.split) == (2, None)


def test_listed_image_without_label_file_is_negative(roboflow):
    write_photo(roboflow / "train" / "images" / "bare.jpg")
    labels = read_labels(roboflow / "train")
    assert get_boxes(labels)["images/bare.jpg"] == []
    assert "bare.txt: no such label file" in join_faults(labels)


def test_missing_image_is_not_taken_from_another_split(roboflow):
    (roboflow / "test" / "images" / "a.jpg").unlink()
    assert {s.split: len(s.objects) for s in read_labels(roboflow).samples} == {
        "train": 1,
        "val": 2,
    }


def test_split_lists_with_foreign_absolute_paths(tmp_path):
    for stem, split in (("a", "train"), ("b", "val")):
        write_photo(tmp_path / "images" / f"{stem}.jpg")
        write_file(tmp_path / "labels" / f"{stem}.txt", "5" + BOX[1:])
        write_file(tmp_path / f"{split}.txt", f"/home/ana/set/images/{stem}.jpg\n")
    write_file(
        tmp_path / "set.yaml",
        "path: /home/ana/set\ntrain: train.txt\nval: val.txt\nnames: {5: oak}",
    )
    labels = read_labels(tmp_path)
    assert (labels.classes, [s.split for s in labels.samples]) == (("oak",), ["train", "val"])


def test_class_list_per_directory(tmp_path):
    read_rows(tmp_path / "north", BOX, "oak\npine")
    read_rows(tmp_path / "south", BOX, "pine\noak")
    labels = read_labels(tmp_path)
    assert [labels.classes[s.objects.classes[0]] for s in labels.samples] == ["oak", "pine"]


def test_unnamed_class_id_raises(tmp_path):
    write_photo(tmp_path / "a.jpg")
    write_file(tmp_path / "a.txt", BOX)
    with pytest.raises(InputError, match=r"a.txt:1: class id 0 has no name"):
        read_labels(tmp_path)
    assert read_labels(tmp_path, classes=["oak"]).classes == ("oak",)
