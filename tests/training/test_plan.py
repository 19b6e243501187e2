from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from phytolens.core.errors import InputError, PhytolensWarning
from phytolens.core.sample import LabelSet
from phytolens.core.spec import ModelSpec
from phytolens.formats.labels import read_labels
from phytolens.training.options import TrainingOptions
from phytolens.training.plan import make_plan
from tests.support.disc_sets import disc_scene, write_mask_set, write_mosaic, write_sample

CROWNS = ModelSpec("detector", "boxes", ("Tree",), gsd=0.15, source_gsd=0.1, max_gsd=0.6)


def polygons(directory, gsd=None, **scene):
    samples = [write_sample(directory, f"{seed}.png", seed, **scene) for seed in range(8)]
    return LabelSet([replace(s, gsd=gsd) for s in samples], ("tree",), "instances")


def test_label_task_selects_network(tmp_path):
    labels = polygons(tmp_path)
    masks = read_labels(write_mask_set(tmp_path / "set"))
    networks = [
        make_plan(s, TrainingOptions()).spec.network
        for s in (replace(labels, task="boxes"), labels, masks)
    ]
    assert networks == ["detector", "instances", "segmenter"]
    assert make_plan(labels, TrainingOptions(net="unet")).spec.classes == ("background", "tree")
    with pytest.raises(InputError, match="are class maps, for which net= takes: segmenter"):
        make_plan(masks, TrainingOptions(net="detector"))
    with pytest.raises(InputError, match="no network 'yolo'"):
        make_plan(labels, TrainingOptions(net="yolo"))


def test_polygons_enable_detector_outlines_at_starting_gsd(tmp_path):
    with pytest.warns(PhytolensWarning, match="0.1 m"):
        plan = make_plan(polygons(tmp_path), TrainingOptions(), CROWNS, "crowns")
    assert (plan.spec.network, plan.spec.options) == ("detector", {"outlines": True})
    assert plan.spec.compute_scale(500, 500, None) == pytest.approx(2 / 3)


def test_small_objects_change_the_starting_gsd(tmp_path):
    assert make_plan(polygons(tmp_path, gsd=0.2), TrainingOptions(), CROWNS).spec.gsd == 0.15
    with pytest.warns(PhytolensWarning, match="another scale than crowns's 0.15 m"):
        plan = make_plan(polygons(tmp_path, gsd=0.01), TrainingOptions(), CROWNS, "crowns")
    assert plan.spec.gsd == 0.01


def test_fine_imagery_is_downsampled_to_object_size_limit(tmp_path):
    pixels, discs = disc_scene(0, 1600, 800, cell=400)
    sample = replace(write_sample(tmp_path, "a.png", 0), width=1600, height=800, objects=discs)
    sample = replace(sample, path=write_mosaic(tmp_path / "a.tif", pixels, gsd=0.02), gsd=0.02)
    spec = make_plan(LabelSet([sample], ("tree",), "boxes"), TrainingOptions()).spec
    assert np.median(discs.sizes) * spec.compute_scale(1600, 800, 0.02) == pytest.approx(
        48, rel=0.15
    )


def test_upright_photos_are_not_rotated(tmp_path):
    labels = polygons(tmp_path)
    assert make_plan(labels, TrainingOptions()).recipe.augmentation.overhead
    for sample in labels.samples:
        pixels = np.array(Image.open(sample.path))
        pixels[:30] = (170, 200, 255)
        Image.fromarray(pixels).save(sample.path)
    plan = make_plan(labels, TrainingOptions())
    assert not plan.recipe.augmentation.overhead and plan.spec.image_side == 128
    assert make_plan(labels, TrainingOptions(view="overhead")).recipe.augmentation.overhead


def test_a_papers_recipe_has_no_time_limit_unless_one_is_given(tmp_path):
    labels = polygons(tmp_path)
    plan = make_plan(labels, TrainingOptions(net="yolov3", recipe="paper", batch=3))
    assert (plan.recipe.steps, plan.recipe.batch, plan.minutes) == (5000, 3, None)
    assert make_plan(labels, TrainingOptions()).minutes == 15


def test_network_without_pretrained_encoder_reports_random_weights(tmp_path):
    labels = polygons(tmp_path)
    assert make_plan(labels, TrainingOptions(net="multiscale-fcn")).origin == "random weights"
    assert make_plan(labels, TrainingOptions(net="fcn")).origin == "ImageNet weights"
