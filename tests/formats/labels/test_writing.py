"""Round trips through each format."""

import json
from dataclasses import replace
from pathlib import PurePosixPath

import numpy as np
import pytest
import shapely
from pycocotools.coco import COCO

from phytolens.core.class_map import UNKNOWN, ClassMap
from phytolens.core.masks import rasterize
from phytolens.core.objects import Objects
from phytolens.core.sample import LabelSet, Sample
from phytolens.formats.labels import FORMATS, read_labels, write_labels
from tests.support.label_sets import make_random_dataset, write_photo

OBJECT_FORMATS = [name for name in FORMATS if name != "masks"]
OUTLINE_FORMATS = ["coco", "yolo", "labelme", "gpkg"]
SEEDS = range(3)


def write_and_read(labels, format, directory):
    lost = write_labels(labels, format, directory)
    reloaded = read_labels(directory)
    assert reloaded.format == format
    assert len(reloaded.samples) == len(labels.samples)
    copies = {(PurePosixPath(s.name).name, s.width, s.height): s for s in reloaded.samples}
    pairs = [(s, copies[PurePosixPath(s.name).name, s.width, s.height]) for s in labels.samples]
    return reloaded, pairs, "\n".join(lost)


def compute_difference_area(first, second):
    return shapely.area(shapely.symmetric_difference(first, second))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("format", OBJECT_FORMATS)
def test_boxes_classes_scores_and_splits_round_trip(tmp_path, format, seed):
    labels = make_random_dataset(tmp_path / "in", seed, scores=seed > 0)
    reloaded, pairs, lost = write_and_read(labels, format, tmp_path / "out")
    assert (reloaded.task, reloaded.faults, lost) == ("boxes", [], "")
    for before, after in pairs:
        assert np.allclose(after.objects.boxes, before.objects.boxes, atol=1e-3)
        assert np.allclose(after.objects.scores, before.objects.scores, atol=1e-5)
        names = [labels.classes[index] for index in before.objects.classes]
        assert [reloaded.classes[index] for index in after.objects.classes] == names
        assert (after.split, after.ignored) == (before.split, None)
        assert after.path.read_bytes() == before.path.read_bytes()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("format", OUTLINE_FORMATS)
def test_multipart_outlines_round_trip(tmp_path, format, seed):
    labels = make_random_dataset(tmp_path / "in", seed, outlines=True, scores=seed > 0)
    reloaded, pairs, _ = write_and_read(labels, format, tmp_path / "out")
    assert (reloaded.task, reloaded.faults) == ("instances", [])
    for before, after in pairs:
        assert (
            compute_difference_area(before.objects.outlines, after.objects.outlines) < 0.02
        ).all()
        assert np.allclose(after.objects.boxes, before.objects.boxes, atol=1e-3)
        assert np.allclose(after.objects.scores, before.objects.scores, atol=1e-5)


@pytest.mark.parametrize("format", OBJECT_FORMATS)
def test_holes_and_ignore_regions_round_trip_or_are_reported(tmp_path, format):
    labels = make_random_dataset(tmp_path / "in", 5, outlines=True, holes=True, ignored=True)
    _, pairs, lost = write_and_read(labels, format, tmp_path / "out")
    assert ("holes were filled" in lost) == (format in ("yolo", "labelme"))
    assert ("reduced to their boxes" in lost) == (format in ("voc", "csv"))
    assert ("ignore regions" in lost) == (format in ("yolo", "voc", "csv"))
    for before, after in pairs:
        if "ignore regions" not in lost:
            assert compute_difference_area(before.ignored, after.ignored) < 0.1
        if format in ("coco", "gpkg"):
            for old, new in zip(before.objects.outlines, after.objects.outlines, strict=True):
                size = before.width, before.height
                assert np.array_equal(rasterize(old, *size), rasterize(new, *size))


@pytest.mark.parametrize("format", FORMATS)
def test_predictions_take_reference_sample_names(tmp_path, format):
    labels = make_random_dataset(tmp_path / "in", 1, scores=True)
    unsplit = replace(labels, samples=[replace(sample, split=None) for sample in labels.samples])
    write_labels(unsplit, format, tmp_path / "out", images=False)
    reloaded = read_labels(tmp_path / "out", labels.samples)
    assert {s.name: s.path for s in reloaded.samples} == {s.name: s.path for s in labels.samples}
    assert len(read_labels(tmp_path / "out", tmp_path / "in").samples) == len(labels.samples)


def make_random_class_maps(directory, seed, classes):
    random = np.random.default_rng(seed)
    samples = []
    for name in ("a.jpg", "a.png", "b/a.jpg"):
        values = random.choice([*range(len(classes)), UNKNOWN], (6, random.integers(5, 30)))
        class_map = ClassMap(values.astype(np.uint8).repeat(3, axis=0).repeat(3, axis=1))
        height, width = class_map.indices.shape
        path = write_photo(directory / name, width, height)
        samples.append(Sample(name, path, width, height, read_class_map=lambda m=class_map: m))
    return LabelSet(samples, classes, "class_map")


@pytest.mark.parametrize("classes", [("background",), ("soil", "plant"), ("sky", "a: b", "#f00")])
def test_class_maps_round_trip(tmp_path, classes):
    labels = make_random_class_maps(tmp_path / "in", len(classes), classes)
    reloaded, pairs, lost = write_and_read(labels, "masks", tmp_path / "out")
    assert (reloaded.classes, reloaded.faults, lost) == (classes, [], "")
    for before, after in pairs:
        assert np.array_equal(before.read_class_map().indices, after.read_class_map().indices)


@pytest.mark.parametrize("format", ["coco", "gpkg"])
def test_class_maps_round_trip_through_objects(tmp_path, format):
    labels = make_random_class_maps(tmp_path / "in", 0, ("background", "oak", "pine"))
    objects, _, lost = write_and_read(labels, format, tmp_path / "objects")
    assert "Connected regions" in lost
    reloaded, _, lost = write_and_read(objects, "masks", tmp_path / "masks")
    assert "Objects merged" in lost
    for before, after in zip(labels.samples, reloaded.samples, strict=True):
        assert np.array_equal(before.read_class_map().indices, after.read_class_map().indices)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_pycocotools_reads_output(tmp_path):
    labels = make_random_dataset(tmp_path / "in", 2, outlines=True, holes=True)
    write_labels(labels, "coco", tmp_path / "out")
    coco = COCO(tmp_path / "out" / "annotations.json")
    for image_id, sample in enumerate(labels.samples, 1):
        for entry, outline in zip(coco.imgToAnns[image_id], sample.objects.outlines, strict=True):
            expected, actual = (
                coco.annToMask(entry) > 0,
                rasterize(outline, sample.width, sample.height),
            )
            assert (expected & actual).sum() / (expected | actual).sum() > 0.9


def test_labelme_output_references_original_images(tmp_path):
    labels = make_random_dataset(tmp_path / "in", 0)
    write_labels(labels, "labelme", tmp_path / "out", images=False)
    path = tmp_path / "out" / "train" / "bare.json"
    assert (path.parent / json.loads(path.read_text())["imagePath"]).is_file()


def test_box_with_edges_on_pixel_centres_keeps_its_area_in_mask(tmp_path):
    objects = Objects.from_boxes([[10.5, 20.5, 30.5, 30.5]])
    sample = Sample("a.jpg", write_photo(tmp_path / "a.jpg"), 100, 80, objects)
    write_labels(LabelSet([sample], ("tree",), "boxes"), "masks", tmp_path / "out")
    assert read_labels(tmp_path / "out").samples[0].read_class_map().indices.sum() == 20 * 10
