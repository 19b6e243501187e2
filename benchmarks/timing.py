"""The time and the peak memory of a command."""

import json
import subprocess
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

# A process's peak includes its parent's at the fork, so a small process starts the command.
LAUNCHER = """
import os, subprocess, sys, time
start = time.perf_counter()
process = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
_, status, usage = os.wait4(process.pid, 0)
megabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, megabytes)
sys.exit(bool(status))
"""

# The import is not timed, as in a notebook that is already running.
CALLER = """
import json, sys, time, phytolens
name, arguments, options = json.loads(sys.argv[1])
function = getattr(phytolens, name)
start = time.perf_counter()
function(*arguments, **options)
print(time.perf_counter() - start)
"""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


def measure(*command: Any, repeats: int = 1, env: Mapping[str, str] | None = None) -> Cost:
    """From start to exit. Of several runs, the one with the median time."""
    launch = [sys.executable, "-c", LAUNCHER, *map(str, command)]
    outputs = [
        subprocess.run(launch, check=True, stdout=subprocess.PIPE, env=env) for _ in range(repeats)
    ]
    return sorted(Cost(*map(float, output.stdout.split())) for output in outputs)[repeats // 2]


def measure_phytolens(*arguments: Any, repeats: int = 1) -> Cost:
    return measure(sys.executable, "-m", "phytolens", *arguments, repeats=repeats)


def time_function(name: str, *arguments: Any, **options: Any) -> float:
    """The seconds of a function of phytolens, in a new process."""
    call = json.dumps([name, arguments, options], default=str)
    done = subprocess.run([sys.executable, "-c", CALLER, call], check=True, stdout=subprocess.PIPE)
    return float(done.stdout.split()[-1])
