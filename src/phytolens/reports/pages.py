"""Self-contained HTML pages, which open from disk without a network."""

import base64
import math
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from phytolens import __version__

_DIRECTORY = Path(__file__).parent
UNKNOWN_VALUE = "–"


def write_page(template: str, path: str | Path, **context: object) -> None:
    """Stream a template to `path`. Generators in `context` are consumed lazily."""
    with Path(path).open("wb") as file:
        file.writelines(render_page(template, **context))


def render_page(template: str, **context: object) -> Iterator[bytes]:
    """Yield the rendered template in UTF-8 chunks."""
    for chunk in _get_environment().get_template(template).generate(**context):
        # A file name that is not valid Unicode must not stop a report.
        yield chunk.encode(errors="replace")


def encode_data_uri(pixels: np.ndarray, long_side: int | None = None, quality: int = 80) -> str:
    """Return RGB `pixels` as a JPEG data URI, downscaled to `long_side` if it is larger."""
    height, width = pixels.shape[:2]
    if long_side and max(width, height) > long_side:
        size = [max(1, round(side * long_side / max(width, height))) for side in (width, height)]
        pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
    return format_jpeg_uri(encode_jpeg(pixels, quality))


def format_jpeg_uri(jpeg: bytes) -> str:
    """Return the data URI of an encoded JPEG."""
    return "data:image/jpeg;base64," + base64.b64encode(jpeg).decode()


def encode_jpeg(pixels: np.ndarray, quality: int) -> bytes:
    """Encode RGB `pixels` as JPEG."""
    bgr = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def number(value: float | None, digits: int = 0) -> str:
    """Format `value` with thousands separators, or as a dash if it is missing."""
    return UNKNOWN_VALUE if value is None or math.isnan(value) else f"{value:,.{digits}f}"


def percent(fraction: float | None, digits: int = 0) -> str:
    """Format a fraction as a percentage, or as a dash if it is missing."""
    return UNKNOWN_VALUE if fraction is None or math.isnan(fraction) else f"{fraction:.{digits}%}"


def _read_static(name: str) -> Markup:
    return Markup((_DIRECTORY / "static" / name).read_text(encoding="utf-8"))


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(_DIRECTORY / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(number=number, percent=percent)
    environment.globals.update(static=_read_static, version=__version__)
    return environment
