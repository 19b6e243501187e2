"""Encoded previews of imagery and canopy masks, for the maps."""

import io
import math

import cv2
import numpy as np
from PIL import Image

from phytolens.reports.pages import encode_jpeg

_FULL_SIZE_PIXELS = 25e6
_MAX_PIXELS = 100e6
_CANOPY_COLOUR = (200, 70, 255)  # Violet contrasts with vegetation and with the yellow outlines.


def compute_preview_reduction(pixel_count: float) -> int:
    """The factor by which to reduce each side of `pixel_count` pixels to fit a page."""
    if pixel_count <= _FULL_SIZE_PIXELS:
        return 1
    # Powers of two divide a block evenly, which OpenCV shrinks several times faster.
    return 2 ** max(1, math.ceil(math.log2(pixel_count / _MAX_PIXELS) / 2))


def encode_preview(
    pixels: np.ndarray, valid_mask: np.ndarray | None, shrink: int, quality: int = 75
) -> bytes:
    """The length of a JPEG in four bytes, that JPEG, and a PNG mask if any pixel is missing.

    A block with no valid pixel gives empty bytes.
    """
    if not pixels.size or (valid_mask is not None and not valid_mask.any()):
        return b""
    height, width = pixels.shape[:2]
    size = (math.ceil(width / shrink), math.ceil(height / shrink))
    jpeg = encode_jpeg(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA), quality)
    mask = io.BytesIO()
    if valid_mask is not None and not valid_mask.all():
        alpha = cv2.resize(valid_mask.astype(np.uint8), size, interpolation=cv2.INTER_NEAREST_EXACT)
        Image.fromarray(alpha.astype(bool)).save(mask, "PNG", transparency=0)
    return len(jpeg).to_bytes(4, "little") + jpeg + mask.getvalue()


def encode_canopy_preview(canopy: np.ndarray) -> bytes:
    """A boolean mask in the format of `encode_preview`: a PNG, transparent where it is false."""
    image, png = Image.fromarray(canopy.view(np.uint8)), io.BytesIO()
    image.putpalette([0, 0, 0, *_CANOPY_COLOUR])
    image.save(png, "PNG", transparency=0, bits=1, compress_level=1)
    return png.tell().to_bytes(4, "little") + png.getvalue()
