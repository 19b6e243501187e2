"""The commands that a job suggests, ready to paste into a shell."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path


def get_command_name() -> str:
    """Return `phytolens`, or the script's full path if its environment is not active."""
    script = shutil.which("phytolens", path=Path(sys.executable).parent)
    return "phytolens" if script is None or shutil.which("phytolens") else quote_path(script)


def quote_path(path: str | Path) -> str:
    """Quote `path` for the platform's shell."""
    return subprocess.list2cmdline([path]) if os.name == "nt" else shlex.quote(str(path))
