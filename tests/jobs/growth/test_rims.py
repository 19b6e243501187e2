import numpy as np

from phytolens.jobs.growth.rims import trim_rims


def test_oversized_mask_is_trimmed_to_leaf():
    pixels = np.full((40, 40, 3), (84, 60, 44), np.uint8)
    pixels[10:30, 15:25] = (60, 140, 50)
    margin = np.full((40, 40), -4, np.float32)
    margin[9:31, 14:26], margin[10:30, 15:25] = 2, 4
    trim_rims(pixels, margin)
    assert np.array_equal(margin > 0, pixels[..., 1] == 140)
