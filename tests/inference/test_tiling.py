import numpy as np
import pytest

from phytolens.core.grid import Window
from phytolens.core.spec import ModelSpec
from phytolens.inference.execution import ordered_map
from phytolens.inference.tiling import BLOCK_SIDE, Tiling, get_margin, split_sparse_block


@pytest.mark.parametrize("fixed_side", [None, 256, 512])
def test_cores_cover_any_length_once_with_a_margin_around_them(fixed_side):
    spec = ModelSpec("any", "boxes", ("tree",), fixed_side=fixed_side)
    margin, random = get_margin(spec), np.random.default_rng(0)
    for length in [1, BLOCK_SIDE, BLOCK_SIDE + 1, *random.integers(1, 40_000, 200).tolist()]:
        left = int(random.integers(-500, 500))
        tiling = Tiling.from_window(Window(left, 0, left + length, 9), spec)
        starts, ends, lefts, rights = tiling.columns.T - left
        assert [*starts, length] == [0, *ends]
        assert (ends > starts).all()
        assert (lefts[0], rights[-1]) == (0, length)
        assert (np.minimum(starts[1:] - lefts[1:], rights[:-1] - ends[:-1]) >= margin).all()
        assert (rights - lefts).max() <= (fixed_side or BLOCK_SIDE)
        assert len(set(-(lefts - rights) + (lefts - rights) % 32)) == 1


def test_ordered_map_keeps_the_order_and_takes_items_only_as_needed():
    consumed = []
    results = ordered_map(lambda n: n * n, (consumed.append(n) or n for n in range(1000)), 3)
    assert [next(results) for _ in range(5)] == [0, 1, 4, 9, 16]
    assert len(consumed) <= 5 + 6


@pytest.mark.parametrize("seed", range(20))
def test_bands_of_a_sparse_block_cover_its_imagery_once(seed):
    spec, random = ModelSpec("any", "boxes", ("tree",)), np.random.default_rng(seed)
    block = Tiling.from_window(Window(-70, 30, 3290, 3390), spec).get_block(1, 1)
    rows, columns = np.ogrid[: block.window.height, : block.window.width]
    angle, (x, y) = random.uniform(0, np.pi), random.uniform(200, 900, 2)
    valid_mask = np.abs((columns - x) * np.cos(angle) + (rows - y) * np.sin(angle)) < 60
    bands, counts = split_sparse_block(block, valid_mask, spec), np.zeros(valid_mask.shape, int)
    for band in bands:
        assert band.window.intersection(block.window) == band.window
        assert band.core.intersection(band.window) == band.core
        counts[band.core.slices_in(block.window)] += 1
    core = block.core.slices_in(block.window)
    assert (counts[core][valid_mask[core]] == 1).all()
    assert sum(band.window.width * band.window.height for band in bands) < 0.7 * valid_mask.size
