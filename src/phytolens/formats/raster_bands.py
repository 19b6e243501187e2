"""How a raster's bands become 8-bit RGB and a mask of missing pixels."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.io import DatasetReader

from phytolens.core.errors import InputError, format_option
from phytolens.core.grid import Window
from phytolens.formats.bit_depth import scale_to_uint8

_COLOURS = ("red", "green", "blue")
_INFRARED = re.compile(r"\b(nir|ir)\d?\b|infra|edge")
_COMMON_WHITE_LEVELS = (1, 100, 255, 1023, 2047, 4095, 10_000, 16_383, 32_767, 65_535)
_UNTAGGED_FILL = -9999
_MIN_SAMPLE_COUNT = 5_000


@dataclass(frozen=True)
class Bands:
    rgb: tuple[int, ...]
    """Band numbers, from 1; a single one for a grey or palette image."""
    alpha: int | None = None
    has_mask: bool = False
    nodata: float | None = None
    black: float = 0.0
    white: float = 255.0
    palette: bytes | None = None
    """An RGBA colour for each value."""

    def read(self, dataset: DatasetReader, window: Window) -> tuple[np.ndarray, np.ndarray | None]:
        """RGB, and a mask that is 0 where pixels are missing, or None if none is.

        A nodata value that is also an 8-bit colour is left to the caller: see `get_nodata_colour`.
        """
        values, masks = self._read_values_and_masks(dataset, window)
        if self.palette is not None:
            colours = np.frombuffer(self.palette, np.uint8).reshape(-1, 4)
            rgba = colours.take(values[..., 0], axis=0, mode="clip")
            values, masks = cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB), [*masks, rgba[..., 3] > 0]
        elif values.dtype != np.uint8:
            masks.append(self._has_data(values))
            values = scale_to_uint8(values, self.black, self.white)
        if values.shape[2] == 1:
            values = cv2.cvtColor(values, cv2.COLOR_GRAY2RGB)
        masks = [mask for mask in masks if not mask.all()]
        return values, np.all(masks, axis=0).view(np.uint8) * np.uint8(255) if masks else None

    @property
    def marks_missing(self) -> bool:
        return bool(self.alpha or self.has_mask or self.nodata is not None)

    def get_nodata_colour(self, dtype: str) -> tuple[float, ...] | None:
        is_colour = dtype == "uint8" and self.palette is None and self.nodata in range(256)
        return (self.nodata,) * 3 if is_colour and self.nodata is not None else None

    def _read_values_and_masks(
        self, dataset: DatasetReader, window: Window
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        area = ((window.top, window.bottom), (window.left, window.right))
        dtype = dataset.dtypes[self.rgb[0] - 1]
        values = np.empty((window.height, window.width, len(self.rgb)), dtype)
        dataset.read(self.rgb, out=values.transpose(2, 0, 1), window=area)
        masks = [dataset.read(self.alpha, window=area) > 0] if self.alpha else []
        if self.has_mask:
            masks.append(dataset.read_masks(self.rgb[0], window=area) > 0)
        return values, masks

    def _has_data(self, values: np.ndarray) -> np.ndarray:
        planes = np.moveaxis(values, 2, 0)
        is_valid = np.ones(values.shape[:2], bool)
        if self.nodata is not None:
            is_valid = np.logical_or.reduce([plane != self.nodata for plane in planes])
        if values.dtype.kind == "f":
            for plane in planes:
                is_valid &= (plane > _UNTAGGED_FILL) & (plane < 1e30)
        return is_valid


def parse_bands(bands: str | Sequence[int] | None) -> tuple[int, ...] | None:
    """Band numbers from `3,2,1` or a sequence."""
    if bands is None:
        return None
    parts = re.split(r"[,;\s]+", bands.strip()) if isinstance(bands, str) else list(map(str, bands))
    if len(parts) != 3 or not all(part.isdecimal() and int(part) > 0 for part in parts):
        raise InputError(
            f"Expected the numbers of the red, green and blue bands, counted from 1, such as "
            f"{format_option('bands', (3, 2, 1))}; got {bands!r}."
        )
    return tuple(map(int, parts))


def select_bands(
    dataset: DatasetReader, path: Path, requested: tuple[int, ...] | None
) -> tuple[Bands, list[str]]:
    """Select bands and scaling once for the whole raster. Also return the assumptions made."""
    if any("complex" in dtype for dtype in dataset.dtypes):
        raise InputError(f"{path} holds complex numbers. Pass colour imagery.")
    if requested and max(requested) > dataset.count:
        raise InputError(
            f"{path} has {dataset.count} bands, and band {max(requested)} was requested."
        )
    notes = []
    names = [
        re.sub(r"[\W_]+", " ", text or "").lower().removesuffix(" band").strip()
        for text in dataset.descriptions
    ]
    tags = [interpretation.name for interpretation in dataset.colorinterp]
    alpha = next((i for i in dataset.indexes if "alpha" in (tags[i - 1], names[i - 1])), None)
    if alpha and alpha in (requested or ()):
        alpha = None
    elif alpha and (_INFRARED.search(names[alpha - 1]) or not _is_transparency(dataset, alpha)):
        notes.append(f"band {alpha} is tagged as alpha but holds image data, so it is ignored")
        alpha = None
    rgb = requested or _find_colour_bands(dataset, path, names, tags, alpha)
    flags = dataset.mask_flag_enums[rgb[0] - 1]
    has_mask = MaskFlags.per_dataset in flags and MaskFlags.alpha not in flags
    bands = Bands(rgb, alpha, has_mask, dataset.nodatavals[rgb[0] - 1])
    if dataset.colorinterp[rgb[0] - 1] == ColorInterp.palette:
        colours = dataset.colormap(rgb[0])
        table = np.array([colours[value] for value in range(len(colours))], np.uint8)
        return replace(bands, rgb=rgb[:1], palette=table.tobytes()), notes
    if len(set(rgb)) == 1:
        notes.append("no colour, so fewer crowns will be found")
    if dataset.dtypes[rgb[0] - 1] != "uint8":
        black, white = _estimate_value_range(_sample_values(dataset, bands))
        bands = replace(bands, black=black, white=white)
    return bands, notes


def _find_colour_bands(
    dataset: DatasetReader, path: Path, names: list[str], tags: list[str], alpha: int | None
) -> tuple[int, ...]:
    others = tuple(index for index in dataset.indexes if index != alpha)
    # Names come first: GDAL tags any three 8-bit bands as RGB by default.
    named = [labels for labels in (names, tags) if set(_COLOURS) <= set(labels)]
    rgb = tuple(named[0].index(colour) + 1 for colour in _COLOURS) if named else others
    if len(rgb) == 3 and not any(_INFRARED.search(f"{names[i - 1]} {tags[i - 1]}") for i in rgb):
        return rgb
    if len(rgb) == 1 and dataset.dtypes[0] in ("uint8", "uint16"):
        return rgb
    if len(rgb) == 1:
        raise InputError(
            f"{path} has one band of {dataset.dtypes[0]}, like a height model. Pass heights as "
            f"{format_option('chm')}; for a grey image, pass {format_option('bands', (1, 1, 1))}."
        )
    raise InputError(
        f"{path} has {dataset.count} bands and no tags for red, green and blue. "
        f"Pass their numbers, such as {format_option('bands', (3, 2, 1))}."
    )


def _is_transparency(dataset: DatasetReader, band: int) -> bool:
    """Alpha is mostly transparent or opaque. GDAL tags a fourth, infrared band as alpha too."""
    values = _sample_values(dataset, Bands((band,), nodata=0))
    return not len(values) or bool(np.mean(values == values.max()) > 0.5)


def _sample_values(dataset: DatasetReader, bands: Bands) -> np.ndarray:
    """Values that are not missing, from patches all over the raster."""
    samples = [np.empty(0, dataset.dtypes[bands.rgb[0] - 1])]
    # Imagery may fill only a sliver of its raster, so sample more densely until there are enough.
    for patch_count in (8, 32, 128):
        for window in _iter_patches(dataset.width, dataset.height, patch_count):
            values, masks = bands._read_values_and_masks(dataset, window)
            is_valid = np.all([*masks, bands._has_data(values)], axis=0)
            samples.append(values[::2, ::2][is_valid[::2, ::2]].ravel())
        covered = patch_count * 64 >= dataset.height and patch_count * 256 >= dataset.width
        if covered or sum(map(len, samples)) >= _MIN_SAMPLE_COUNT:
            break
    return np.concatenate(samples)


def _iter_patches(width: int, height: int, count: int) -> Iterator[Window]:
    frame = Window(0, 0, width, height)
    for top in range(0, height, max(64, -(-height // count))):
        for left in range(0, width, max(256, -(-width // count))):
            yield Window(left, top, left + 256, top + 64).intersection(frame)


def _estimate_value_range(values: np.ndarray) -> tuple[float, float]:
    """The values that become 0 and 255."""
    levels = np.unique(values).astype(np.float64)
    if len(levels) < 2:
        return 0.0, float(max(255.0, *levels, 0))
    if 32 <= len(levels) <= 256:
        # An 8-bit image stored in a wider type has evenly spaced levels, which recover it.
        gaps = np.diff(levels)
        steps = np.maximum(1, np.round(gaps / np.median(gaps))).sum()
        step = (levels[-1] - levels[0]) / steps
        if steps <= 255:
            from_zero = levels[0] >= 0 and levels[-1] / step < 255.5
            white = 255 * step if from_zero else levels[-1]
            return float(white - 255 * step), float(white)
    low, high = map(float, np.percentile(values, [0.1, 99.9]))
    if high <= low:
        low, high = float(levels[0]), float(levels[-1])
    if low < -0.05 * high or low > 0.4 * high:
        # An offset: the darkest shadows map to their level in an ordinary image.
        return low - 0.15 * (high - low), high
    return 0.0, next(
        (top for top in _COMMON_WHITE_LEVELS if 0.75 * top <= high <= 1.02 * top), high
    )
