import pytest

from phytolens.core.errors import InputError
from phytolens.formats.labels import read_labels
from tests.support.label_sets import HEADER, get_boxes, write_file, write_mosaic, write_photo


@pytest.mark.parametrize(
    "text",
    [
        f"{HEADER}a.tif,1.5,2,30,40,Tree\nb.jpg,0,0,0,0,Tree\n",
        "\ufeffPlot 7;;;;;\r\n\r\nImage_Path;XMIN;YMIN;XMAX;YMAX;Label\r\n"
        "C:\\plots\\A.TIF;1,5;2;30;40;Tree \r\n;;;;;\r\nb.jpg;;;;;\r\n",
    ],
)
def test_clean_and_spreadsheet_tables(tmp_path, text):
    write_mosaic(tmp_path / "a.tif")
    write_photo(tmp_path / "b.jpg")
    labels = read_labels(write_file(tmp_path / "labels.csv", text))
    assert get_boxes(labels) == {"a.tif": [[1.5, 2, 30, 40]], "b.jpg": []}
    assert (labels.classes, labels.faults) == (("Tree",), [])
    assert [sample.gsd for sample in labels.samples] == [pytest.approx(0.1, 1e-3), None]


def test_split_tables_are_read_and_predictions_skipped(tmp_path):
    for name in ("train", "val"):
        write_photo(tmp_path / f"{name[0]}.jpg")
        write_file(tmp_path / f"{name}.csv", f"{HEADER}{name[0]}.jpg,1,1,5,5,Tree\n")
    write_file(tmp_path / "found.csv", f"{HEADER[:-1]},score\nv.jpg,2,2,6,6,Tree,0.5\n")
    write_file(tmp_path / "field.csv", "image,height_m\nv.jpg,4\n")
    labels = read_labels(tmp_path)
    assert [sample.split for sample in labels.samples] == ["train", "val"]
    (predicted,) = read_labels(tmp_path / "found.csv", labels.samples).samples
    assert (predicted.name, predicted.objects.scores.tolist()) == ("v.jpg", [0.5])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a.jpg,1,,5,5,Tree", "ymin is empty"),
        ("a.jpg,1,1,5,5,", "no class"),
        (",1,1,5,5,Tree", "image_path is empty"),
        ("south/a.jpg,1,1,5,5,Tree", "north/a.jpg and south/a.jpg both resolve to"),
    ],
)
def test_invalid_row_error_includes_line(tmp_path, row, message):
    write_photo(tmp_path / "a.jpg")
    write_file(tmp_path / "labels.csv", f"{HEADER}north/a.jpg,1,1,9,9,Tree\n{row}\n")
    with pytest.raises(InputError, match=f"labels.csv:3: .*{message}"):
        read_labels(tmp_path)
