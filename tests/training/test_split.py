from dataclasses import replace

import numpy as np
import pytest
import shapely
from PIL import Image

from phytolens.core.errors import InputError
from phytolens.core.objects import Objects
from phytolens.core.sample import LabelSet, Sample
from phytolens.core.spec import ModelSpec
from phytolens.training.examples import find_labelled_tiles
from phytolens.training.split import split_samples
from tests.support.disc_sets import disc_scene, write_mosaic, write_sample


def split_of(samples, classes=("tree",), pattern=None):
    return split_samples(LabelSet(samples, classes, "boxes"), pattern)


def sides(split, key=lambda sample: sample.name):
    return [{key(part.sample) for part in side} for side in (split.training, split.validation)]


def unlike(directory, names):
    return [write_sample(directory, name, seed) for seed, name in enumerate(names)]


def mosaic(path, pixels, objects, **place):
    write_mosaic(path, pixels, **place)
    return Sample(path.name, path, pixels.shape[1], pixels.shape[0], objects, gsd=0.1)


@pytest.mark.parametrize("plants", [2, 5])
@pytest.mark.parametrize("name", ["plant{p}_day{d}", "day{d}-Plant_{p}", "pot{p}/{d}"])
def test_the_frames_of_one_plant_stay_together(tmp_path, name, plants):
    owners = {name.format(p=p, d=d) + ".png": p for p in range(plants) for d in range(4)}
    training, validation = sides(split_of(unlike(tmp_path, owners)), lambda s: owners[s.name])
    assert len(validation) == 1 and training == set(range(plants)) - validation


@pytest.mark.parametrize("name", ["{p}/{d}", "cam_{p}_{d}"])
def test_directory_or_name_prefix_identifies_source(tmp_path, name):
    owners = {name.format(p=p, d=d) + ".png": p for p in range(4) for d in range(3)}
    training, validation = sides(split_of(unlike(tmp_path, owners)), lambda s: owners[s.name])
    assert validation and not training & validation


def test_similar_images_share_a_split(tmp_path):
    samples = [write_sample(tmp_path, f"{index}.png", seed=index % 5) for index in range(20)]
    for index, sample in enumerate(samples):
        pixels = np.array(Image.open(sample.path))
        pixels[:12, 6 * index : 6 * index + 12] = 60
        Image.fromarray(pixels).save(sample.path)
    training, validation = sides(split_of(samples), lambda s: int(s.path.stem) % 5)
    assert len(validation) == 1 and len(training) == 4


def test_split_by_names_the_source(tmp_path):
    samples = unlike(tmp_path, [f"rgb_{c}_{p}.png" for c in range(3) for p in range(3)])
    training, validation = sides(split_of(samples, pattern=r"_(\d)\."), lambda s: s.name[6])
    assert len(validation) == 1 and len(training) == 2
    for pattern, fault in [
        ("(", "not a regular"),
        ("x", "does not match rgb_0_0"),
        ("rgb", "two or"),
    ]:
        with pytest.raises(InputError, match=fault):
            split_of(samples, pattern=pattern)


def test_per_species_directories_keep_every_class_in_training(tmp_path):
    samples = unlike(tmp_path, [f"{kind}/{kind}{n}.png" for kind in "abc" for n in range(5)])
    samples = [
        replace(s, objects=replace(s.objects, classes=s.objects.classes + index // 5))
        for index, s in enumerate(samples)
    ]
    training, validation = sides(split_of(samples, tuple("abc")), lambda s: s.name[0])
    assert training == validation == set("abc")


@pytest.mark.parametrize("own_validation", [True, False])
def test_test_split_is_excluded(tmp_path, own_validation):
    parts = ["test"] * 3 + ["train"] * 5 + ["val" if own_validation else "train"]
    samples = unlike(tmp_path, [f"{index}.png" for index in range(9)])
    split = split_of([replace(s, split=part) for s, part in zip(samples, parts, strict=True)])
    assert sides(split, lambda s: s.split) == [{"train"}, {parts[-1]}]


@pytest.mark.parametrize("seed", range(3))
def test_one_raster_is_split_by_area_before_tiling(tmp_path, seed):
    sample = mosaic(tmp_path / "a.tif", *disc_scene(seed, 512, 320))
    split = split_of([sample])
    training, validation = (
        find_labelled_tiles(side, ModelSpec("any", "boxes", ("tree",)), side=128)
        for side in (split.training, split.validation)
    )
    areas = [shapely.union_all([shapely.box(*t.window) for t in s]) for s in (training, validation)]
    assert shapely.intersection(*areas).area == 0
    counts = [
        sum(len(tile.get_centred_objects()) for tile in side) for side in (training, validation)
    ]
    assert sum(counts) == len(sample.objects)
    assert counts[1] / sum(counts) == pytest.approx(0.2, abs=0.03)


def test_coincident_rasters_hold_out_the_same_area(tmp_path):
    first = mosaic(tmp_path / "may.tif", *disc_scene(0, 512, 320))
    second = mosaic(tmp_path / "june.tif", *disc_scene(1, 512, 320), offset=50)
    split = split_of([first, second])

    def ground(parts):
        moved = [np.add(p.window, [50 * (p.sample is second), 0] * 2) for p in parts]
        return shapely.union_all(shapely.box(*np.transpose(moved)))

    assert ground(split.training).intersection(ground(split.validation)).area < 2 * 320


def test_overlapping_tiles_stay_together(tmp_path):
    # Tile n overlaps tile n + 5 only.
    samples = [
        mosaic(tmp_path / f"{n}.tif", *disc_scene(n), offset=n % 5 * 400 + n // 5 * 100)
        for n in range(10)
    ]
    training, validation = sides(split_of(samples), lambda s: int(s.path.stem) % 5)
    assert len(validation) == 1 and len(training) == 4


def test_too_few_labels_are_refused(tmp_path):
    sample = write_sample(tmp_path, "a.png", 0)
    for objects, fault in [(Objects.empty(), "no labels"), (sample.objects[:1], "too few")]:
        with pytest.raises(InputError, match=fault):
            split_of([replace(sample, objects=objects)])
