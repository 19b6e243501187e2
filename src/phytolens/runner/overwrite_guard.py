"""The rules for replacing existing files."""

import json
import os
from collections.abc import Container, Iterable
from pathlib import Path

from phytolens.core.errors import PhytolensError, format_option


class OverwriteError(PhytolensError):
    """An output would replace a file that the run may not replace."""


def check_overwrite(
    path: Path,
    conflict: str | None,
    overwrite: bool,
    input_files: Container[Path] = (),
) -> None:
    """Raise `OverwriteError` if `path` exists and may not be replaced.

    Parameters
    ----------
    path
        The output file or directory.
    conflict
        Why replacing `path` loses data, as a predicate ("was not written by phytolens"), or None.
    overwrite
        The user's permission to replace it despite `conflict`.
    input_files
        The resolved paths of the run's inputs, which are never replaced.
    """
    if not os.path.lexists(path):
        return
    remedy = f"Set {format_option('output')} to another path"
    if path.resolve() in input_files:
        raise OverwriteError(f"{path} is an input of this run, and would be overwritten. {remedy}.")
    if conflict and not overwrite:
        raise OverwriteError(
            f"{path} {conflict}, and would be overwritten. "
            f"{remedy}, or pass {format_option('overwrite', True)}."
        )


def find_run_conflict(run_record_path: Path, job: str, inputs: Iterable[Path]) -> str | None:
    """Return why a run of `job` on `inputs` does not supersede the recorded run, or None.

    It does if the job is the same and each recorded input is in, or below, one of `inputs`.
    """
    try:
        previous = json.loads(run_record_path.read_bytes())
        previous_job, options = previous["job"], previous.get("options", {})
        # Version 0.1 has `inputs` only for crowns, and keeps the other jobs' among the options.
        recorded = previous.get("inputs", options.get("inputs") or [options.get("data")])
        previous_inputs = [Path(path).resolve() for path in recorded]
    except FileNotFoundError:
        return None
    except ValueError, KeyError, TypeError:
        return f"has an unreadable {run_record_path.name}"
    if previous_job != job:
        return f"holds the results of `{previous_job}`"
    current_inputs = {path.resolve() for path in inputs}
    for path in previous_inputs:
        if current_inputs.isdisjoint([path, *path.parents]):
            return f"holds the results for another input, {path}"
    return None
