import json

import numpy as np
import pytest

from phytolens import PhytolensError, check
from phytolens.cli.main import main
from tests.support.label_sets import HEADER, write_file, write_mosaic, write_photo


def test_classes_sizes_gsd_and_faults(tmp_path):
    write_mosaic(tmp_path / "set" / "a.tif")
    rows = "a.tif,0,0,20,20,oak\na.tif,0,0,40,40,Oak\na.tif,90,0,110,10,<b>\n"
    write_file(tmp_path / "set" / "labels.csv", HEADER + rows)
    result = check(tmp_path / "set", output=tmp_path / "out")
    assert (result.class_counts, result.failures) == ({"<b>": 1, "Oak": 2}, [])
    for part in ("0.1 m/pixel", "30 (20 to 40)", "3.0 (2.0 to 4.0)", "labels.csv:4: it extends"):
        assert part in str(result)
    assert result.table.to_numpy().tolist() == [["<b>", 1, 1], ["Oak", 1, 2]]
    assert result.warnings == [str(fault) for fault in result.faults]
    page = result.report.read_text(encoding="utf-8")
    assert ("&lt;b&gt;" in page, "<td><b>" in page, page.count("<img")) == (True, False, 1)


def test_all_errors_are_listed_and_exit_code_is_1(tmp_path, capsys):
    for index in range(60):
        write_photo(tmp_path / "set" / f"{index}.jpg", 8, 8)
        write_file(
            tmp_path / "set" / f"{index}.txt", f"0 0.5 0.5 0.5 0.5\n{index + 1} 0.5 0.5 0.1 0.1\n"
        )
    write_file(tmp_path / "set" / "classes.txt", "tree")
    assert main(["check", str(tmp_path / "set"), "-o", str(tmp_path / "out")]) == 1
    assert "0.txt:2: class id 1 has no name" in capsys.readouterr().out
    record = json.loads((tmp_path / "out" / "run.json").read_text())
    assert (record["classes"], len(record["faults"])) == ({"tree": 60}, 60)
    assert (tmp_path / "out" / "report.html").read_text().count("has no name") == 60


def test_class_map_pixel_counts(tmp_path):
    write_photo(tmp_path / "images" / "a.jpg", 4, 1)
    write_file(tmp_path / "masks" / "a.png", np.array([[0, 1, 2, 255]], np.uint8))
    result = check(tmp_path, output=tmp_path / "checked")
    assert list(result.class_counts.values()) == [1, 1, 1]
    assert result.summary.ignored_fraction == pytest.approx(0.25)


def test_large_mosaic_is_shown_in_crops(tmp_path):
    write_mosaic(tmp_path / "a.tif", 3000, 1500)
    write_file(
        tmp_path / "a.csv", f"{HEADER}a.tif,10,10,30,30,oak\na.tif,2900,1400,2920,1420,oak\n"
    )
    page = check(tmp_path, output=tmp_path / "out").report.read_text()
    assert page.count("1 object, crop at") == 2


def test_truncated_image_is_a_failure(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 255, (80, 100, 3), np.uint8)
    image = write_file(tmp_path / "a.png", pixels)
    image.write_bytes(image.read_bytes()[:5000])
    write_file(tmp_path / "a.csv", f"{HEADER}a.png,10,10,30,30,oak\n")
    assert [fault.path for fault in check(tmp_path, output=tmp_path / "out").failures] == [image]


def test_untagged_bands_require_option(tmp_path):
    write_mosaic(tmp_path / "a.tif", count=5, dtype="uint16")
    write_file(tmp_path / "a.csv", f"{HEADER}a.tif,10,10,30,30,oak\n")
    assert "bands" in str(check(tmp_path, output=tmp_path / "out").failures[0])
    assert check(tmp_path, output=tmp_path / "out", bands="3,2,1").faults == []


def test_no_file_is_written_without_output(tmp_path, monkeypatch):
    write_photo(tmp_path / "a.jpg")
    write_file(tmp_path / "a.csv", f"{HEADER}a.jpg,10,10,30,30,oak\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    result = check(tmp_path)
    assert (result.class_counts, result.report) == ({"oak": 1}, None)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.csv", "a.jpg"]


def test_another_dataset_requires_overwrite(tmp_path):
    for name in ("oak", "ash"):
        write_photo(tmp_path / name / "a.jpg")
        write_file(tmp_path / name / "a.csv", f"{HEADER}a.jpg,10,10,30,30,{name}\n")
    report = check(tmp_path / "oak", output=tmp_path / "out").report
    with pytest.raises(PhytolensError, match="overwrite=True"):
        check(tmp_path / "ash", output=tmp_path / "out")
    check(tmp_path / "ash", output=tmp_path / "out", overwrite=True)
    assert "<td>ash<" in report.read_text(encoding="utf-8")
