"""Masks as palette PNGs, and their names."""

import colorsys
import unicodedata
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

Colour = tuple[int, int, int]


def _generate_colour(index: int) -> Colour:
    # Steps of the golden ratio keep neighbouring ids far apart in hue.
    red, green, blue = colorsys.hsv_to_rgb(index * 0.618034 % 1, 0.8, 255 - 40 * (index % 3))
    return round(red), round(green), round(blue)


ID_PALETTE: tuple[Colour, ...] = ((0, 0, 0), *map(_generate_colour, range(1, 256)))


def build_mask_names(names: Iterable[str]) -> list[str]:
    """Return `a/b.png` for each `a/b.jpg`, or `a/b.jpg.png` where two names would collide."""
    originals = list(names)
    masks = [str(PurePosixPath(name).with_suffix(".png")) for name in originals]
    while True:
        name_counts = Counter(map(_normalise_name, masks))
        disambiguated = [
            f"{name}.png" if name_counts[_normalise_name(mask)] > 1 else mask
            for name, mask in zip(originals, masks, strict=True)
        ]
        if disambiguated == masks:
            return masks
        masks = disambiguated


def _normalise_name(name: str) -> str:
    """Windows and macOS ignore case and Unicode normalisation form in file names."""
    return unicodedata.normalize("NFC", name).casefold()


def write_mask(path: str | Path, ids: np.ndarray, palette: Sequence[Colour] = ID_PALETTE) -> None:
    """Write integer `ids` as a palette PNG, or as 16-bit grey if any exceeds 255."""
    max_id = int(ids.max(initial=0))
    if max_id > 65535:
        raise ValueError(f"A mask holds ids up to 65535, not {max_id}")
    image = Image.fromarray(ids.astype(np.uint16 if max_id > 255 else np.uint8, copy=False))
    if max_id <= 255:
        # With fewer than 256 colours Pillow would drop the high bits of the ids.
        colours = [*palette[:256], *[(0, 0, 0)] * (256 - len(palette))]
        image.putpalette([int(channel) for colour in colours for channel in colour])
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image.save(path, "PNG", compress_level=1, compress_type=zlib.Z_RLE)
