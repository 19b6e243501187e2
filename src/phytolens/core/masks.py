"""Rasterise and trace polygons. A pixel belongs to a polygon that contains its centre."""

import cv2
import numpy as np
import shapely

from phytolens.core.objects import make_polygonal


def rasterize(shape: shapely.Geometry | None, width: int, height: int) -> np.ndarray:
    """A boolean (height, width) mask of a shapely polygon, with its holes and parts."""
    mask = np.zeros((height, width), bool)
    if shape is None or shape.is_empty:
        return mask
    corners = np.clip(np.reshape(shape.bounds, (2, 2)), 0, (width, height))
    left, top = np.floor(corners[0]).astype(int)
    right, bottom = np.ceil(corners[1]).astype(int)
    rings = shapely.get_rings(shapely.get_parts(shape))
    points, ring_indices = shapely.get_coordinates(rings, return_index=True)
    same_ring = ring_indices[1:] == ring_indices[:-1]
    start, end = points[:-1][same_ring], points[1:][same_ring]
    # Even-odd scan lines: each edge flips the pixels to its right, in every row that it crosses.
    rows = np.clip(np.ceil(np.stack([start[:, 1], end[:, 1]]) - 0.5), top, bottom).astype(int)
    first, spans = rows.min(axis=0), np.abs(rows[1] - rows[0])
    edge = np.repeat(np.arange(len(spans)), spans)
    row = first[edge] + np.arange(len(edge)) - np.repeat(np.cumsum(spans) - spans, spans)
    step = (end - start)[edge]
    crossing = start[edge, 0] + (row + 0.5 - start[edge, 1]) * step[:, 0] / step[:, 1]
    column = np.clip(np.ceil(crossing - 0.5), left, right).astype(int)
    flips = np.zeros((bottom - top, right - left + 1), np.uint8)
    np.bitwise_xor.at(flips, (row - top, column - left), 1)
    mask[top:bottom, left:right] = np.bitwise_xor.accumulate(flips, axis=1)[:, :-1]
    return mask


def trace_outline(mask: np.ndarray) -> shapely.Geometry:
    """The polygon along the edges of a mask's pixels; `rasterize` inverts it."""
    # At twice the size, contours through pixel centres round to the original pixels' corners.
    doubled = cv2.resize(mask.astype(np.uint8), None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
    contours, hierarchy = cv2.findContours(doubled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    if not contours:
        return shapely.Polygon()
    rings = [(contour[:, 0] + 1) // 2 for contour in contours]
    parents = hierarchy[0, :, 3]
    holes: dict[int, list[np.ndarray]] = {int(i): [] for i in np.flatnonzero(parents < 0)}
    for index in np.flatnonzero(parents >= 0):
        holes[parents[index]].append(rings[index])
    parts = [shapely.Polygon(rings[index], inner) for index, inner in holes.items()]
    shape = parts[0] if len(parts) == 1 else shapely.MultiPolygon(parts)
    return make_polygonal(shapely.remove_repeated_points(shape))
