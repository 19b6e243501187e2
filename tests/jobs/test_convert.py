import numpy as np
import pytest

from phytolens import convert
from phytolens.cli.main import main
from phytolens.core.errors import PhytolensError, PhytolensWarning
from phytolens.formats.labels import FORMATS, read_labels, write_labels
from tests.support.label_sets import HEADER, make_random_dataset, write_file, write_photo


@pytest.fixture
def data(tmp_path):
    write_labels(
        make_random_dataset(tmp_path / "images", 0, outlines=True), "coco", tmp_path / "set"
    )
    return tmp_path / "set"


@pytest.mark.parametrize("format", FORMATS)
def test_output_is_a_complete_dataset(data, format):
    for _ in range(2):
        convert(data, to=format, output=data / "converted")
    labels = read_labels(data / "converted")
    assert (labels.format, len(labels.samples), labels.faults) == (format, 6, [])


def test_chain_of_formats_keeps_boxes(data, tmp_path):
    source = data
    for format in ("gpkg", "labelme", "yolo", "voc", "csv"):
        source = convert(source, to=format, output=tmp_path / format).folder
    before, after = (
        np.sort(np.concatenate([s.objects.boxes for s in read_labels(path).samples]), axis=0)
        for path in (data, source)
    )
    assert np.allclose(before, after, atol=1e-3)


def test_command_prints_lost_information(data, tmp_path, capsys):
    assert main(["convert", str(data), "--to", "voc", "-o", str(tmp_path / "out")]) == 0
    assert "Outlines reduced to their boxes" in capsys.readouterr().out


def test_inputs_and_edited_outputs_are_not_overwritten(data, tmp_path):
    before = (data / "annotations.json").read_bytes()
    with pytest.raises(PhytolensError, match="overwritten"):
        convert(data, to="coco", output=data, copy_images=False)
    with pytest.raises(PhytolensError, match="labels being read"):
        convert(data, to="coco", output=data, copy_images=False, overwrite=True)
    assert (data / "annotations.json").read_bytes() == before
    out = convert(data, to="csv", output=tmp_path / "out").folder
    with pytest.raises(PhytolensError, match="labels being read"):
        convert(out, to="voc", output=out)
    write_file(out / "annotations.csv", "corrected by hand")
    with pytest.raises(PhytolensError, match="was changed"):
        convert(data, to="csv", output=out)
    convert(data, to="csv", output=out, overwrite=True)
    assert len(read_labels(out).samples) == 6


def test_result_has_table_and_warnings(tmp_path):
    write_photo(tmp_path / "in" / "a.jpg")
    write_file(tmp_path / "in" / "a.csv", f"{HEADER}a.jpg,90,10,130,30,oak\n")
    with pytest.warns(PhytolensWarning, match="clipped"):
        result = convert(tmp_path / "in", "voc", output=tmp_path / "out")
    assert result.table.drop(columns="split").to_numpy().tolist() == [["a.jpg", 100, 80, 1]]
    assert "a.csv:2" in result.warnings[0]
