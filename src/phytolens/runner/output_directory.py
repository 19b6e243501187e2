"""A command's output directory: locking, staging and atomic publishing."""

import errno
import hashlib
import json
import os
import shutil
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from phytolens.core.errors import InputError, PhytolensError, format_option
from phytolens.formats.output_files import (
    PARTIAL_PREFIX,
    RUN_RECORD,
    STATE_DIRECTORY,
    atomic_write,
    sync_file,
)
from phytolens.runner.overwrite_guard import OverwriteError, check_overwrite, find_run_conflict
from phytolens.runner.result_cache import ResultCache, compute_fingerprint
from phytolens.runner.run_record import RunRecord

_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class OutputDirectory:
    """A context manager that locks a directory, stages outputs, and publishes them together.

    An earlier run's outputs stay intact until `publish`. Only the caches outlive an interrupted
    run: a resumed run stages all its outputs again.

    Parameters
    ----------
    path
        The directory, which is created if missing.
    record
        The run's record, which `publish` writes as run.json.
    input_files
        Every file that the run reads. None is replaced or deleted, and `publish` fails if one
        has changed since the directory was opened.
    overwrite
        Replace another run's results, and files that phytolens did not write or that were edited.

    Attributes
    ----------
    staging_directory : Path
        Everything below it is published. For writers that choose their own file names.
    temporary_directory : Path
        Scratch space on the same file system, deleted on exit.
    """

    def __init__(
        self,
        path: str | Path,
        record: RunRecord,
        input_files: Iterable[str | Path] = (),
        overwrite: bool = False,
    ) -> None:
        self.path, self.record, self._overwrite = Path(path), record, overwrite
        self._input_files = [Path(file) for file in input_files]
        self._signatures = {file.resolve(): _get_signature(file) for file in self._input_files}
        self._state_directory = self.path / STATE_DIRECTORY
        self._manifest_path = self._state_directory / "manifest.json"
        self._cache_root = self._state_directory / "pending"
        self.temporary_directory = self._state_directory / "temporary"
        self.staging_directory = self.temporary_directory / "staged"

    def __enter__(self) -> Self:
        remedy = f"Set {format_option('output')} to another path."
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file, not a directory. {remedy}")
        self._state_directory.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self._state_directory / "lock", blocking=False, thread_local=False)
        with ExitStack() as stack:
            try:
                stack.enter_context(lock)
            except Timeout:
                raise InputError(f"Another run is writing into {self.path}. {remedy}") from None
            self._digests = self._read_manifest()
            conflict = find_run_conflict(
                self.path / RUN_RECORD, self.record.job, self.record.inputs
            )
            check_overwrite(self.path, conflict, self._overwrite)
            if self.temporary_directory.exists():
                shutil.rmtree(self.temporary_directory)
            stack.callback(shutil.rmtree, self.temporary_directory, ignore_errors=True)
            self.stage(RUN_RECORD)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        self._cleanup.close()
        if isinstance(error, OSError) and error.errno in _DISK_FULL_ERRNOS:
            raise OSError(
                error.errno,
                f"{error.strerror}, writing into {self.path}. Free some space and run the same "
                "command again: finished work is kept.",
            ) from error

    def open_cache(self, **options: object) -> ResultCache:
        """Return the cache for the input files and `options`: all that affects the results.

        The caches of runs with other files or options are kept until a run is published.
        """
        fingerprint = compute_fingerprint(self._input_files, job=self.record.job, options=options)
        return ResultCache(self._cache_root / fingerprint)

    def stage(self, name: str | Path) -> Path:
        """Return the path at which to write the output `name`.

        Call it before the work, since it raises `OverwriteError` if the name may not be replaced.
        """
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise InputError(f"The output {name} would be outside {self.path}.")
        self._check_name(Path(name).as_posix())
        path = self.staging_directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def publish(self, **details: object) -> None:
        """Replace the earlier run's outputs with the staged files, and delete the caches.

        `details` are added to run.json, which appears last. On an error nothing is replaced.
        """
        for file, signature in self._signatures.items():
            if _get_signature(file) != signature:
                raise InputError(f"{file} changed during the run. Run the command again.")
        self.stage(RUN_RECORD).write_text(self.record.to_json(**details), encoding="utf-8")
        new = {}
        for file in self.staging_directory.rglob("*"):
            if file.is_file() and not file.name.startswith(PARTIAL_PREFIX):
                name = file.relative_to(self.staging_directory).as_posix()
                self._check_name(name)
                sync_file(file)
                new[name] = [_hash_file(file)]
        old = self._digests
        # With both runs' digests in the manifest, a kill leaves only recognised files.
        self._write_manifest({name: old.get(name, []) + new.get(name, []) for name in old | new})
        self._swap_files([name for name in old | new if self._is_obsolete(name, name in new)], new)
        self._write_manifest(new)
        shutil.rmtree(self._cache_root, ignore_errors=True)

    def _swap_files(self, old_names: Iterable[str], new_names: Iterable[str]) -> None:
        backup_directory = self.temporary_directory / "previous"
        moves = [
            (name, self.path, backup_directory)
            for name in sorted(old_names, key=lambda name: name != RUN_RECORD)
        ] + [
            (name, self.staging_directory, self.path)
            for name in sorted(new_names, key=lambda name: name == RUN_RECORD)
        ]
        with ExitStack() as rollback:
            for name, source, destination in moves:
                try:
                    (destination / name).parent.mkdir(parents=True, exist_ok=True)
                    (source / name).replace(destination / name)
                except OSError as error:
                    raise PhytolensError(
                        f"Cannot replace {self.path / name}: {error.strerror}. Close any program "
                        "that has it open and run the same command again: finished work is kept."
                    ) from error
                rollback.callback((destination / name).replace, source / name)
            rollback.pop_all()

    def _is_obsolete(self, name: str, is_staged: bool) -> bool:
        path = self.path / name
        if is_staged:
            return os.path.lexists(path)
        return self._is_unmodified(name) and path.resolve() not in self._signatures

    def _is_unmodified(self, name: str) -> bool:
        path = self.path / name
        return name in self._digests and path.is_file() and _hash_file(path) in self._digests[name]

    def _check_name(self, name: str) -> None:
        path, conflict = self.path / name, None
        if path.is_dir():
            raise OverwriteError(f"{path} is a directory, and an output has that name. Move it.")
        if name not in self._digests:
            conflict = "is not a recorded output of phytolens"
        elif not self._is_unmodified(name):
            conflict = "was changed after phytolens wrote it"
        check_overwrite(path, conflict, self._overwrite, self._signatures)

    def _read_manifest(self) -> dict[str, list[str]]:
        """Return the digests of each published file. A corrupt manifest recognises no file."""
        try:
            return dict(json.loads(self._manifest_path.read_bytes())["files"])
        except FileNotFoundError, ValueError, KeyError, TypeError:
            return {}

    def _write_manifest(self, digests: dict[str, list[str]]) -> None:
        with atomic_write(self._manifest_path) as path:
            path.write_text(
                json.dumps({"job": self.record.job, "files": digests}), encoding="utf-8"
            )
        self._digests = digests


def _get_signature(path: Path) -> tuple[int, int] | None:
    """Return a regular file's size and modification time, or None for any other path."""
    return ((status := path.stat()).st_size, status.st_mtime_ns) if path.is_file() else None


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
