"""Labels and predictions drawn over their image."""

from collections.abc import Sequence

import cv2
import numpy as np
import shapely
from numpy.typing import ArrayLike

from phytolens.core.class_map import UNKNOWN, ClassMap
from phytolens.core.objects import Objects

Colour = tuple[int, int, int]

_COLOURS: tuple[Colour, ...] = (
    (46, 158, 96),
    (240, 160, 20),
    (58, 140, 230),
    (226, 72, 100),
    (150, 100, 220),
    (20, 184, 190),
    (200, 110, 50),
    (232, 110, 200),
    (150, 175, 30),
    (90, 100, 200),
    (150, 120, 100),
    (120, 135, 145),
)
OUTLINE: Colour = (255, 224, 51)
"""Yellow stands out on vegetation, which the first colour of charts does not."""
_SUBPIXEL_BITS = 4


def get_colour(index: int) -> Colour:
    """The colour of a class or of a chart's line."""
    return _COLOURS[index % len(_COLOURS)]


def get_outline_colour(index: int) -> Colour:
    """The colour of a class's objects over imagery."""
    return OUTLINE if index == 0 else get_colour(index + 1)


def draw_overlay(
    pixels: np.ndarray,
    objects: Objects | None = None,
    class_map: ClassMap | None = None,
    *,
    long_side: int | None = None,
    palette: ArrayLike | None = None,
    clear: Sequence[int] = (),
    colour: Colour | None = None,
    captions: Sequence[str] | None = None,
) -> np.ndarray:
    """A copy of RGB `pixels`, reduced to `long_side`, with classes tinted and objects outlined.

    `palette` has an RGB row for each class of the map; classes in `clear` are not tinted.
    Objects take their class's colour, or `colour`, and may each have a short ASCII caption.
    """
    height, width = pixels.shape[:2]
    scale = min(1.0, long_side / max(width, height)) if long_side else 1.0
    size = (max(1, round(width * scale)), max(1, round(height * scale)))
    image = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
    if class_map is not None:
        _tint_classes(image, class_map.resized(*size).indices, palette, clear)
    if objects is not None:
        _draw_outlines(
            image, objects.transformed((size[0] / width, size[1] / height)), colour, captions
        )
    return image


def _tint_classes(
    image: np.ndarray, indices: np.ndarray, palette: ArrayLike | None, clear: Sequence[int]
) -> None:
    colours = np.asarray(_COLOURS if palette is None else palette, np.uint8).reshape(-1, 3)
    tinted = cv2.addWeighted(image, 0.5, np.resize(colours, (256, 3))[indices], 0.5, 0)
    np.copyto(image, tinted, where=~np.isin(indices, [UNKNOWN, *clear])[..., None])


def _draw_outlines(
    image: np.ndarray, objects: Objects, colour: Colour | None, captions: Sequence[str] | None
) -> None:
    thickness = max(1, round(max(image.shape) / 450))
    for index, shape in enumerate(objects.shapes()):
        line_colour = colour or get_outline_colour(int(objects.classes[index]))
        rings = [
            np.rint((shapely.get_coordinates(ring) - 0.5) * 2**_SUBPIXEL_BITS).astype(np.int32)
            for ring in shapely.get_rings(shapely.get_parts(shape))
        ]
        cv2.polylines(image, rings, True, line_colour, thickness, cv2.LINE_AA, _SUBPIXEL_BITS)
        if captions is not None and captions[index]:
            _draw_caption(image, captions[index], objects.boxes[index, :2], line_colour)


def _draw_caption(image: np.ndarray, text: str, corner: np.ndarray, line_colour: Colour) -> None:
    font, size = cv2.FONT_HERSHEY_SIMPLEX, max(0.4, max(image.shape) / 1400)
    (width, height), _ = cv2.getTextSize(text, font, size, 1)
    left = int(max(0, min(corner[0], image.shape[1] - width - 4)))
    bottom = int(max(corner[1], height + 6))
    cv2.rectangle(
        image, (left, bottom - height - 6), (left + width + 4, bottom), line_colour, cv2.FILLED
    )
    cv2.putText(image, text, (left + 2, bottom - 3), font, size, (0, 0, 0), 1, cv2.LINE_AA)
