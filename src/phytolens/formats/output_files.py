"""The reserved names in an output directory, and atomic file writes."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

STATE_DIRECTORY = ".phytolens"
RUN_RECORD = "run.json"
PARTIAL_PREFIX = ".unfinished"


def is_output_directory(path: str | Path) -> bool:
    """Return whether a command has written into the directory `path`."""
    return (Path(path) / STATE_DIRECTORY).is_dir()


def sync_file(path: Path) -> None:
    """Flush the contents of `path` to the storage device."""
    # Windows flushes only writable handles; elsewhere the file may be read-only.
    with path.open("r+b" if os.name == "nt" else "rb") as file:
        os.fsync(file.fileno())


@contextmanager
def atomic_write(path: str | Path, sync: bool = True) -> Iterator[Path]:
    """Yield a temporary path, which is renamed to `path` if the block succeeds.

    Parameters
    ----------
    path
        The destination. Missing parent directories are created.
    sync
        Flush before renaming, so that a power failure cannot leave `path` truncated.
    """
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{PARTIAL_PREFIX}-{uuid.uuid4().hex}{path.suffix}")
    try:
        yield partial
        if sync:
            sync_file(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
