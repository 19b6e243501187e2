"""However a run is shared out or interrupted, crowns.csv has the same bytes."""

import errno
import json
import subprocess
import sys
import time
from pathlib import Path

import pytest

import phytolens
from phytolens.core.errors import InputError
from phytolens.formats.model_file import list_bundled_models
from phytolens.formats.vectors import LayerWriter
from phytolens.jobs.demo.scene import draw_scene
from phytolens.runner.result_cache import ResultCache
from tests.support.orchards import (
    Run,
    create_disc_model,
    draw_orchard,
    find_discs,
    north_up,
    scatter_discs,
    write_raster,
)

DISCS = scatter_discs(3, 700, 600)


@pytest.fixture
def scene(tmp_path):
    return write_raster(tmp_path / "a.tif", draw_orchard(700, 600, DISCS))


def table(output):
    return (output / "crowns.csv").read_bytes()


def read_block_counts(output):
    return json.loads((output / "run.json").read_text())["blocks"]


def list_outputs(output):
    return [file.name for file in output.iterdir() if file.name != ".phytolens"]


def fail_at(patch, owner, name, call):
    """Make the disk full at the `call`th call of a method."""
    method, calls = getattr(owner, name), []

    def failing(*arguments):
        calls.append(None)
        if len(calls) >= call:
            raise OSError(errno.ENOSPC, "No space left on device")
        return method(*arguments)

    patch.setattr(owner, name, failing)


def interrupt_run(monkeypatch, scene, output, owner=ResultCache, name="__setitem__", call=8):
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        fail_at(patch, owner, name, call)
        Run(scene, output)
    assert not list_outputs(output)


def test_table_is_independent_of_worker_count(tmp_path, scene):
    runs = [Run(scene, tmp_path / str(n), create_disc_model(workers=n)) for n in (1, 2, 7)]
    assert len({table(run.output) for run in runs}) == 1


@pytest.mark.parametrize(
    ("owner", "name", "call"), [(ResultCache, "__setitem__", 8), (LayerWriter, "flush", 3)]
)
def test_full_disk_publishes_nothing_and_run_resumes(
    tmp_path, monkeypatch, scene, owner, name, call
):
    monkeypatch.setattr("phytolens.formats.vectors._BATCH_SIZE", 20)
    interrupt_run(monkeypatch, scene, tmp_path / "out", owner, name, call)
    saved = sorted((tmp_path / "out").rglob("*.npz"))
    saved[0].write_bytes(saved[0].read_bytes()[:100])  # As after a power cut.
    calls = []
    run = Run(
        scene, tmp_path / "out", create_disc_model(lambda p: calls.append(1) or find_discs(p))
    )
    assert read_block_counts(run.output) == {"total": 12, "reused": len(saved) - 1}
    assert len(calls) == 12 - (len(saved) - 1) < 12
    assert table(run.output) == table(Run(scene, tmp_path / "clean").output)
    assert len(run.layer()) == len(DISCS)


@pytest.mark.parametrize("change", ["input", "sidecar", "model", "option"])
def test_changed_input_invalidates_cache(tmp_path, monkeypatch, scene, change):
    interrupt_run(monkeypatch, scene, tmp_path / "out")
    if change == "input":
        write_raster(scene, draw_orchard(700, 600, DISCS[::2]))
    if change == "sidecar":
        Path(f"{scene}.aux.xml").write_text("<PAMDataset/>")
    model = create_disc_model(nms_iou=0.1) if change == "model" else None
    run = Run(scene, tmp_path / "out", model, threshold=0.5 if change == "option" else None)
    assert read_block_counts(run.output)["reused"] == 0


@pytest.fixture(scope="module")
def forest(tmp_path_factory):
    """Separate plots of a drawn forest, and the bundled model's inventory of them."""
    if "crowns" not in list_bundled_models():
        pytest.skip("needs the bundled crowns model")
    directory = tmp_path_factory.mktemp("forest")
    pixels = draw_scene(2100, 480).pixels
    for top in range(0, 480, 40):
        write_raster(directory / "in" / f"{top}.tif", pixels[top : top + 40], north_up(top=9 * top))
    assert phytolens.crowns(directory / "in", output=directory / "local", workers=1).count > 20
    return directory


def wait_for_blocks(output, count, process):
    while len(list(output.glob(".phytolens/pending/*/[0-9a-f]*.npz"))) < count:
        assert process.poll() is None
        time.sleep(0.005)


def start(forest, output, *options):
    command = [sys.executable, "-m", "phytolens", "crowns", forest / "in", "-o", output, *options]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL)


def test_killed_command_resumes(tmp_path, forest):
    with start(forest, tmp_path, "--workers", "1") as process:
        wait_for_blocks(tmp_path, 3, process)
        process.kill()
    assert not list_outputs(tmp_path)
    phytolens.crowns([forest / "in"], output=tmp_path, workers=2)
    assert read_block_counts(tmp_path)["reused"] >= 3
    assert table(tmp_path) == table(forest / "local")


def test_cluster_table_is_identical_after_worker_is_killed(tmp_path, forest):
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 0, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        address = cluster.scheduler_address
        command = [sys.executable, "-m", "distributed.cli.dask_worker", address, "--no-nanny"]
        command += ["--nthreads=1", "--host=127.0.0.1", "--no-dashboard"]
        command += ["--dashboard-address=127.0.0.1:0", f"--local-directory={tmp_path / 'dask'}"]
        workers = [subprocess.Popen(command, stderr=subprocess.DEVNULL) for _ in range(2)]
        try:
            client.wait_for_workers(2, timeout=120)
            with start(forest, tmp_path / "out", "--scheduler", address) as process:
                wait_for_blocks(tmp_path / "out", 2, process)
                workers[0].kill()
                assert not list_outputs(tmp_path / "out")
                assert process.wait(timeout=300) == 0
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
    assert table(tmp_path / "out") == table(forest / "local")


def test_unreachable_scheduler_error_includes_address(tmp_path, forest):
    pytest.importorskip("distributed")
    with pytest.raises(InputError, match="Dask scheduler at nothing://"):
        phytolens.crowns(forest / "in", output=tmp_path, scheduler="nothing://")
