"""Interpretation of mask values: class ids, 0 and 255, a palette, or colours."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from phytolens.core.class_map import UNKNOWN
from phytolens.core.errors import InputError
from phytolens.formats.images import open_image
from phytolens.formats.labels.classes import Legend, is_background, is_void, normalise_name
from phytolens.formats.mask_files import Colour

GREY = 0x010101
WHITE = 0xFFFFFF
MAX_VALUES = 1 << 16
_GREYS = [value * GREY for value in range(256)]
CAMVID = "sky building pole road pavement tree sign fence car pedestrian bicyclist void"


def pack_colour(colour: Colour) -> int:
    return colour[0] << 16 | colour[1] << 8 | colour[2]


@dataclass(frozen=True)
class MaskValues:
    """The values in one mask. A colour is packed into one number, as `0xRRGGBB`."""

    size: tuple[int, int]
    counts: dict[int, int]
    colours: dict[int, int]
    """The colour that each value shows; empty for 16-bit values."""
    has_palette: bool


def read_mask_values(path: Path) -> tuple[np.ndarray, list[int] | None]:
    """Return a mask's upright values and its palette: None for RGB, and empty for 16 bits."""
    with open_image(path) as image:
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode == "P":
            channels = np.reshape([*(image.getpalette() or ()), *[0] * 768][:768], (256, 3))
            return np.asarray(image), (channels @ (1 << 16, 1 << 8, 1)).tolist()
        if image.mode in ("1", "L"):
            return np.asarray(image.convert("L")), _GREYS
        if image.mode.startswith("I") or image.mode == "F":
            values = np.nan_to_num(np.asarray(image), nan=UNKNOWN)
            if (values % 1).any() or values.max() >= MAX_VALUES:
                raise InputError(f"{path} holds values that are not class ids. Save integers.")
            is_unknown = (values < 0) | (values == MAX_VALUES - 1)
            return np.where(is_unknown, UNKNOWN, values).astype(np.uint16), []
        rgba = np.asarray(image.convert("RGBA")).view(">u4")[..., 0]
        if rgba.max() <= 0xFF and rgba.min() == 0:  # Black strokes on a transparent layer.
            return rgba.astype(np.uint8), _GREYS
        return np.where(rgba & 0xFF, rgba >> 8, 0).astype(np.uint32), None


def count_values(path: Path) -> MaskValues:
    values, palette = read_mask_values(path)
    if values.dtype == np.uint8:
        counts = {v: n for v, n in enumerate(Image.fromarray(values).histogram()) if n}
    else:
        # Masks are mostly long runs, so counting runs is much faster than sorting pixels.
        flat = values.ravel()
        starts = np.flatnonzero(np.concatenate([[True], flat[1:] != flat[:-1]]))
        distinct, inverse = np.unique(flat[starts], return_inverse=True)
        if len(distinct) > MAX_VALUES:
            raise InputError(
                f"{path} has {len(distinct):,} colours, like a photo. It is not a mask."
            )
        totals = np.bincount(inverse, np.diff(starts, append=len(flat)))
        counts = dict(zip(distinct.tolist(), totals.astype(np.int64).tolist(), strict=True))
    colours = {v: v if palette is None else palette[v] for v in counts} if palette != [] else {}
    return MaskValues(values.shape[::-1], counts, colours, bool(palette) and palette is not _GREYS)


@dataclass
class ClassMapping:
    """The mapping from the values of a dataset's masks to class indices."""

    classes: list[str] = field(default_factory=list)
    class_indices: dict[int, int] = field(default_factory=dict)
    by_colour: bool = False
    keeps_palette_ids: bool = True
    warning: str = ""

    def get_key(self, mask: MaskValues, value: int) -> int:
        """Convert a mask value to a packed colour or to an id, whichever the dataset uses."""
        if self.by_colour:
            return mask.colours.get(value, value * GREY)
        if not mask.colours or (mask.has_palette and self.keeps_palette_ids):
            return value
        return mask.colours[value] & 0xFF

    def assign_class(self, key: int, name: str) -> None:
        names = [existing.casefold() for existing in self.classes]
        if is_void(name):
            self.class_indices[key] = UNKNOWN
        elif normalise_name(name).casefold() in names:
            self.class_indices[key] = names.index(normalise_name(name).casefold())
        elif len(names) == UNKNOWN:
            raise InputError(
                f"The masks hold more than {UNKNOWN} classes. If their colours were blurred, as "
                "JPEG does, export them again as PNG; if they number objects, put them in a "
                "directory called `instances`."
            )
        else:
            self.class_indices[key] = len(names)
            self.classes.append("background" if is_background(name) else normalise_name(name))


def infer_class_mapping(
    masks: Sequence[MaskValues],
    legend: Legend | None,
    default_names: Sequence[str] | None,
    is_camvid: bool,
) -> ClassMapping:
    """Infer the classes of a dataset. `default_names` applies if there is no `legend`."""
    mapping = _choose_keys(masks, legend)
    totals: Counter[int] = Counter()
    for mask in masks:
        for value, count in mask.counts.items():
            totals[mapping.get_key(mask, value)] += count
    names = dict(legend.names) if legend else {}
    if mapping.by_colour:
        _name_colours(mapping, totals, legend)
    elif _is_binary(totals, names):
        _name_binary(mapping, totals, list(names.values()) or list(default_names or ()))
    else:
        ids = sorted(totals.keys() - {UNKNOWN})
        is_camvid = len(names) == 11 and names.get(0) == "sky" if names else is_camvid
        if ids[-1:] == [11] and is_camvid:
            names = dict(enumerate(CAMVID.split())) | names
        elif len(names) == 1 and ids[-1:] == [1]:  # The background is not listed.
            names = {0: "background", 1: names[min(names)]}
        elif not names:
            names = _guess_names(mapping, sorted(totals), default_names)
        mapping.class_indices[UNKNOWN] = UNKNOWN
        for key, name in names.items():
            mapping.assign_class(key, name)
    return mapping


def _choose_keys(masks: Sequence[MaskValues], legend: Legend | None) -> ClassMapping:
    colours = {colour for mask in masks for colour in mask.colours.values()}
    mapped = set(map(pack_colour, legend.colours)) if legend else set()
    pairs = {pair for mask in masks if mask.has_palette for pair in mask.colours.items()}
    # PNG optimisers give each file its own palette, whose indices are not class ids.
    binary = {colour for _, colour in pairs} in ({0, WHITE}, {WHITE})
    binary &= legend is None or len(legend.names) <= 2
    keeps_ids = len(dict(pairs)) == len(pairs) and not binary
    coloured = any(
        colour % GREY
        for mask in masks
        if not (mask.has_palette and keeps_ids)
        for colour in mask.colours.values()
    )
    return ClassMapping(
        by_colour=coloured or bool(colours and colours <= mapped), keeps_palette_ids=keeps_ids
    )


def _name_colours(mapping: ClassMapping, totals: Counter[int], legend: Legend | None) -> None:
    if legend and legend.colours:
        for rgb, index in legend.colours.items():
            mapping.assign_class(pack_colour(rgb), legend.names[index])
        return
    for colour in sorted(totals):
        mapping.assign_class(colour, f"#{colour:06x}" if colour else "background")
    mapping.warning = "no labelmap.txt says what the colours mean, so classes are named by colour."


def _is_binary(totals: Counter[int], names: dict[int, str]) -> bool:
    """Test for 0 and 255, allowing the greys that JPEG and resizing leave along edges."""
    if len([name for name in names.values() if not is_void(name)]) > 2 or max(totals) > 255:
        return False
    if totals.keys() <= {0, 255}:
        return True
    extreme_count = sum(count for value, count in totals.items() if not 32 <= value < 224)
    return sum(value >= 128 for value in totals) > 8 and extreme_count > 0.8 * totals.total()


def _name_binary(mapping: ClassMapping, totals: Counter[int], names: list[str]) -> None:
    names = [name for name in names if not is_void(name)]
    if len(names) not in (1, 2):
        names = ["foreground"]
    background, foreground = ["background", *names][-2:]
    for value in range(256):
        mapping.assign_class(value, foreground if value >= 128 else background)
    if totals.keys() - {0, 255}:
        mapping.warning = f"the masks have intermediate greys; 128 and up count as {foreground}."


def _guess_names(
    mapping: ClassMapping, values: list[int], default_names: Sequence[str] | None
) -> dict[int, str]:
    highest = max((value for value in values if value != UNKNOWN), default=0)
    if default_names and highest < len(default_names):
        return dict(enumerate(default_names))
    if highest == 1:
        return {0: "background", 1: default_names[0] if default_names else "foreground"}
    mapping.warning = "no classes.txt names the values, so classes are named by value."
    # Small ids keep their index, and 255 is ignored. Greys such as 0, 128 and 255 are all classes.
    return {value: f"class {value}" for value in (range(highest + 1) if highest < 64 else values)}
