"""Inference of the unlabelled part of a mosaic, for layers without `labelled_areas`."""

import numpy as np
import shapely
from shapely import Geometry

MARGIN = 0.25
"""The distance around an object that counts as labelled, in median object widths."""
CLOSING_RADIUS_RANGE = (2.0, 10.0)
"""In median object widths. Gaps narrower than twice the closing radius are background."""
FULL_COVERAGE = 0.9


def infer_ignore_region(shapes: np.ndarray, extent: Geometry) -> Geometry | None:
    """Return the part of `extent` outside the clusters of `shapes`, or None if under a tenth."""
    hulls = shapely.convex_hull(shapes)
    width = float(np.median(np.sqrt(shapely.area(shapely.envelope(hulls)))))
    centres = shapely.centroid(hulls)
    tree = shapely.STRtree(centres)
    _, spacings = tree.query_nearest(centres, exclusive=True, return_distance=True)
    spacing = np.median(spacings) if len(spacings) else 0
    radius = float(np.clip(2 * spacing, *np.multiply(CLOSING_RADIUS_RANGE, width)))
    # Morphological closing fills the gaps within a cluster, but not those between clusters.
    dilated = shapely.union_all(shapely.buffer(hulls, radius + MARGIN * width, quad_segs=4))
    closed = shapely.buffer(dilated, -radius, quad_segs=4).simplify(0.05 * width)
    unlabelled = extent - shapely.union_all([closed, *hulls[~shapely.contains(closed, hulls)]])
    return unlabelled if unlabelled.area > (1 - FULL_COVERAGE) * extent.area else None
