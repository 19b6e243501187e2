import errno
import json
import shutil
from pathlib import Path

import pytest

from phytolens.core.errors import InputError, PhytolensError, use_flag_names
from phytolens.runner.output_directory import OutputDirectory
from phytolens.runner.overwrite_guard import OverwriteError
from phytolens.runner.run_record import RunRecord


def open_directory(path, job="job", inputs=(), files=(), overwrite=False):
    return OutputDirectory(path, RunRecord(job, inputs, {}), files, overwrite)


def run_job(path, outputs, **keywords):
    with open_directory(path, **keywords) as directory:
        directory.open_cache()["unit"] = {}
        for name, text in outputs.items():
            directory.stage(name).write_text(text)
        directory.publish(count=len(outputs))


def read_outputs(path):
    files = (file for file in path.rglob("*") if file.is_file() and ".phytolens" not in file.parts)
    return {file.relative_to(path).as_posix(): file.read_text() for file in files}


def test_rerun_replaces_own_outputs_and_keeps_other_files(tmp_path):
    run_job(tmp_path, {"a.csv": "1", "masks/old.png": "1", "edited.csv": "1"})
    (tmp_path / "notes.txt").write_text("user")
    (tmp_path / "edited.csv").write_text("user")
    run_job(tmp_path, {"a.csv": "2"})
    outputs = read_outputs(tmp_path)
    assert json.loads(outputs.pop("run.json"))["count"] == 1
    assert outputs == {"a.csv": "2", "notes.txt": "user", "edited.csv": "user"}
    assert {path.name for path in (tmp_path / ".phytolens").iterdir()} <= {"lock", "manifest.json"}


def test_copied_directory_is_recognised(tmp_path):
    run_job(tmp_path / "a", {"a.csv": "1"})
    shutil.copytree(tmp_path / "a", tmp_path / "b", copy_function=shutil.copy)
    run_job(tmp_path / "b", {"a.csv": "2"})
    assert read_outputs(tmp_path / "b")["a.csv"] == "2"


@pytest.mark.parametrize(
    ("keywords", "changed_file", "message"),
    [
        ({}, "b.csv", "b.csv is not a recorded output"),
        ({}, "a.csv", "a.csv was changed after"),
        ({}, "run.json", "unreadable run.json"),
        ({}, ".phytolens/manifest.json", "not a recorded output"),
        ({"job": "other"}, "notes.txt", "results of `other`"),
        ({"inputs": ["x.tif"]}, "notes.txt", "another input, .*x.tif"),
    ],
)
def test_conflict_requires_overwrite(tmp_path, keywords, changed_file, message):
    run_job(tmp_path, {"a.csv": "1"}, **keywords)
    (tmp_path / changed_file).write_text("")
    before, outputs = read_outputs(tmp_path), {"a.csv": "2", "b.csv": "2"}
    with use_flag_names(), pytest.raises(OverwriteError, match=f"{message}.*--overwrite"):
        run_job(tmp_path, outputs)
    assert read_outputs(tmp_path) == before
    run_job(tmp_path, outputs, overwrite=True)
    assert read_outputs(tmp_path).items() >= outputs.items()


def test_added_inputs_need_no_overwrite(tmp_path):
    for inputs in ["photos/a.jpg"], ["photos/a.jpg", "photos/b.jpg"], ["photos"]:
        run_job(tmp_path, {"a.csv": str(inputs)}, inputs=inputs)
    assert read_outputs(tmp_path)["a.csv"] == "['photos']"


@pytest.mark.parametrize("options", [{"inputs": ["a"]}, {"data": "a"}])
def test_inputs_are_read_from_version_0_1_options(tmp_path, options):
    with open_directory(tmp_path) as directory:
        directory.record.to_json = lambda: json.dumps({"job": "job", "options": options})
        directory.publish()
    with pytest.raises(OverwriteError, match="another input"):
        run_job(tmp_path, {}, inputs=["b"])
    run_job(tmp_path, {}, inputs=["a"])


def test_input_file_is_never_replaced_or_deleted(tmp_path):
    run_job(tmp_path, {"a.csv": "1"})
    with pytest.raises(OverwriteError, match="an input"):
        run_job(tmp_path, {"a.csv": "2"}, files=[tmp_path / "a.csv"], overwrite=True)
    run_job(tmp_path, {}, files=[tmp_path / "a.csv"], overwrite=True)
    assert read_outputs(tmp_path)["a.csv"] == "1"


def test_input_rewritten_during_run_is_not_published(tmp_path):
    (raster := tmp_path / "a.tif").write_text("1")
    with open_directory(tmp_path / "out", files=[raster]) as directory:
        raster.write_text("22")
        with pytest.raises(InputError, match=r"a\.tif changed during the run"):
            directory.publish()
    assert not read_outputs(tmp_path / "out")


def test_name_outside_directory_is_rejected(tmp_path):
    with pytest.raises(InputError, match="outside"):
        run_job(tmp_path / "out", {"../a.csv": "1"})


def test_locked_directory_is_rejected(tmp_path):
    with open_directory(tmp_path) as directory:
        directory.stage("a.csv").write_text("1")
        with pytest.raises(InputError, match="Another run"):
            run_job(tmp_path, {})
        directory.publish()
    assert read_outputs(tmp_path)["a.csv"] == "1"


def test_cache_survives_other_options_until_a_run_is_published(tmp_path):
    with open_directory(tmp_path) as directory:
        directory.stage("a.csv").write_text("partial")
        directory.open_cache(size=1)["unit"] = {}
    assert not read_outputs(tmp_path)
    for size in 2, 1:
        with open_directory(tmp_path) as directory:
            assert ("unit" in directory.open_cache(size=size)) == (size == 1)
            assert not directory.stage("a.csv").exists()
    run_job(tmp_path, {})
    with open_directory(tmp_path) as directory:
        assert "unit" not in directory.open_cache(size=1)


@pytest.mark.parametrize("failing_move", range(6))
def test_failed_rename_keeps_old_outputs_and_cache(tmp_path, monkeypatch, failing_move):
    run_job(tmp_path, {"a.csv": "1", "b.csv": "1"})
    before, moves, replace = read_outputs(tmp_path), [], Path.replace

    def replace_or_fail(source, target):
        if target.name != "manifest.json" and target.suffix != ".npz":
            moves.append(target.name)
            if len(moves) == failing_move + 1:
                raise PermissionError(errno.EACCES, "Permission denied")
        return replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(PhytolensError) as error:
        patch.setattr(Path, "replace", replace_or_fail)
        run_job(tmp_path, {"a.csv": "2", "b.csv": "2"})
    assert str(tmp_path / moves[failing_move]) in str(error.value)
    assert read_outputs(tmp_path) == before
    with open_directory(tmp_path) as directory:
        assert "unit" in directory.open_cache()


def test_kill_while_publishing_leaves_no_run_record_and_allows_rerun(tmp_path, monkeypatch):
    run_job(tmp_path / "out", {"a.csv": "1", "b.csv": "1"})
    replace = Path.replace

    def replace_and_snapshot(source, target):
        if target == tmp_path / "out" / "b.csv":
            shutil.copytree(tmp_path / "out", tmp_path / "killed")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_and_snapshot)
    run_job(tmp_path / "out", {"a.csv": "2", "b.csv": "2"})
    assert "run.json" not in read_outputs(tmp_path / "killed")
    run_job(tmp_path / "killed", {"a.csv": "3", "b.csv": "3"})
    assert read_outputs(tmp_path / "killed")["b.csv"] == "3"


def test_full_disk_error_names_directory(tmp_path):
    with pytest.raises(OSError, match=r"writing into .*finished work"), open_directory(tmp_path):
        raise OSError(errno.ENOSPC, "No space left on device")
