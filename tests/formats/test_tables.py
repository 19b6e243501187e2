import csv

import numpy as np
import pandas as pd
import pytest

from phytolens.core.errors import InputError
from phytolens.formats.tables import (
    TableWriter,
    build_data_frame,
    read_data_frame,
    read_table,
    write_table,
)
from tests.support.label_sets import write_file


def read_survey_text(tmp_path, content):
    return read_table(write_file(tmp_path / "t.csv", content), ("image", "distance_m"), ("note",))


@pytest.mark.parametrize(
    "text",
    [
        "image,distance_m\na.jpg,1.5\nb.jpg,1200\n",
        "\ufeffimage;distance_m\r\na.jpg;1,5\r\nb.jpg;1.200\r\n",
        "Survey of May, plot 3;;\n;;\nIMAGE;Distance (m);\n\na.jpg;1,5;\n;;\nb.jpg;1 200;\n",
        "sep=;\nimage;distance_m\na.jpg;1,5\nb.jpg;1200",
        "distance_m\timage\r1.5\ta.jpg\r1,200\tb.jpg\r",
        'image, distance_m\n"a.jpg", "1,5"\n b.jpg , 1.2e3\n',
        ",image,distance_m\n0,a.jpg,1.5\n,image,distance_m\n1,b.jpg,1200\n",
        '"image" , "distance_m"\n"a.jpg" , 1.5\n"b.jpg" , 1200\n',
    ],
)
def test_spreadsheet_dialects_give_same_values(tmp_path, text):
    rows = [
        (row.get_text("image"), row.parse_number("distance_m"))
        for row in read_survey_text(tmp_path, text)
    ]
    assert rows == [("a.jpg", 1.5), ("b.jpg", 1200)]


def test_rows_keep_their_lines_and_other_columns(tmp_path):
    table = read_survey_text(tmp_path, 'Title\nImage,distance_m,Crew\n\na,NA,"two\nlines"\nb\n')
    assert table.columns == ["image", "distance_m", "Crew"]
    assert [(row.line, row.get_text("Crew"), row.parse_number("distance_m")) for row in table] == [
        (4, "two\nlines", None),
        (6, "", None),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("image;distance_m\na;1.234\n", r"t.csv:2: .*1234 or 1.2340"),
        ('image,distance_m\na,"1,234"\n', "t.csv:2: .*decimals or thousands"),
        ("image,distance_m\na,1,5\n", "t.csv:2: .*3 cells"),
        ("image,distance_m\na,5 ft\n", "t.csv:2: distance_m is '5 ft'"),
        ("image,distance_m\na,1e999\n", "t.csv:2: distance_m is"),
        ("image,metres\na,1\n", "no column called distance_m.*it has image, metres"),
        ("image,distance_m,Image\n", "two columns are called image"),
        ('image,distance_m\n"a,1\nb,2\n', "t.csv:2: .*quotation marks"),
        ("image,distance_m\né,1\n".encode("cp1252"), "t.csv:2: .*CSV UTF-8"),
        ("", "no column called image"),
    ],
)
def test_invalid_table_error_includes_line_and_remedy(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        [row.parse_number("distance_m") for row in read_survey_text(tmp_path, content)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *((text, text) for text in ["-N", "+N+P", "-b.jpg", "@x", "'plain", "-12.5", "-1e5", "松"]),
        *((text, f"'{text}") for text in ["=1+1", "+SUM(1)", "-A1", "@f(1)", "-cmd|x!y", "'=a"]),
        ("a;=f(1)", "a;'=f(1)"),
        ("a;-N", "a;-N"),
        ('a,"b"\n+f(1)', 'a,"b"\n\'+f(1)'),
    ],
)
def test_only_formulas_are_escaped(tmp_path, text, expected):
    write_table(tmp_path / "t.csv", ["text"], [{"text": text}])
    with (tmp_path / "t.csv").open(encoding="utf-8", newline="") as file:
        assert [row["text"] for row in csv.DictReader(file)] == [expected]
    assert [row.get_text("text") for row in read_table(tmp_path / "t.csv", ["text"])] == [text]


def test_data_frame_round_trip_preserves_random_text_and_types(tmp_path):
    random = np.random.default_rng(0)
    texts = ["".join(random.choice(list("=+-@'\";,(A1 \n"), 5)) for _ in range(2000)]
    rows = [{"=text": text} for text in [*texts, "007", "NA", ""]]
    rows.append({"n": 3, "x": 0.1 + 0.2, "flag": False})
    types = {"=text": str, "n": int, "x": float, "flag": bool, "empty": str}
    write_table(tmp_path / "t.csv", types, rows)
    frame = read_data_frame(tmp_path / "t.csv", types)
    pd.testing.assert_frame_equal(frame, build_data_frame(types, rows), check_exact=True)
    assert frame["=text"][:2002].tolist() == [*texts, "007", "NA"]


def test_decimal_comma_before_empty_last_cell_is_rejected(tmp_path):
    path = write_file(
        tmp_path / "t.csv", "image,distance_m,id,note\nb.jpg,2,T-1,,\na.jpg,1,85,T-101,\n"
    )
    with pytest.raises(InputError, match=r"t\.csv:3: this row has 5 cells"):
        read_table(path, ["image", "distance_m"], decimal_columns=["distance_m"])


def test_duplicate_extra_columns_are_all_kept(tmp_path):
    (row,) = read_survey_text(tmp_path, "image,distance_m,a,a,a_2\nx,1,p,q,r\n")
    assert list(row.cells.items())[2:] == [("a", "p"), ("a_3", "q"), ("a_2", "r")]


def test_data_frame_is_read_like_a_file():
    frame = pd.DataFrame({"Image": ["a;b", "c"], "distance_m": [1.234, np.nan]})
    for source in frame, frame.set_index("Image"):
        table = read_table(source, ["image", "distance_m"])
        rows = [(row.get_text("image"), row.parse_number("distance_m")) for row in table]
        assert rows == [("a;b", 1.234), ("c", None)]


def test_row_and_column_writes_are_identical(tmp_path):
    columns = {
        "a": np.array([-1.25, np.nan]),
        "b": np.array([True, False]),
        "c": np.array([3, -4]),
        "d": np.array(["=x", "y"]),
        "e": [None, np.float32(0.1)],
    }
    with TableWriter(tmp_path / "t.csv", "abcdef") as writer:
        writer.write_columns(columns)
        for index in range(2):
            writer.write({name: values[index] for name, values in columns.items()})
    rows = "-1.25,true,3,'=x,,\n,false,-4,y,0.1,\n"
    assert (tmp_path / "t.csv").read_text() == "a,b,c,d,e,f\n" + rows * 2
