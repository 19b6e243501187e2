"""Format detection, malformed files, and the public datasets."""

import json
import random

import pytest

from phytolens.core.errors import InputError
from phytolens.formats.labels import read_labels, write_labels
from phytolens.formats.sample_pixels import read_pixels
from tests.support.label_sets import (
    HEADER,
    get_boxes,
    make_random_dataset,
    make_voc_xml,
    write_file,
    write_photo,
)

ONE_BOX = make_voc_xml("a.jpg", ("tree", 1, 1, 5, 5))


def test_two_formats_require_format_option(tmp_path):
    write_photo(tmp_path / "a.jpg")
    write_file(tmp_path / "a.xml", ONE_BOX)
    write_file(tmp_path / "all.csv", f"{HEADER}a.jpg,2,2,6,6,tree\n")
    with pytest.raises(InputError, match=r"several formats.*format="):
        read_labels(tmp_path)
    assert get_boxes(read_labels(tmp_path, format="voc")) == {"a.jpg": [[1, 1, 5, 5]]}
    assert get_boxes(read_labels(tmp_path / "all.csv")) == {"a.jpg": [[2, 2, 6, 6]]}


def test_hidden_files_are_skipped(tmp_path):
    write_photo(tmp_path / "a.jpg")
    write_file(tmp_path / "a.xml", ONE_BOX)
    for name in ("._a.xml", "__MACOSX/a.xml", ".backup/a.xml"):
        write_file(tmp_path / name, b"\0\5\26\7")
    assert read_labels(tmp_path).faults == []


def test_ambiguous_image_raises(tmp_path):
    write_photo(tmp_path / "2023" / "a.jpg")
    later = write_photo(tmp_path / "2024" / "a.jpg")
    write_file(tmp_path / "a.xml", ONE_BOX)
    with pytest.raises(InputError, match=r"may be .*2023.* or .*2024.*images="):
        read_labels(tmp_path)
    assert read_labels(tmp_path, tmp_path / "2024").samples[0].path == later


def test_missing_labels_and_missing_path_raise(tmp_path):
    write_photo(tmp_path / "a.jpg")
    with pytest.raises(InputError, match="No labels found"):
        read_labels(tmp_path)
    with pytest.raises(InputError, match="does not exist"):
        read_labels(tmp_path / "gone")


LAUGHS = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))
ALIASES = "".join(f"k{n + 1}: &k{n + 1} [{f'*k{n},' * 10}]\n" for n in range(12))
HUGE = {"images": [{"id": 1, "file_name": "b.jpg", "width": 10**12, "height": 10**12}]}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("b.json", '{"shapes":' + "[" * 10**6, "nested too deeply"),
        ("b.json", '{"categories":' + "9" * 10**6 + "}", "too many digits"),
        ("b.json", HUGE, "too large"),
        ("b.json", '{"shapes": [\n{"label"', "b.json:2: not valid JSON"),
        ("b.geojson", '{"type":"FeatureCollection","features":' + "[" * 10**6, "cannot be read"),
        (
            "b.xml",
            f'<!DOCTYPE a [<!ENTITY e0 "x">{LAUGHS}]><annotation>&e12;</annotation>',
            "entit",
        ),
        ("b.xml", "<annotation>" + "<a>" * 200_000, "not valid XML"),
        ("data.yaml", f"k0: &k0 [x]\n{ALIASES}names: *k12", "must be a list of names"),
        ("data.yaml", "names: " + "[" * 10**5, "nested too deeply"),
        ("data.yaml", "names: [a]\n" + "#" * 2**21, "the limit"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_malformed_files_raise(tmp_path, name, content, message):
    write_photo(tmp_path / "a.jpg")
    write_file(tmp_path / "a.txt", "0 0.5 0.5 0.1 0.1")
    with pytest.raises(InputError, match=message):
        read_labels(write_file(tmp_path / name, content))


def corrupt(value, generator):
    if generator.random() < 0.03:
        return generator.choice([None, "x", -1, 1e300, [], {}, [[]], True, [None], "\ud800"])
    if isinstance(value, dict):
        return {k: corrupt(v, generator) for k, v in value.items() if generator.random() > 0.02}
    return [corrupt(item, generator) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize("format", ["coco", "labelme", "voc", "yolo", "csv"])
def test_corrupt_files_give_faults_or_input_error(tmp_path, format):
    write_labels(make_random_dataset(tmp_path / "in", 0, True, True), format, tmp_path / "out")
    suffixes = (".json", ".xml", ".txt", ".csv", ".yaml")
    originals = {p: p.read_bytes() for p in sorted(tmp_path.rglob("*")) if p.suffix in suffixes}
    generator, faults = random.Random(0), 0
    for _ in range(15):
        for path, content in originals.items():
            if path.suffix == ".json":
                write_file(path, json.dumps(corrupt(json.loads(content), generator)))
            else:
                start = generator.randrange(len(content) + 1)
                filler = generator.choice([b"", b"-", b"9e99", b"\n", b'"', b"x", b"\0", b"\xe9"])
                write_file(
                    path, content[:start] + filler + content[start + generator.randrange(4) :]
                )
        try:
            faults += len(read_labels(tmp_path / "out", needs_images=False, strict=False).faults)
        except InputError:
            faults += 1
    assert faults


@pytest.mark.parametrize(
    ("directory", "format", "task", "images", "objects"),
    [
        ("crowns/neon-benchmark/train", "csv", "boxes", 39, 1267),
        ("crowns/neon-benchmark/test", "csv", "boxes", 38, 1176),
        ("crowns/neon-tiles", "voc", "boxes", 21, 1226),
        ("crowns/neon-sites", "csv", "boxes", 269, None),
        ("crowns/campo-grande", "csv", "boxes", 176, None),
        ("crowns/idtrees", "gpkg", "boxes", 55, None),
        ("crowns/bonn/train", "yolo", "instances", 110, None),
        ("crowns/outlines/oam_tcd", "coco", "instances", 3, 54),
        ("crowns/outlines/bouamir", "gpkg", "instances", 1, 14),
        ("crowns/outlines/australia/australia.tif", "gpkg", "instances", 1, 1),
        ("streets/camvid/val", "masks", "class_map", 101, None),
        ("streets/labelme-facade", "masks", "class_map", 88, None),
        ("trees/park-trees", "coco", "boxes", 290, None),
        ("trees/street-trees", "labelme", "instances", 27, 66),
        ("trees/trunks", "masks", "class_map", 154, None),
        ("trees/treevision", "masks", "class_map", 20, None),
        ("plants/wheat", "masks", "class_map", 142, None),
        ("plants/komatsuna/test", "masks", "instances", 20, None),
        ("label-files/labelimg-voc", "voc", "boxes", 10, None),
        ("label-files/roboflow-yolo", "yolo", "boxes", 6, None),
        ("label-files/labelme/noversion_2017_imageData", "labelme", "instances", 1, 4),
        ("label-files/labelme/v4.0.0_bbox_detection", "labelme", "boxes", 3, 9),
        ("label-files/labelme/v5.7.0_primitives", "labelme", "instances", 1, 5),
    ],
)
def test_public_datasets(public_data, directory, format, task, images, objects):
    labels = read_labels(public_data / directory)
    assert (labels.format, labels.task, len(labels.samples)) == (format, task, images)
    if objects:
        assert sum(len(sample.objects) for sample in labels.samples) == objects
    sample = labels.samples[0]
    assert read_pixels(sample).shape == (sample.height, sample.width, 3)


def test_same_file_name_in_many_directories(tmp_path):
    for site in range(12):
        write_photo(tmp_path / f"site{site}" / "images" / "1.jpg", 20 + site, 20)
        write_file(tmp_path / f"site{site}" / "labels" / "1.txt", "0 0.5 0.5 1 1\n" * site)
    write_file(tmp_path / "CLASSES.TXT", "oak\0\n")
    labels = read_labels(tmp_path)
    assert labels.classes == ("oak",)
    assert [(s.width - 20, len(s.objects)) for s in labels.samples] == [(n, n) for n in range(12)]
