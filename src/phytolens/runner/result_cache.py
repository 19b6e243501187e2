"""The resume cache: the finished units of a run, such as photos or blocks."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable
from pathlib import Path

from phytolens import __version__
from phytolens.formats.records import Record, is_intact_record, read_record, write_record


def compute_fingerprint(files: Iterable[str | Path], **options: object) -> str:
    """Return a digest that changes with any of `files`, `options` or the phytolens version."""
    description = json.dumps([__version__, options], sort_keys=True, default=str)
    digest = hashlib.sha256(description.encode())
    for file in map(Path, files):
        digest.update(os.fsencode(file.resolve()))
        if file.exists():
            # st_ctime also changes when a tool restores the modification time.
            status = file.stat()
            digest.update(repr((status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode())
    return digest.hexdigest()[:32]


class ResultCache:
    """A thread-safe mapping from keys to records, with one checksummed file for each.

    A key is any value with a stable `repr`, such as ``("masks", 3)``. Nothing is held in memory.
    An entry that a crash has truncated counts as absent.

    Parameters
    ----------
    directory
        Where the entries are stored. A job may keep other resumable files there.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        directory.mkdir(parents=True, exist_ok=True)

    def __contains__(self, key: object) -> bool:
        return is_intact_record(self._get_path(key))

    def __getitem__(self, key: object) -> Record:
        return read_record(self._get_path(key))

    def __setitem__(self, key: object, record: Record) -> None:
        write_record(self._get_path(key), record)

    def get_or_compute(self, key: object, compute: Callable[[], Record]) -> tuple[Record, bool]:
        """Return the record of `key`, and whether it was already cached.

        A new record is read back, so that a resumed run and a fresh one see the same types.
        """
        is_cached = key in self
        if not is_cached:
            self[key] = compute()
        return self[key], is_cached

    def _get_path(self, key: object) -> Path:
        return self.directory / f"{hashlib.sha256(ascii(key).encode()).hexdigest()[:32]}.npz"
