import pytest

from phytolens.core.errors import InputError
from phytolens.formats.labels import read_labels
from tests.support.label_sets import get_boxes, join_faults, make_voc_xml, write_file, write_photo


def test_coordinates_are_unchanged_and_images_match_by_filename_then_stem(tmp_path):
    for name in ("named.jpg", "second.png", "bare.jpg", "unlabelled.jpg"):
        write_photo(tmp_path / name)
    write_file(tmp_path / "first.xml", make_voc_xml("named.jpg", ("tree", 1, 2, 30.5, 40.25)))
    write_file(
        tmp_path / "second.xml", make_voc_xml("renamed.jpg", ("tree", 0, 0, 100, 80), size=(0, 0))
    )
    write_file(tmp_path / "bare.xml", make_voc_xml("bare"))
    labels = read_labels(tmp_path)
    assert get_boxes(labels) == {
        "bare.jpg": [],
        "named.jpg": [[1, 2, 30.5, 40.25]],
        "second.png": [[0, 0, 100, 80]],
    }
    assert "such as unlabelled.jpg; they are left out" in join_faults(labels)


def test_out_of_bounds_boxes_are_clipped_or_dropped(tmp_path):
    write_photo(tmp_path / "a.jpg")
    objects = [("Tree", 90, 10, 110, 20), ("tree ", 120, 10, 130, 20), ("tree", 9, 9, 5, 5)]
    labels = read_labels(write_file(tmp_path / "a.xml", make_voc_xml("a.jpg", *objects)))
    assert labels.classes == ("Tree",)
    assert get_boxes(labels) == {"a.jpg": [[90, 10, 100, 20], [5, 5, 9, 9]]}
    outcomes = [(fault.line, fault.message.split("; ")[1]) for fault in labels.faults]
    assert outcomes == [(3, "clipped."), (4, "dropped."), (5, "reordered.")]


@pytest.mark.parametrize("input_path", ["", "Annotations", "JPEGImages"])
def test_standard_layout_with_image_sets(tmp_path, input_path):
    for stem, split in (("a", "train"), ("b", "val")):
        write_photo(tmp_path / "JPEGImages" / f"{stem}.jpg")
        write_file(
            tmp_path / "Annotations" / f"{stem}.xml", make_voc_xml(f"{stem}.jpg", ("t", 1, 1, 5, 5))
        )
        write_file(tmp_path / "ImageSets" / "Main" / f"{split}.txt", f"{stem}\n")
    assert [sample.split for sample in read_labels(tmp_path / input_path).samples] == [
        "train",
        "val",
    ]


def test_non_numeric_coordinate_error_includes_line(tmp_path):
    write_photo(tmp_path / "a.jpg")
    write_file(tmp_path / "a.xml", make_voc_xml("a.jpg", ("tree", "left", 1, 5, 5)))
    with pytest.raises(InputError, match=r"a.xml:3: object 1: <xmin> is 'left'"):
        read_labels(tmp_path)
