import subprocess
import sys
from pathlib import Path

import pytest

import phytolens
from phytolens.cli.main import COMMANDS, main
from phytolens.core.errors import emit_warning, format_option


def test_every_command_is_a_function_of_the_package():
    jobs = {name for name in phytolens.__all__ if name.islower() and "_" not in name}
    assert jobs == set(COMMANDS)


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help(command, capsys):
    assert main([command, "--help"]) == 0
    assert f"phytolens {command}" in capsys.readouterr().out


def test_help_imports_no_heavy_library():
    script = (
        "import sys; from phytolens.cli.main import main; main(['--help']); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "phytolens.cli.main" in loaded
    assert not {"numpy", "torch", "openvino"} & set(loaded)


def test_input_error_is_one_line(tmp_path, capsys):
    assert main(["crowns", str(tmp_path / "absent.tif"), "-o", str(tmp_path / "out")]) == 1
    message = capsys.readouterr().err
    assert "absent.tif" in message
    assert len(message.splitlines()) == 1


def test_warning_is_printed_once_without_source_location(monkeypatch, capsys):
    def run_job(*, bands: str | list[int] | None = None, output: str | Path):
        for _ in range(2):
            emit_warning(f"{format_option('bands', bands)} {output}")

    monkeypatch.setattr(phytolens, "demo", run_job, raising=False)
    assert main(["demo", "--bands", "3,2,1", "-o", "out"]) == 0
    assert capsys.readouterr() == ("", "Warning: --bands 3,2,1 out\n")


def test_usage_error_exits_with_2():
    with pytest.raises(SystemExit, match="2"):
        main(["crowns", "--unknown"])


def test_command_line_imports_pyogrio_without_pandas():
    script = (
        "import sys; from phytolens.cli.main import main; main(); import pyogrio; "
        "assert not {'pandas', 'geopandas'} & set(sys.modules); import pandas"
    )
    subprocess.run([sys.executable, "-c", script, "--version"], check=True)
