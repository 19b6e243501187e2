import hashlib
import json
import tarfile
from pathlib import Path

import pytest

STORED_ROOT = "/tmp/stored-examples"


def extract_examples(directory):
    with tarfile.open(Path(__file__).with_name("0.1.0.tar.xz")) as archive:
        archive.extractall(directory)


@pytest.fixture
def moved_examples(tmp_path, monkeypatch):
    """The outputs of release 0.1.0, byte for byte, moved into the working directory."""
    extract_examples(tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def examples(moved_examples):
    """The same outputs, with the paths that the release would have recorded in this directory."""
    for record in moved_examples.rglob("run.json"):
        original = record.read_bytes()
        relocated = original.replace(STORED_ROOT.encode(), moved_examples.as_posix().encode())
        record.write_bytes(relocated)
        manifest_path = record.parent / ".phytolens" / "manifest.json"
        manifest = json.loads(manifest_path.read_bytes())
        manifest["files"]["run.json"] = [hashlib.sha256(relocated).hexdigest()]
        manifest_path.write_text(json.dumps(manifest))
    return moved_examples
