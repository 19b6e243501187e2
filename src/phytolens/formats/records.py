"""Intermediate results on disk, without pickle."""

import json
import zlib
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

import numpy as np

from phytolens.formats.output_files import atomic_write

type Record = dict[str, Any]
"""Values are JSON values, NumPy arrays or bytes. Tuples are read back as lists."""


def write_record(path: Path, record: Record) -> None:
    """Write `record` as a ZIP archive, whose CRCs detect truncation in place of a sync."""
    json_values = {}
    with (
        atomic_write(path, sync=False) as partial,
        ZipFile(partial, "w", ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        for key, value in record.items():
            if isinstance(value, np.ndarray):
                with archive.open(f"array:{key}", "w", force_zip64=True) as member:
                    np.save(member, value, allow_pickle=False)
            elif isinstance(value, bytes):
                archive.writestr(f"bytes:{key}", value, ZIP_STORED)
            else:
                json_values[key] = value
        archive.writestr("json:", json.dumps(json_values, default=lambda value: value.tolist()))


def read_record(path: Path) -> Record:
    """Read a file written by `write_record`."""
    with ZipFile(path) as archive:
        record = json.loads(archive.read("json:"))
        for name in archive.namelist():
            kind, key = name.split(":", 1)
            if kind != "json":
                with archive.open(name) as member:
                    record[key] = (
                        np.lib.format.read_array(member) if kind == "array" else member.read()
                    )
    return record


def is_intact_record(path: Path) -> bool:
    """Return whether `path` exists and passes its checksums."""
    try:
        with ZipFile(path) as archive:
            return archive.testzip() is None
    except FileNotFoundError, BadZipFile, EOFError, zlib.error:
        return False
