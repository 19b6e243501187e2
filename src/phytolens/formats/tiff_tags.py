"""Recognise TIFFs that differ only in their origin, many times faster than GDAL opens them."""

import struct
import warnings
from pathlib import Path
from typing import NamedTuple

from PIL.TiffImagePlugin import ImageFileDirectory_v2

_TIE_POINT = 33922
# Size, bits, bands, sample type, pixel size, matrix, and the three tags of the CRS.
_LAYOUT_TAGS = (256, 257, 258, 277, 339, 33550, 34264, 34735, 34736, 34737)
_MAX_BYTES = 64 << 20


class TiffTags(NamedTuple):
    layout: tuple[object, ...]
    """Equal for two files whose headers differ only in `origin`."""
    origin: tuple[float, float]


def read_tiff_tags(path: Path) -> TiffTags | None:
    """None for a large or unusual file, which is left to GDAL."""
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="error"):
            start = file.read(8)
            if start[:4] not in (b"II*\0", b"MM\0*") or path.stat().st_size > _MAX_BYTES:
                return None
            tags = ImageFileDirectory_v2(start)
            file.seek(tags.next)
            tags.load(file)
            column, row, _, x, y, _ = tags.get(_TIE_POINT, (None, None, 0, 0.0, 0.0, 0))
            return TiffTags((column, row, *map(tags.get, _LAYOUT_TAGS)), (x, y))
    except OSError, ValueError, TypeError, struct.error, Warning:
        return None
