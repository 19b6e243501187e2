import numpy as np
import pytest

from phytolens.core.grid import Grid

LOCAL_FEET = 'LOCAL_CS["site",UNIT["foot",0.3048],AXIS["X",EAST],AXIS["Y",NORTH]]'


def test_pixels_and_map_coordinates_are_inverses():
    grid = Grid(99, 99, (0.08, 0.03, 5e5, 0.04, -0.09, 56e5), "EPSG:32632")
    pixels = np.random.default_rng(0).uniform(0, 99, (5, 7, 2))
    assert np.allclose(grid.to_pixels(grid.to_map(pixels)), pixels, atol=1e-6)
    assert np.allclose(grid.to_grid(grid.scaled(2, 0.5), pixels), pixels * (2, 0.5), atol=1e-6)


@pytest.mark.parametrize(
    ("grid", "metres"),
    [
        (Grid(9, 9, (1, 0, 0, 0, -1, 8_399_738), "EPSG:3857"), 0.501),  # At 60° north.
        (Grid(9, 9, (1, 0, 5e5, 0, -1, 56e5), "EPSG:32632+5783"), 1 / 0.9996),
        (Grid(9, 9, (1, 0, 50, 0, -1, 50), LOCAL_FEET), 0.3048),
        (Grid(9, 9, stated_gsd=0.2), 0.2),
    ],
)
def test_pixel_size_is_in_ground_metres(grid, metres):
    assert grid.gsd == pytest.approx(metres, rel=1e-3)
