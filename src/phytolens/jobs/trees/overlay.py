"""A photo with its trees and the lines along which they were measured."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from phytolens.core.class_map import ClassMap
from phytolens.core.masks import trace_outline
from phytolens.core.objects import Objects
from phytolens.formats.images import resize
from phytolens.jobs.trees.separation import TreeMasks
from phytolens.jobs.trees.sizes import TreeSizes
from phytolens.reports.drawing import OUTLINE, Colour, draw_overlay
from phytolens.reports.pages import encode_jpeg

OVERLAY_SIDE = 640
PART_PALETTE: tuple[Colour, ...] = ((0, 0, 0), (46, 158, 96), (200, 110, 50))
OTHER_TREE_COLOUR: Colour = (225, 225, 225)
SIZE_STYLES: dict[str, tuple[str, str, Colour]] = {
    "height_m": ("Height", "{:.2f} m", (90, 200, 255)),
    "crown_width_m": ("Crown width", "{:.2f} m", (255, 140, 220)),
    "dbh_cm": ("DBH", "{:.1f} cm", (255, 110, 90)),
}


def format_sizes(row: Mapping[str, object]) -> list[str]:
    """Return a label, such as "Height 8.00 m", for each size in `row`."""
    return [
        f"{title} {pattern.format(row[name])}"
        for name, (title, pattern, _) in SIZE_STYLES.items()
        if row.get(name) is not None
    ]


def draw_tree_overlay(
    pixels: np.ndarray, masks: TreeMasks, sizes: TreeSizes, captions: Sequence[str]
) -> bytes:
    """Return a JPEG of `pixels` with each tree's outline and the subject's measurement lines."""
    ids, parts = masks.ids, masks.parts
    scale = OVERLAY_SIDE / max(ids.shape)
    size = [max(1, round(side * scale)) for side in ids.shape[::-1]]
    ids = cv2.resize(ids, size, interpolation=cv2.INTER_NEAREST_EXACT)
    subject_parts = ClassMap(ClassMap(parts).resized(*size).indices * (ids == 1))
    image = draw_overlay(
        resize(pixels, *size), None, subject_parts, palette=PART_PALETTE, clear=[0]
    )
    for index, caption in reversed(list(enumerate(captions))):
        outline = trace_outline(ids == index + 1)
        if not outline.is_empty:
            colour = OTHER_TREE_COLOUR if index else OUTLINE
            ascii_only = caption if caption.isascii() else str(index + 1)
            tree = Objects.from_outlines([outline])
            image = draw_overlay(image, tree, colour=colour, captions=[ascii_only])
    for name, ends in sizes.lines.items():
        _, pattern, line_colour = SIZE_STYLES[name]
        start, end = (ends * scale).round().astype(int)
        _draw_dimension_line(image, start, end, line_colour)
        position = start + (end - start) * 0.8 if name == "height_m" else end
        anchor = Objects.from_boxes(np.tile(position + np.array([8, 8]), 2))
        image = draw_overlay(
            image, anchor, colour=line_colour, captions=[pattern.format(getattr(sizes, name))]
        )
    return encode_jpeg(image, 80)


def _draw_dimension_line(
    image: np.ndarray, start: np.ndarray, end: np.ndarray, line_colour: Colour
) -> None:
    """Draw a dimension line with end ticks, outlined in black for contrast."""
    direction = end - start
    tick = (direction[::-1] * (6, -6) / max(np.hypot(*direction), 1)).round().astype(int)
    strokes = np.array([(start, end), (start - tick, start + tick), (end - tick, end + tick)])
    for colour, thickness in (((0, 0, 0), 3), (line_colour, 2)):
        cv2.polylines(image, strokes.astype(np.int32), False, colour, thickness, cv2.LINE_AA)
