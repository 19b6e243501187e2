import numpy as np
import pytest
import shapely

from phytolens.core.masks import rasterize, trace_outline
from phytolens.core.objects import make_polygonal


@pytest.mark.parametrize("seed", range(20))
def test_rasterize_agrees_with_point_in_polygon(seed):
    shape = make_polygonal(shapely.Polygon(np.random.default_rng(seed).uniform(-8, 40, (9, 2))))
    ys, xs = np.mgrid[:24, :31] + 0.5
    assert (rasterize(shape, 31, 24) == shapely.contains_xy(shape, xs, ys)).all()


@pytest.mark.parametrize("seed", range(20))
def test_outline_round_trips_to_mask(seed):
    mask = np.random.default_rng(seed).random((14, 19)) < seed / 19
    outline = trace_outline(mask)
    assert outline.is_valid
    assert outline.area == mask.sum()
    assert (rasterize(outline, 19, 14) == mask).all()
