import pytest

from phytolens.core.errors import InputError
from phytolens.formats.corrections import (
    CORRECTIONS_FILE,
    CorrectionLog,
    Crown,
    Edit,
    RasterSignature,
    replay_edits,
)

# Every later release must still read this.
VERSION_1 = """\
{"format": "phytolens-corrections", "version": 1}
{"action": "edit", IMAGE, "keep": [{"box": [1, 2, 30, 40], "label": "Tree"}]}
{"action": "edit", IMAGE, "remove": [[1, 2, 30, 40]], "keep": [{"box": [5, 5, 9, 9], "label": "É"}]}
{"action": "edit", IMAGE, "check": "POLYGON ((0 0, 50 0, 50 50, 0 50, 0 0))", "later": "ignored"}
{"action": "edit", IMAGE, "uncheck": "POLYGON ((0 0, 50 0, 50 10, 0 10, 0 0))"}
{"action": "edit", IMAGE, "remove": [[5, 5, 9, 9]]}
{"action": "undo"}
{"action": "undo"}
{"action": "redo"}
""".replace("IMAGE", '"image": {"path": "a.tif", "size": [99, 99], "sample": [1.5]}')
EDIT = Edit(
    RasterSignature("a.tif", (99, 99), (1.5,)), keep=(Crown((0, 0, 4.25, 4), "Tree", None, 0.5),)
)


def test_version_1_is_read(tmp_path):
    (tmp_path / CORRECTIONS_FILE).write_text(VERSION_1, encoding="utf-8")
    corrected = replay_edits(CorrectionLog(tmp_path).edits)
    assert list(corrected.kept.values()) == [Crown((5, 5, 9, 9), "É")]
    assert corrected.checked.bounds == (0, 10, 50, 50)


def test_truncated_log_keeps_complete_lines(tmp_path):
    log = CorrectionLog(tmp_path)
    log.append(EDIT)
    start = log.path.stat().st_size
    log.append(EDIT)
    content = log.path.read_bytes()
    for length in [*range(start, len(content), 23), len(content) - 1]:
        log.path.write_bytes(content[:length])
        CorrectionLog(tmp_path).append(EDIT)
        assert CorrectionLog(tmp_path).edits == [EDIT] * (2 + (length == len(content) - 1))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("my notes", ":1: .* Move the file"),
        ('{"format": "phytolens-corrections", "version": 2}\n', "Upgrade"),
        (VERSION_1.replace("[[1, 2, 30, 40]]", "[[1, 2]]"), ":3: .* Correct"),
        (VERSION_1.replace("50 50, 0 50", "50"), ":4: "),
        (VERSION_1.replace("[99, 99]", '["a", null]'), ":2: "),
        (VERSION_1 + "[1]\n", ":10: "),
        (VERSION_1 + "[" * 100_000 + "\n", ":10: "),
    ],
    ids=["foreign", "later", "box", "area", "size", "array", "nested"],
)
def test_invalid_log_error_includes_line(tmp_path, text, message):
    (tmp_path / CORRECTIONS_FILE).write_text(text, encoding="utf-8")
    with pytest.raises(InputError, match=message):
        CorrectionLog(tmp_path)


def test_file_name_that_is_not_unicode_round_trips(tmp_path):
    edit = Edit(RasterSignature("\udce9.tif", (9, 9), (1.5,)), remove=((0, 0, 4, 4),))
    CorrectionLog(tmp_path).append(edit)
    assert CorrectionLog(tmp_path).edits == [edit]
