"""Crown polygons that do not overlap their neighbours."""

import numpy as np
import shapely

from phytolens.core.objects import Objects, make_polygonal
from phytolens.inference.suppression import find_overlapping_pairs

_MAX_RING_POINTS = 65
_GAP = 0.002  # Pixels left on each side of a border, so that rounding cannot make an overlap.


def separate_outlines(objects: Objects, selected: np.ndarray, threshold: float = 0) -> np.ndarray:
    """Polygons for the objects in the mask `selected`, sharing no area with any other's.

    Two star-shaped crowns are split by a straight line through their overlap. Otherwise the
    overlap is subtracted from the larger one. A crown that scores below `threshold` never trims
    one above it. A pair's border depends on that pair alone, so blocks agree on it. A crown that
    others cover entirely is returned empty.
    """
    shapes = objects.get_outlines()
    if not selected.any():
        return shapes[selected]
    centres = objects.centres
    rays, lengths, is_star = _get_rays(shapes, centres)
    shapes[~is_star] = make_polygonal(shapes[~is_star])
    first, second = find_overlapping_pairs(np.nan_to_num(shapely.bounds(shapes)))
    is_relevant = selected[first] | selected[second]
    first, second = first[is_relevant], second[is_relevant]

    axis = centres[second] - centres[first]
    distance = np.maximum(np.hypot(*axis.T), 1e-9)
    axis /= distance[:, None]
    projections = [_project_rays(rays[first], axis), _project_rays(rays[second], -axis)]
    extents = [projection.max(axis=1) for projection in projections]
    are_stars = is_star[first] & is_star[second]
    intersect = ~are_stars | (extents[0] + extents[1] > distance) | (distance < 1e-6)
    intersect[intersect] = shapely.intersects(shapes[first[intersect]], shapes[second[intersect]])
    # The line through the points where two circles cross.
    border = (distance**2 + extents[0] ** 2 - extents[1] ** 2) / (2 * distance)
    borders = [border, distance - border]
    # A line close to a crown's centre would cut off ground that its neighbour does not cover.
    is_weak = objects.scores < threshold
    split_by_line = intersect & are_stars & (distance > 1e-6) & (is_weak[first] == is_weak[second])
    split_by_line &= (borders[0] > 0.25 * extents[0] + _GAP) & (
        borders[1] > 0.25 * extents[1] + _GAP
    )

    scales = np.ones(rays.shape[:2])
    for crown, projection, limit in zip((first, second), projections, borders, strict=True):
        allowed = limit[split_by_line, None] - _GAP
        np.minimum.at(
            scales, crown[split_by_line], allowed / np.maximum(projection[split_by_line], allowed)
        )
    result = shapes.copy()
    moved = np.flatnonzero(selected & (scales < 1).any(axis=1))
    points = centres[moved, None] + rays[moved] * scales[moved, :, None]
    used = np.arange(rays.shape[1]) < lengths[moved, None]
    result[moved] = shapely.polygons(shapely.linearrings(points[used], indices=used.nonzero()[0]))

    first, second = first[intersect & ~split_by_line], second[intersect & ~split_by_line]
    first_loses = shapely.area(shapes[first]) > shapely.area(shapes[second]) * (1 + 1e-6)
    first_loses = np.where(is_weak[first] == is_weak[second], first_loses, is_weak[first])
    losers, winners = np.where(first_loses, (first, second), (second, first))
    losers, winners = losers[selected[losers]], winners[selected[losers]]
    while len(losers):
        crowns, indices = np.unique(losers, return_index=True)
        result[crowns] = make_polygonal(
            shapely.difference(result[crowns], shapes[winners[indices]])
        )
        losers, winners = np.delete(losers, indices), np.delete(winners, indices)
    return get_largest_parts(result[selected])


def get_largest_parts(shapes: np.ndarray) -> np.ndarray:
    """Single polygons: of a shape in several parts, the largest."""
    shapes = shapes.copy()
    for index in np.flatnonzero(shapely.get_type_id(shapes) != shapely.GeometryType.POLYGON):
        parts = [part for part in shapely.get_parts(shapes[index]) if part.geom_type == "Polygon"]
        shapes[index] = max(parts, key=shapely.area, default=shapely.Polygon())
    return shapes


def _get_rays(shapes: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Vectors from centres to vertices, the vertex counts, and which polygons are star-shaped.

    A star-shaped polygon stays valid when its vertices move towards its centre.
    """
    lengths = shapely.get_num_coordinates(shapes)
    is_simple = shapely.get_type_id(shapes) == shapely.GeometryType.POLYGON
    is_simple &= (shapely.get_num_interior_rings(shapes) == 0) & (lengths > 0)
    is_simple &= lengths <= _MAX_RING_POINTS
    counts = lengths[is_simple, None]
    steps = np.arange(counts.max(initial=2))
    index = np.cumsum(counts, axis=0) - counts + np.minimum(steps, counts - 1)
    rays = np.zeros((len(shapes), len(steps), 2))
    rays[is_simple] = shapely.get_coordinates(shapes[is_simple])[index] - centres[is_simple, None]
    cross_products = rays[:, :-1, 0] * rays[:, 1:, 1] - rays[:, :-1, 1] * rays[:, 1:, 0]
    turn_counts = np.maximum(
        (cross_products > 1e-6).sum(axis=1), (cross_products < -1e-6).sum(axis=1)
    )
    return rays, lengths, is_simple & (turn_counts == lengths - 1)


def _project_rays(rays: np.ndarray, axis: np.ndarray) -> np.ndarray:
    return rays[..., 0] * axis[:, :1] + rays[..., 1] * axis[:, 1:]
