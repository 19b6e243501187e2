"""Blocks with margins, on a grid that depends only on the image's extent and the model."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from phytolens.core.grid import Window
from phytolens.core.spec import ModelSpec

BLOCK_SIDE = 1184
MARGIN = 48
_MAX_BAND_COUNT = 4
_BAND_WIDTH_STEP = 128  # Few distinct input shapes, since the runtime builds kernels for each.


class Block(NamedTuple):
    row: int
    column: int
    core: Window
    """The area that the block owns. Cores partition the image."""
    window: Window
    """The network's input: the core and its margin."""


@dataclass(frozen=True, eq=False)
class Tiling:
    columns: np.ndarray
    rows: np.ndarray
    """For each column or row: its core's start and end, then its window's."""

    @classmethod
    def from_window(cls, frame: Window, spec: ModelSpec) -> Tiling:
        side = spec.fixed_side or BLOCK_SIDE
        return cls(*(_compute_spans(frame[axis], frame[axis + 2], side, spec) for axis in (0, 1)))

    def __len__(self) -> int:
        return len(self.columns) * len(self.rows)

    def __iter__(self) -> Iterator[Block]:
        return (self.get_block(*index) for index in np.ndindex(len(self.rows), len(self.columns)))

    def get_block(self, row: int, column: int) -> Block:
        edges = np.column_stack([self.columns[column], self.rows[row]]).ravel().tolist()
        return Block(row, column, Window(*edges[:4]), Window(*edges[4:]))

    def find_blocks(self, window: Window) -> list[Block]:
        """The blocks whose windows intersect `window`, in row-major order."""
        rows, columns = (
            np.flatnonzero((spans[:, 2] < end) & (spans[:, 3] > start)).tolist()
            for spans, (start, end) in ((self.rows, window[1::2]), (self.columns, window[0::2]))
        )
        return [self.get_block(row, column) for row in rows for column in columns]


def get_margin(spec: ModelSpec) -> int:
    return min(MARGIN, (spec.fixed_side or BLOCK_SIDE) // 8)


def split_sparse_block(block: Block, valid_mask: np.ndarray | None, spec: ModelSpec) -> list[Block]:
    """Horizontal bands cropped to the imagery, where they cost the network much less than `block`.

    `valid_mask` spans the block's window.
    """
    if valid_mask is None or spec.fixed_side:
        return [block]
    window = block.window

    def crop_span(has_imagery: np.ndarray, origin: int, step: int) -> tuple[int, int]:
        first, last = np.flatnonzero(has_imagery)[[0, -1]].tolist()
        start = max(0, first - 8) // spec.stride * spec.stride
        length = math.ceil((last + 8 - start) / step) * step
        return origin + start, origin + min(start + length, len(has_imagery))

    def split(band_count: int) -> Iterator[Block]:
        top, bottom = crop_span(valid_mask.any(axis=1), window.top, spec.stride)
        side = math.ceil((bottom - top) / band_count) + 2 * MARGIN + spec.stride
        for core_top, core_bottom, start, end in _compute_spans(top, bottom, side, spec).tolist():
            columns = valid_mask[start - window.top : end - window.top].any(axis=0)
            if columns.any():
                left, right = crop_span(columns, window.left, _BAND_WIDTH_STEP)
                core = Window(left, core_top, right, core_bottom).intersection(block.core)
                if not core.is_empty:
                    yield block._replace(core=core, window=Window(left, start, right, end))

    def compute_cost(blocks: list[Block]) -> int:
        return sum(part.window.width * part.window.height for part in blocks)

    bands = min((list(split(n + 1)) for n in range(_MAX_BAND_COUNT)), key=compute_cost)
    return bands if compute_cost(bands) < 0.75 * compute_cost([block]) else [block]


def _compute_spans(start: int, end: int, side: int, spec: ModelSpec) -> np.ndarray:
    length, stride = end - start, spec.stride
    if length <= side:
        return np.array([[start, end, start, end]])
    # Equal, minimal windows waste least and reuse the runtime's kernels. They start at multiples
    # of the stride, so that two windows agree where they overlap.
    overlap = math.ceil(2 * get_margin(spec) / stride) * stride
    count = math.ceil((length - overlap) / (side - overlap))
    step = math.ceil((length - overlap) / count / stride) * stride
    side = step + overlap
    last = math.ceil((length - side) / stride) * stride
    starts = [start + offset for offset in (*range(0, last, step), last)]
    seams = [start, *((a + side + b) // 2 for a, b in pairwise(starts)), end]
    return np.column_stack([seams[:-1], seams[1:], starts, [min(s + side, end) for s in starts]])
