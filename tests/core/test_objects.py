import numpy as np
import pytest
import shapely

from phytolens.core.objects import Objects, ellipse_rings, make_polygonal


def test_unequal_column_lengths_raise():
    with pytest.raises(ValueError, match=r"Expected .* got \[\(2, 4\), \(3,\)"):
        Objects(np.zeros((2, 4)), np.ones(3), np.zeros(2, int))


def test_transform_applies_to_boxes_and_outlines():
    triangle = Objects.from_outlines([shapely.Polygon([(0, 0), (4, 0), (0, 2)])])
    moved = triangle.transformed((2, 3), (10, 20))
    assert moved.boxes.tolist() == [[10, 20, 18, 26]]
    assert moved.outlines[0].bounds == (10, 20, 18, 26)


def test_clipping_drops_an_outline_whose_box_alone_reaches_inside():
    corner = shapely.Polygon([(-10, 2), (2, -10), (-10, -10)])
    objects = Objects.concatenate(
        [
            Objects.from_outlines([corner, shapely.box(8, 8, 14, 14)]),
            Objects.from_boxes([-2, 1, 3, 4]),
        ]
    )
    clipped = objects.clipped(10, 10)
    assert clipped.boxes.tolist() == [[8, 8, 10, 10], [0, 1, 3, 4]]
    assert shapely.area(clipped.shapes()).tolist() == [4, 9]


def test_self_intersecting_polygon_keeps_both_parts():
    assert make_polygonal(shapely.Polygon([(0, 0), (2, 2), (2, 0), (0, 2)])).area == 2


def test_ellipse_area_approaches_the_formula():
    ring = ellipse_rings(np.array([[0.0, 0, 10, 4]]), 256)[0]
    assert shapely.Polygon(ring).area == pytest.approx(np.pi * 5 * 2, rel=1e-3)
