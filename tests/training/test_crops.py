from dataclasses import replace

import numpy as np
import pytest
import shapely

from phytolens.core.class_map import UNKNOWN, ClassMap
from phytolens.core.masks import rasterize
from phytolens.core.objects import Objects
from phytolens.core.sample import Example
from phytolens.core.spec import ModelSpec
from phytolens.training.crops import Batches
from phytolens.training.recipe import Augmentation, Recipe

TRIANGLE = shapely.Polygon([(30, 28), (62, 34), (40, 60)])
MASK = rasterize(TRIANGLE, 90, 80)
EXAMPLE = Example(
    np.repeat(MASK[..., None], 3, 2) * np.uint8(255),
    Objects.from_outlines([TRIANGLE]),
    ClassMap(MASK.astype(np.uint8)),
)
RECIPE = Recipe(crop=(96, 64), augmentation=Augmentation(overhead=True, rotation_deg=45))


def batches(task, example=EXAMPLE):
    return Batches([example], ModelSpec("any", task, ("a", "b"), mean=(0, 0, 0)), RECIPE)


@pytest.mark.parametrize("seed", range(12))
def test_labels_are_transformed_with_pixels(seed):
    crop = batches("instances").crop(0, np.random.default_rng(seed))
    observed = crop.pixels[..., 0] > 127
    for mask in (crop.masks[0], crop.class_map == 1):
        assert (mask & observed).sum() / (mask | observed).sum() > 0.88
    rows, columns = np.nonzero(observed)
    box = batches("boxes").crop(0, np.random.default_rng(seed)).objects.boxes[0]
    assert box == pytest.approx(
        [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], abs=5
    )


def test_padding_has_unknown_class():
    small = Example(EXAMPLE.pixels[:20, :20], class_map=ClassMap(np.zeros((20, 20), np.uint8)))
    class_map = batches("class_map", small).crop(0, np.random.default_rng(0)).class_map
    assert (class_map == UNKNOWN).mean() > 0.8


def test_batch_is_determined_by_step_index():
    source = batches("boxes")
    later, first = source[7][0], source[0][0]
    assert later.equal(batches("boxes")[7][0])
    assert not later.equal(first)


@pytest.mark.parametrize("seed", range(6))
def test_mosaic_labels_follow_the_pixels_of_every_part(seed):
    recipe = Recipe(crop=(256, 224), augmentation=Augmentation(overhead=True, mosaic=True))
    source = Batches([EXAMPLE], ModelSpec("any", "boxes", ("a",), mean=(0, 0, 0)), recipe)
    crop = source.draw_mosaic(0, np.random.default_rng(seed))
    foreground = crop.pixels[..., 0] > 127
    mask = crop.class_map == 1
    assert (mask & foreground).sum() / (mask | foreground).sum() > 0.85
    unclipped_rings = crop.rings[np.isfinite(crop.rings).all((1, 2))]
    assert len(unclipped_rings) >= 4
    for outline in shapely.polygons(unclipped_rings):
        assert foreground[rasterize(outline, 256, 224)].mean() > 0.9


def test_example_scale_multiplies_box_size():
    recipe = Recipe(crop=(256, 256), augmentation=Augmentation(scale=(1, 1), stretch=0))
    source = Batches([replace(EXAMPLE, scale=2.0)], ModelSpec("any", "boxes", ("a",)), recipe)
    assert source.crop(0, np.random.default_rng(0)).objects.sizes[0] == pytest.approx([64, 64])
