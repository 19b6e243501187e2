"""COCO's column-major run-length encoding (RLE), without allocating a full-size mask."""

import numpy as np
import shapely
from shapely import Geometry

from phytolens.core.errors import InputError
from phytolens.formats.labels.parsers import JsonObject
from phytolens.formats.labels.shapes import check_patch_size, rasterise_patch, vectorise_patch

_INVALID_COUNTS = "its run lengths do not add up to its size. Export the file again."


def decode_rle(segmentation: JsonObject) -> Geometry:
    height, width = map(int, segmentation["size"])
    counts = segmentation["counts"]
    runs = np.array(_decompress_counts(counts) if isinstance(counts, str) else counts, np.int64)
    if runs.ndim != 1 or (runs < 0).any() or sum(runs.tolist()) != width * height:
        raise InputError(_INVALID_COUNTS)
    edges = np.cumsum(runs)[: len(runs) // 2 * 2].reshape(-1, 2)
    edges = edges[edges[:, 1] > edges[:, 0]]
    if not len(edges):
        return shapely.Polygon()
    columns, rows = np.divmod(edges - (0, 1), height)
    wraps = (columns[:, 0] != columns[:, 1]).any()
    left, right = int(columns.min()), int(columns.max()) + 1
    top, bottom = (0, height) if wraps else (int(rows.min()), int(rows.max()) + 1)
    check_patch_size(right - left, bottom - top)
    offsets = (columns - left) * (bottom - top) + rows - top + (0, 1)
    lengths = np.diff([0, *offsets.ravel(), (right - left) * (bottom - top)])
    patch = np.repeat(np.arange(len(lengths)) % 2 == 1, lengths).reshape(right - left, -1)
    return vectorise_patch(np.ascontiguousarray(patch.T), left, top)


def encode_rle(shape: Geometry, width: int, height: int) -> JsonObject:
    patch, left, top = rasterise_patch(shape & shapely.box(0, 0, width, height))
    columns, rows = np.nonzero(np.diff(patch.T, axis=1, prepend=False, append=False))
    # Join a run that ends at the bottom of a column to one that starts at the top of the next.
    edges, occurrences = np.unique((columns + left) * height + rows + top, return_counts=True)
    edges = edges[(occurrences == 1) & (edges < width * height)]
    return {"size": [height, width], "counts": np.diff([0, *edges, width * height]).tolist()}


def _decompress_counts(text: str) -> list[int]:
    """Decode 5 bits per character, lowest first. From the fourth, counts are deltas to i - 2."""
    runs: list[int] = []
    value = shift = 0
    for character in text.encode("ascii"):
        code = character - 48
        if not 0 <= code < 64 or shift > 55:
            raise InputError(_INVALID_COUNTS)
        value |= (code & 0x1F) << shift
        shift += 5
        if not code & 0x20:
            value -= (code & 0x10) << (shift - 4)
            runs.append(value + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    return runs
