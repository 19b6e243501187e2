import pytest

from phytolens.core.errors import InputError
from tests.support.drawn_tray import Tray, write_series


@pytest.fixture
def run_with_layout(run, photos, tmp_path):
    for name in ("left", "right"):
        write_series(photos / name, Tray(1, 2, 60), {0: 200, 1: 400})

    def run_with(text, **options):
        (tmp_path / "layout.csv").write_text(text, encoding="utf-8")
        return run(photos, layout=tmp_path / "layout.csv", **options)

    return run_with


@pytest.mark.parametrize(
    "text",
    [
        "series,plant_id,treatment,mm_per_px\nleft,1,dry,0.5\nleft,2,wet,0.5\nright,*,wet,\n",
        "\ufeffTrial 7\n\nSeries;Pot;treatment;MM per px\n"
        ";;wet;\nLeft\\;;;0,5\nleft;pot 1;dry;\n;;;\n",
        "folder,row,column,treatment,scale\nleft,A,1,dry,.5\nleft,A,2,wet,.5\nright,,,wet,\n",
    ],
)
def test_columns_and_scales_reach_both_tables(run_with_layout, text):
    outputs = run_with_layout(text, mm_per_px=2)
    plants = outputs.table("plants")
    assert [plant["treatment"] for plant in plants] == ["dry", "wet", "wet", "wet"]
    assert [float(p["peak_area_mm2"]) / int(p["peak_area_px"]) for p in plants] == [
        0.25,
        0.25,
        4,
        4,
    ]
    assert outputs.column("treatment") == ["dry", "dry", "wet", "wet"]


def test_extra_columns_are_prefixed_and_escaped(run_with_layout):
    outputs = run_with_layout("plant_id,flag,note\n1,red,=1+1\n2,blue,<b>\n")
    row = outputs.table("growth")[0]
    assert (row["flag"], row["layout_flag"], row["note"]) == ("", "red", "'=1+1")
    assert "&lt;b&gt;" in outputs.report


def test_row_and_column_select_one_pot_when_plant_id_is_empty(run_with_layout):
    plants = run_with_layout("plant_id,row,column,treatment\n,1,2,-N\n").table("plants")
    assert [plant["treatment"] for plant in plants] == ["", "-N", "", "-N"]


def test_unmatched_row_is_reported(run_with_layout):
    assert "no pot was found for line 3" in run_with_layout("pot,kind\n1,a\n7,b\n").report


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("treatment\ndry\n", "which plant"),
        ("series,kind\nmiddle,a\n", "The series are left"),
        ("pot,kind\n0,a\n", "layout.csv:2.*from 1"),
        ("pot,kind\n1,a\n1,b\n", "layout.csv:3.*line 2"),
        ("pot,mm_per_px\n1,-3\n", "layout.csv:2.*above 0"),
    ],
)
def test_invalid_layout_error_includes_cause(run_with_layout, text, message):
    with pytest.raises(InputError, match=message):
        run_with_layout(text)
