"""The conversion of 16-bit and floating-point pixels to 8 bits."""

import cv2
import numpy as np

_WHITE_LEVELS = (255, 1023, 4095, 16_383, 65_535)


def estimate_white_level(values: np.ndarray) -> float:
    """Return the full-scale value of a photo: that of the lowest bit depth that holds `values`.

    16-bit values that are only sensor noise count as 16 bits, so a night frame stays dark.
    """
    if values.dtype.kind == "f":
        maximum = values.max(initial=0, where=np.isfinite(values))
        if maximum < 2:  # Resampling overshoots 1.
            return 1
    else:
        maximum = values.max()
        if maximum > 255 and not (values[::8, ::8] % 257).any():  # Widened from 8 bits.
            return 65_535
        if values.dtype.itemsize == 2 and _is_noise(values):
            return 65_535
    return next((level for level in _WHITE_LEVELS if maximum <= level), float(maximum))


def _is_noise(values: np.ndarray) -> bool:
    """Return whether pixels three columns apart have a correlation below 0.5."""
    rows = values[:: len(values) // 64 + 1].astype(np.float32)
    if rows.shape[1] <= 3:
        return False
    return bool(np.square(rows[:, 3:] - rows[:, :-3]).mean() > rows.var(axis=(0, 1)).mean())


def scale_to_uint8(values: np.ndarray, black: float, white: float) -> np.ndarray:
    """Map `black` to 0 and `white` to 255, with clipping. NaN becomes 0."""
    with np.errstate(over="ignore", invalid="ignore"):
        levels = values.astype(np.float32)
    # Unlike `clip`, these replace NaN.
    np.fmin(np.fmax(levels, black, out=levels), white, out=levels)
    gain = 255 / (white - black)
    rows = cv2.convertScaleAbs(levels.reshape(len(levels), -1), None, gain, -black * gain)
    return rows.reshape(values.shape)
