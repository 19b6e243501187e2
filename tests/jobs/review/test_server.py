import asyncio
import json
import signal
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

import phytolens
from benchmarks.review_client import ReviewClient, start_review_process
from phytolens.core.errors import InputError
from tests.support.reviews import CONFIDENT, get_boxes, make_inventory, open_review


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with open_review(make_inventory(tmp_path_factory.mktemp("review"))) as client:
        yield client


def get_status(client, path, body=None, headers=()):
    address = urlsplit(client.url)
    connection = HTTPConnection(address.hostname, address.port)
    if isinstance(body, dict):
        body = json.dumps({"run": client.summary["run"], "raster": 0, **body})
    headers = {"Content-Type": "application/json", **dict(headers)}
    connection.request("POST" if body else "GET", path.replace("~", address.path), body, headers)
    with connection.getresponse() as response:
        assert not response.getheader("Access-Control-Allow-Origin")
        assert "frame-ancestors 'none'" in response.getheader("Content-Security-Policy")
        return response.status


def test_server_binds_to_loopback(client):
    assert urlsplit(client.url).hostname == "127.0.0.1"
    assert get_status(client, "~") == 200


@pytest.mark.parametrize("path", ["/", "/summary", "//summary", "/wrong/summary", "/%E9/"])
def test_request_without_token_is_forbidden(client, path):
    assert get_status(client, path) == 403


@pytest.mark.parametrize(
    "header",
    [
        ("Host", "other.example"),
        ("Host", "127.0.0.1.other.example"),
        ("Origin", "http://other.example"),
        ("Origin", "http://127.0.0.1:1"),
        ("Origin", "null"),
        ("Sec-Fetch-Site", "cross-site"),
        ("Sec-Fetch-Site", "same-site"),
    ],
)
def test_cross_origin_request_with_token_is_forbidden(client, header):
    assert get_status(client, "~summary", headers=[header]) == 403
    assert get_status(client, "~delete", {"box": CONFIDENT[0]}, [header]) == 403
    assert CONFIDENT[0] in get_boxes(client)


def test_form_post_and_get_cannot_edit(client):
    assert (
        get_status(client, "~delete", {"box": CONFIDENT[0]}, [("Content-Type", "text/plain")])
        == 403
    )
    assert get_status(client, "~finish") == 405


@pytest.mark.parametrize(
    "name", ["run.json", "../forest.tif", "%2e%2e/forest.tif", "close", "_save"]
)
def test_files_are_not_served(client, name):
    assert get_status(client, f"~{name}") == 404


@pytest.mark.parametrize(
    "body",
    [
        "[]",
        "{",
        {"box": [0, 0, float("nan"), 5], "label": "Tree"},
        {"box": [5, 5, 1, 1], "label": "Tree"},
        {"box": [-9, -9, -1, -1], "label": "Tree"},
        {"box": [0, 0, 9, 9], "label": "unknown"},
        {"box": [0, 0, 9, 9], "label": "Tree", "raster": 7},
        {"box": [0, 0, 9, 9], "label": "Tree", "raster": -1},
    ],
)
def test_invalid_edit_is_rejected_and_not_saved(client, body):
    assert get_status(client, "~add", body) in (400, 409)
    assert client.post("undo") is None


def test_finish_exits_and_prints_next_steps(tmp_path):
    with start_review_process(make_inventory(tmp_path)) as (client, process):
        client.post("finish")
        assert "--export" in process.stdout.read()
        assert process.wait() == 0


def test_oversized_body_is_rejected(client):
    address = urlsplit(client.url)
    connection = HTTPConnection(address.hostname, address.port)
    headers = {"Content-Type": "application/json"}
    connection.request("POST", f"{address.path}add", " " * 70_000, headers)
    with connection.getresponse() as response:
        assert response.status == 413


def test_interrupt_exits_and_keeps_edits(tmp_path, request):
    # A shell ignores SIGINT in background jobs, and the subprocess would inherit that.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous_handler))
    with start_review_process(make_inventory(tmp_path)) as (client, process):
        client.post("delete", raster=0, box=CONFIDENT[0])
        process.send_signal(signal.SIGINT)
        assert "1 edit saved" in process.stdout.read()
        assert process.wait() == 0


def test_review_runs_inside_an_event_loop(tmp_path, monkeypatch):
    def open_browser(url):
        client = ReviewClient(url)
        client.post("delete", raster=0, box=CONFIDENT[0])
        client.post("finish")

    async def run_notebook_cell():
        return phytolens.review(make_inventory(tmp_path))

    monkeypatch.setattr("webbrowser.open", open_browser)
    table = asyncio.run(run_notebook_cell()).table
    assert table[["image_path", "removed", "kept"]].to_numpy().tolist() == [["forest.tif", 1, 0]]


def test_port_in_use_raises(client, tmp_path):
    with pytest.raises(InputError, match="Cannot use port="):
        phytolens.review(make_inventory(tmp_path), port=urlsplit(client.url).port)
