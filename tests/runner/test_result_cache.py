import os

import numpy as np
import pytest

from phytolens.formats.output_files import atomic_write
from phytolens.runner.result_cache import ResultCache, compute_fingerprint


def test_record_round_trip_is_computed_once(tmp_path):
    record = {"a": np.eye(3, dtype=np.float32), "b": b"\x93NUMPY", "c": (1, np.float32(0.5))}
    for expected_cached in False, True:
        result, is_cached = ResultCache(tmp_path).get_or_compute(("photo", 1), lambda: record)
        assert is_cached == expected_cached
        np.testing.assert_array_equal(result.pop("a"), record["a"], strict=True)
        assert result == {"b": b"\x93NUMPY", "c": [1, 0.5]}
    assert ("photo", 2) not in ResultCache(tmp_path)


def test_truncated_or_zeroed_entry_counts_as_absent(tmp_path):
    cache = ResultCache(tmp_path)
    cache[0] = {"a": np.random.default_rng(0).random(200)}
    (path,) = tmp_path.iterdir()
    content = path.read_bytes()
    for offset in range(0, len(content) - 200, 37):
        for damaged in content[:offset], content[:offset] + bytes(64) + content[offset + 64 :]:
            path.write_bytes(damaged)
            assert 0 not in cache


def test_fingerprint_depends_on_files_and_options(tmp_path):
    (file := tmp_path / "a").write_text("1")
    first = compute_fingerprint([file], size=1)
    assert first == compute_fingerprint([file], size=1) != compute_fingerprint([file], size=2)
    os.utime(file, (0, 0))
    assert compute_fingerprint([file], size=1) != first


def test_failed_atomic_write_keeps_old_file(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(OSError), atomic_write(tmp_path / "a") as partial:
        partial.write_text("partial")
        raise OSError
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
