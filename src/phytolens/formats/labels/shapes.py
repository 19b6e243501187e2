"""Conversions between outlines, simple rings and pixel masks."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import shapely
from numpy.typing import ArrayLike
from shapely import Geometry

from phytolens.core.errors import InputError
from phytolens.core.masks import rasterize, trace_outline
from phytolens.formats.images import MAX_PIXELS

DECIMALS = 4


def round_coordinates(values: ArrayLike) -> list:
    """Round to `DECIMALS` for a text file, as integers if all values are integral."""
    array = np.round(np.asarray(values, np.float64), DECIMALS)
    return (array.astype(np.int64) if (array % 1 == 0).all() else array).tolist()


def has_holes(shapes: Geometry | None) -> bool:
    return bool(shapely.get_num_interior_rings(shapely.get_parts(shapes)).any())


def get_exterior_rings(shape: Geometry) -> list[np.ndarray]:
    """Return the open exterior ring of each part. Holes are filled."""
    rings = shapely.get_exterior_ring(shapely.get_parts(shape))
    if has_holes(shape):  # A part may lie in another's hole.
        filled = shapely.union_all(shapely.polygons(rings))
        rings = shapely.get_exterior_ring(shapely.get_parts(filled))
    return [shapely.get_coordinates(ring)[:-1] for ring in rings]


def split_at_holes(area: Geometry) -> Iterator[np.ndarray]:
    """Yield rings without holes that together cover exactly `area`."""
    for part in shapely.get_parts(area):
        left, top, right, bottom = part.bounds
        cuts = {shapely.Polygon(hole).representative_point().x for hole in part.interiors}
        for start, end in pairwise([left, *sorted(cuts), right]):
            strip = shapely.intersection(part, shapely.box(start, top, end, bottom))
            for piece in shapely.get_parts(strip):
                if piece.area:
                    yield from get_exterior_rings(piece)


def join_rings(shape: Geometry) -> np.ndarray:
    """Join all parts into one ring with zero-width bridges, as YOLO's own converter does."""
    # Parts with the same winding order fill correctly under both even-odd and nonzero rules.
    rings = get_exterior_rings(shape)
    ring, *others = (r if shapely.LinearRing(r).is_ccw else r[::-1] for r in rings)
    for other in others:
        tree = shapely.STRtree(shapely.points(ring))
        pairs, distances = tree.query_nearest(shapely.points(other), return_distance=True)
        other_index, ring_index = pairs[:, distances.argmin()]
        rotated = np.roll(other, -other_index, axis=0)
        ring = np.concatenate([ring[: ring_index + 1], rotated, rotated[:1], ring[ring_index:]])
    return ring


def rasterise_patch(shape: Geometry) -> tuple[np.ndarray, int, int]:
    """Rasterise a shape within its bounds. Return the mask, and its left and top offsets."""
    left, top = (int(value) for value in np.floor(shape.bounds[:2]))
    width, height = (int(value) for value in np.ceil(shape.bounds[2:]) - (left, top))
    check_patch_size(width, height)
    translated = shapely.transform(shape, lambda points: points - (left, top))
    return rasterize(translated, width, height), left, top


def vectorise_patch(patch: np.ndarray, left: float, top: float) -> Geometry:
    return shapely.transform(trace_outline(patch), lambda points: np.add(points, (left, top)))


def vectorise_regions(values: np.ndarray, mask: np.ndarray) -> dict[int, list[Geometry]]:
    """Return the 4-connected regions of each value within `mask`, sorted by value."""
    from rasterio.features import shapes

    regions = defaultdict(list)
    for geometry, value in shapes(values.astype(np.int32), mask):
        regions[int(value)].append(shapely.geometry.shape(geometry))
    return dict(sorted(regions.items()))


def check_patch_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise InputError(
            f"A mask of {width:,}×{height:,} px is over the limit of {MAX_PIXELS // 10**6} "
            "megapixels. Cut the image into tiles, or use a format of polygons."
        )
