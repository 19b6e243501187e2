"""A client that sends the same requests as the review's page."""

import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener


class ReviewClient:
    def __init__(self, url: str) -> None:
        self.url = url
        self._opener = build_opener(ProxyHandler({}))
        self.summary = json.loads(self.fetch("summary"))

    def fetch(self, path: str, body: bytes | None = None, **headers: str) -> bytes:
        with self._opener.open(Request(self.url + path, body, headers)) as response:
            return response.read()

    def get(self, name: str, **values: Any) -> Any:
        values["run"] = self.summary["run"]
        query = urlencode({key: json.dumps(value) for key, value in values.items()})
        response = self.fetch(f"{name}?{query}")
        return response if name in ("imagery", "canopy") else json.loads(response)

    def post(self, name: str, **values: Any) -> Any:
        body = json.dumps({**values, "run": self.summary["run"]}).encode()
        return json.loads(self.fetch(name, body, **{"Content-Type": "application/json"}))


@contextmanager
def start_review_process(directory: Path) -> Iterator[tuple[ReviewClient, subprocess.Popen]]:
    """Start `phytolens review` in a subprocess, which is killed on exit."""
    command = [sys.executable, "-m", "phytolens", "review", directory, "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield ReviewClient(process.stdout.readline().split()[-1]), process
        finally:
            process.kill()
