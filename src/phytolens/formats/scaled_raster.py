"""A raster at a model's scale. A pixel has the same value in whichever window it is read."""

import math
import tempfile
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from itertools import count
from pathlib import Path

import numpy as np

from phytolens.core.grid import Grid, Window
from phytolens.formats.rasters import CHUNK_BYTES, Coverage, Raster

SCALE_TOLERANCE = 0.015
Fetch = Callable[[Window], tuple[np.ndarray, Coverage]]


@dataclass(frozen=True, eq=False)
class ScaledRaster:
    raster: Raster
    level: int
    ratios: tuple[Fraction, Fraction]
    """Output pixels per pixel of the level, in x and y."""
    phase: tuple[int, int] = (0, 0)
    """Level pixels of padding at the left and top, which align the grid with a mosaic's."""

    @classmethod
    def from_scale(cls, raster: Raster, x_scale: float, y_scale: float) -> ScaledRaster:
        """Use simple fractions near these scales, so that the grids align every few pixels."""
        level = raster.select_level(max(x_scale, y_scale))
        scales = np.multiply((x_scale, y_scale), np.divide(raster.levels[0], raster.levels[level]))
        return cls(
            raster, level, (_find_simple_fraction(scales[0]), _find_simple_fraction(scales[1]))
        )

    @cached_property
    def size(self) -> np.ndarray:
        """The exact width and height; the grid's last pixels may be only partly on the raster."""
        sides = self.raster.levels[self.level]
        return np.array([float(n * ratio) for n, ratio in zip(sides, self.ratios, strict=True)])

    @cached_property
    def scale(self) -> np.ndarray:
        return self.size / self.raster.levels[0]

    @cached_property
    def grid(self) -> Grid:
        width, height = map(math.ceil, self.box[2:].round(9))
        grid = self.raster.grid.scaled(*self.scale.tolist())
        a, b, _, d, e, _ = grid.transform
        c, f = grid.to_map(-self.box[:2]).tolist()
        return replace(grid, width=width, height=height, transform=(a, b, c, d, e, f))

    @cached_property
    def box(self) -> np.ndarray:
        """The raster's exact extent in `grid`."""
        start = np.array([float(n * r) for n, r in zip(self.phase, self.ratios, strict=True)])
        return np.concatenate([start, start + self.size])

    def read(
        self, window: Window, fill: Sequence[float], fetch: Fetch | None = None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """RGB of a window within the grid, and its valid mask or None if all is valid."""
        pixels, coverage = (fetch or self.fetch)(window)
        pixels = np.ascontiguousarray(pixels)
        return pixels, self.raster.fill_missing(pixels, coverage, fill)

    def fetch(self, window: Window) -> tuple[np.ndarray, Coverage]:
        steps = np.array([ratio.numerator for ratio in self.ratios] * 2)
        source_steps = np.array([ratio.denominator for ratio in self.ratios] * 2)
        # Enlarging interpolates, which needs the pixels just outside the window.
        context = window.buffer(math.ceil(max(self.ratios))) if max(self.ratios) > 1 else window
        cells = np.array(
            Window.from_points((context.intersection(self.grid.window) / steps).reshape(2, 2))
        )
        aligned = Window(*(cells * steps).tolist())
        source = Window(*(cells * source_steps - self.phase * 2).tolist())
        pixels, coverage = self.raster.read_resampled(
            self.level, source, aligned.width, aligned.height, steps[:2].tolist()
        )
        slices = window.slices_in(aligned)
        return pixels[slices], None if coverage is None else coverage[slices]


def _find_simple_fraction(value: float) -> Fraction:
    nearest = (Fraction(round(value * denominator), denominator) for denominator in count(1))
    return next(ratio for ratio in nearest if abs(ratio - value) <= SCALE_TOLERANCE * value)


@dataclass
class _Slot:
    lock: threading.Lock = field(default_factory=threading.Lock)
    band: int = -1
    masked: bool = False


class StripCache:
    """Decodes a raster that is stored in strips once, in bands of its full width.

    The latest bands are kept in a temporary file, so memory does not grow with the raster's width.
    Threads that need the same bands share the work of decoding them.
    """

    MAX_WIDTH = 131_072
    _PIECE_WIDTH = 256  # A band is stored as pieces this wide, each contiguous.
    _CACHED_ROWS = 4096
    _CACHED_BYTES = 96 << 20

    def __init__(self, scaled: ScaledRaster, directory: Path | None) -> None:
        self._scaled = scaled
        self._frame = scaled.grid.window
        raster, y_scale = scaled.raster, scaled.ratios[1]
        source_rows = CHUNK_BYTES // 2 // (raster.levels[scaled.level][0] * raster.bytes_per_pixel)
        self._rows = (
            max(1, min(source_rows, int(256 / y_scale)) // y_scale.denominator) * y_scale.numerator
        )
        self._slot_bytes = self._rows * self._frame.width * 4
        capacity = max(self._CACHED_ROWS // self._rows, self._CACHED_BYTES // self._slot_bytes)
        self._slots = [_Slot() for _ in range(capacity + 1)]
        self._file = tempfile.TemporaryFile(dir=directory)  # noqa: SIM115
        self._file_lock = threading.Lock()

    def fetch(self, window: Window) -> tuple[np.ndarray, Coverage]:
        pixels = np.empty((window.height, window.width, 3), np.uint8)
        coverage = None
        pending = list(range(window.top // self._rows, -(-window.bottom // self._rows)))
        for blocking in (False, True):
            for band in list(pending):
                slot = self._slots[band % len(self._slots)]
                if not slot.lock.acquire(blocking):
                    continue
                try:
                    if slot.band != band:
                        self._decode(band, slot)
                    self._copy(band, window, pixels)
                    if slot.masked:
                        if coverage is None:
                            coverage = np.full(pixels.shape[:2], 255, np.uint8)
                        self._copy(band, window, coverage)
                finally:
                    slot.lock.release()
                pending.remove(band)
        return pixels, coverage

    def close(self) -> None:
        self._file.close()

    def _get_piece(self, band: int, left: int, width: int) -> Window:
        piece = Window(left, band * self._rows, left + width, (band + 1) * self._rows)
        return piece.intersection(self._frame)

    def _get_offset(self, band: int, left: int, image: np.ndarray) -> int:
        columns = 3 * left if image.ndim == 3 else 3 * self._frame.width + left
        return band % len(self._slots) * self._slot_bytes + columns * self._rows

    def _decode(self, band: int, slot: _Slot) -> None:
        slot.band = -1
        pixels, coverage = self._scaled.fetch(self._get_piece(band, 0, self._frame.width))
        for image in [pixels] if coverage is None else [pixels, coverage]:
            for left in range(0, self._frame.width, self._PIECE_WIDTH):
                piece = np.ascontiguousarray(image[:, left : left + self._PIECE_WIDTH])
                with self._file_lock:
                    self._file.seek(self._get_offset(band, left, image))
                    self._file.write(piece.data)
        slot.band, slot.masked = band, coverage is not None

    def _copy(self, band: int, window: Window, image: np.ndarray) -> None:
        for left in range(
            window.left // self._PIECE_WIDTH * self._PIECE_WIDTH, window.right, self._PIECE_WIDTH
        ):
            piece = self._get_piece(band, left, self._PIECE_WIDTH)
            stored = np.empty((piece.height, piece.width, *image.shape[2:]), np.uint8)
            with self._file_lock:
                self._file.seek(self._get_offset(band, left, image))
                self._file.readinto(stored.data)
            shared = piece.intersection(window)
            image[shared.slices_in(window)] = stored[shared.slices_in(piece)]
