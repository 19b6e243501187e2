import pytest

from phytolens.core.errors import InputError
from phytolens.jobs.trees.survey import read_survey

PHOTOS = ["north/a.jpg", "south/a.jpg", "Érable 1.JPG", "b.jpg"]


def read_survey_text(tmp_path, text):
    (tmp_path / "survey.csv").write_text(text, encoding="utf-8")
    return read_survey(tmp_path / "survey.csv", PHOTOS, ["dbh_cm", "label"])


def test_spreadsheet_dialect_gives_same_survey(tmp_path):
    clean = read_survey_text(tmp_path, "image,distance_m,pitch_deg,asset_id\nb.jpg,5.5,-3,007\n")
    saved = (
        "\ufeffSurvey;;;\r\nImage;Distance (m);PITCH_DEG;Asset ID\r\n;;;\r\nb.jpg ;5,5;-3;007\r\n"
    )
    assert read_survey_text(tmp_path, saved) == clean
    assert (clean.entries["b.jpg"].distance_m, clean.entries["b.jpg"].asset_id) == (5.5, "007")


@pytest.mark.parametrize(
    ("written", "photo"),
    [
        ("north\\a.jpg", "north/a.jpg"),
        ("C:\\Photos\\South\\A.JPG", "south/a.jpg"),
        ("e\u0301rable 1", "Érable 1.JPG"),
        ("Érable\u00a01.jpg", "Érable 1.JPG"),
        ("./b.HEIC", "b.jpg"),
        ("photos/b.jpg", "b.jpg"),
        ("west/a.jpg", None),
        ("", None),
    ],
)
def test_name_variants_match_photo(tmp_path, written, photo):
    survey = read_survey_text(tmp_path, f"image,distance_m\n{written},5\n")
    assert list(survey.entries) == ([photo] if photo else [])
    assert [entry.line for entry in survey.without_photo] == ([] if photo else [2])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a.jpg,5,", ":2: 'a.jpg' may be north/a.jpg or south/a.jpg"),
        ("b.jpg,5,\nb,6,", ":3: b.jpg has other values on line 2"),
        ("b.jpg,-5,", ":2: distance_m is -5"),
        ("b.jpg,5,26", "pixels, not millimetres"),
    ],
)
def test_ambiguous_or_invalid_row_is_rejected(tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        read_survey_text(tmp_path, f"image,distance_m,focal_px\n{rows}\n")


def test_extra_column_with_reserved_name_is_prefixed(tmp_path):
    survey = read_survey_text(
        tmp_path, "image,distance_m,DBH_cm,note\nb.jpg,,31,ivy\nb.jpg,,31,ivy\n"
    )
    assert survey.entries["b.jpg"].extra_cells == {"survey_DBH_cm": "31", "note": "ivy"}
