from dataclasses import replace

import numpy as np
import pytest
import shapely

from phytolens.core.class_map import UNKNOWN, ClassMap
from phytolens.core.sample import Sample
from phytolens.core.spec import ModelSpec
from phytolens.training import examples
from phytolens.training.examples import SampleRegion, find_labelled_tiles, load_examples, load_tiles
from tests.support.disc_sets import disc_scene, greenness, write_mosaic, write_sample

SPEC = ModelSpec("any", "boxes", ("tree",))


def centres_are_green(example):
    x, y = example.objects.centres.astype(int).T
    return (greenness(example.pixels)[y, x] > 0).all()


def test_examples_are_resampled_to_model_scale(tmp_path):
    sample = replace(write_sample(tmp_path, "a.png", 0, width=192), gsd=0.1)
    (example,) = load_examples([sample], replace(SPEC, gsd=0.2), weight=3)
    assert (example.pixels.shape, example.valid_mask, example.weight) == ((64, 96, 3), None, 3)
    np.testing.assert_allclose(example.objects.boxes, sample.objects.boxes / 2)
    assert centres_are_green(example)


def test_only_the_labelled_part_of_a_huge_mosaic_is_read(tmp_path):
    pixels, discs = disc_scene(0, 256, 256)
    side = 50_000
    path = write_mosaic(tmp_path / "mosaic.tif", pixels, side=side)
    ignored = shapely.box(0, 0, side, side).difference(shapely.box(0, 0, 256, 256))
    (example,) = load_examples([Sample("m", path, side, side, discs, ignored=ignored)], SPEC)
    assert example.pixels.shape == (256 + examples.CONTEXT,) * 2 + (3,)
    assert example.valid_mask[:256, :256].all() and example.valid_mask.sum() == 256 * 256
    assert len(example.objects) == len(discs) and centres_are_green(example)


@pytest.mark.parametrize("seed", range(3))
def test_object_is_labelled_in_one_tile_and_ignored_in_others(tmp_path, seed):
    sample = write_sample(tmp_path, "a.png", seed, width=330, height=250)
    tiles = find_labelled_tiles([SampleRegion.whole(sample)], SPEC, side=100)
    loaded = load_tiles(tiles, SPEC)
    assert sum(example.weight for example in loaded) == 330 * 250
    assert sum(len(example.objects) for example in loaded) == len(sample.objects)
    for example in loaded:
        valid_mask = True if example.valid_mask is None else example.valid_mask
        y, x = np.nonzero((greenness(example.pixels) > 0) & valid_mask)
        assert shapely.dwithin(
            shapely.union_all(example.objects.outlines), shapely.points(x, y), 2
        ).all()


def test_a_set_too_large_for_memory_is_mapped_from_disk(tmp_path, monkeypatch):
    sample = write_sample(tmp_path, "a.png", 0)
    indices = np.arange(128 * 128).reshape(128, 128).astype(np.uint8) % 2
    sample = replace(
        sample, read_class_map=lambda: ClassMap(indices), ignored=shapely.box(0, 0, 9, 9)
    )
    tiles = find_labelled_tiles([SampleRegion.whole(sample)], SPEC, side=64)
    expected = load_tiles(tiles, SPEC)
    monkeypatch.setattr(examples, "MEMORY_BYTES", 0)
    mapped = load_tiles(tiles, SPEC, spill_path=tmp_path / "spill")
    assert (tmp_path / "spill").stat().st_size == 128 * 128 * 4
    assert (mapped[0].class_map.indices == UNKNOWN).sum() == 81
    for one, other in zip(mapped, expected, strict=True):
        assert (one.pixels == other.pixels).all()
        assert (one.class_map.indices == other.class_map.indices).all()
