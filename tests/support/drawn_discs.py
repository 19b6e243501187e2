"""A tiny drawn set that every kind of network can learn: green discs on noisy grey."""

import numpy as np
import shapely

from phytolens.core.class_map import ClassMap
from phytolens.core.masks import rasterize
from phytolens.core.objects import Objects
from phytolens.core.sample import Example


def drawn_discs(seed, width=64, height=64):
    """Two discs, one in each half of the image."""
    random = np.random.default_rng(seed)
    radii = random.uniform(0.16, 0.23, 2) * min(width, height)
    xs = random.uniform(radii, width / 2 - radii) + np.array([0, width / 2])
    discs = shapely.buffer(shapely.points(xs, random.uniform(radii, height - radii)), radii)
    mask = rasterize(shapely.union_all(discs), width, height)
    pixels = np.where(mask[..., None], (50, 170, 60), (130, 120, 125))
    pixels = (pixels + random.integers(-20, 20, pixels.shape)).astype(np.uint8)
    return Example(pixels, Objects.from_outlines(discs), ClassMap(mask.astype(np.uint8)))
