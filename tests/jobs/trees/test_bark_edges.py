import numpy as np
import pytest

from phytolens.jobs.trees.bark_edges import snap_to_edges


def draw_leaning_trunk(left, right):
    rows, columns = np.indices((400, 400))
    across = columns - rows // 10
    return (across >= left) & (across < right)


@pytest.mark.parametrize("excess", [-6, 0, 7])
def test_sides_snap_to_trunk_edges_despite_foliage(excess):
    trunk = draw_leaning_trunk(130, 230)
    leaves = np.random.default_rng(0).integers(0, 120, (50, 50, 3)).repeat(8, 0).repeat(8, 1)
    pixels = np.where(trunk[..., None], (150, 120, 100), leaves).astype(np.uint8)
    result = snap_to_edges(draw_leaning_trunk(130 - excess, 230 + excess), pixels)
    assert np.median(result.sum(1)) == pytest.approx(100, abs=1)
    assert (result & trunk).sum() / (result | trunk).sum() > 0.97


def test_mask_is_unchanged_without_gradient():
    trunk, blank = draw_leaning_trunk(130, 230), np.full((400, 400, 3), 90, np.uint8)
    assert np.median(snap_to_edges(trunk, blank).sum(1)) == 100
    assert not snap_to_edges(np.zeros_like(trunk), blank).any()


def test_side_at_image_border_is_unchanged():
    pixels = np.zeros((400, 400, 3), np.uint8)
    pixels[:, 5:100] = 200
    assert snap_to_edges(draw_leaning_trunk(-50, 100), pixels)[:, 0].all()
