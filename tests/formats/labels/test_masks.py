import cv2
import numpy as np
import pytest
from PIL import Image

from phytolens.core.class_map import UNKNOWN
from phytolens.core.errors import InputError
from phytolens.formats.labels import read_labels
from tests.support.label_sets import get_boxes, join_faults, write_file, write_photo

IDS = np.zeros((80, 100), np.uint8)
IDS[10:40, 20:50], IDS[50:, 60:] = 1, 2
COLOURS = np.array([(0, 0, 0), (0, 128, 0), (128, 0, 0)], np.uint8)
LABEL_MAP = "# label:color_rgb:parts:actions\nsoil:0,0,0::\nleaf:0,128,0::\nbark:128,0,0::\n"


def make_palette_image(ids, colours):
    image = Image.fromarray(ids)
    image.putpalette(np.ravel(colours).tolist())
    return image


def read_masks(directory, *masks, suffix=".png", **options):
    (directory / "masks").mkdir(exist_ok=True)
    for index, mask in enumerate(masks):
        write_photo(directory / "images" / f"{index}.png")
        image = Image.fromarray(mask) if isinstance(mask, np.ndarray) else mask
        image.save(directory / "masks" / f"{index}{suffix}")
    labels = read_labels(directory, **options)
    return labels, [sample.read_class_map().indices for sample in labels.samples]


@pytest.mark.parametrize(
    "names", [("classes.txt", "soil\nleaf\nbark"), ("labelmap.txt", LABEL_MAP)]
)
@pytest.mark.parametrize(
    "mask", [IDS, IDS.astype(np.uint16), np.dstack([IDS] * 3), make_palette_image(IDS, COLOURS + 9)]
)
def test_class_ids_in_every_image_mode(tmp_path, mask, names):
    write_file(tmp_path / names[0], names[1])
    labels, (indices,) = read_masks(tmp_path, mask)
    assert (labels.classes, labels.task) == (("soil", "leaf", "bark"), "class_map")
    assert np.array_equal(indices, IDS)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labelmap.txt", LABEL_MAP),
        ("label_colors.txt", "0 0 0\tsoil\n0 128 0\tleaf\n128 0 0\tbark\n"),
        ("class_dict.csv", "Name;R;G;B\nsoil;0;0;0\nleaf;0;128;0\nbark;128;0;0\n"),
    ],
)
def test_colours_with_label_map(tmp_path, name, text):
    write_file(tmp_path / name, text)
    labels, maps = read_masks(tmp_path, COLOURS[IDS], make_palette_image(2 - IDS, COLOURS[::-1]))
    assert labels.classes == ("soil", "leaf", "bark")
    assert all(np.array_equal(indices, IDS) for indices in maps)


PLANT = IDS == 1
WHITE = PLANT.astype(np.uint8) * 255


@pytest.mark.parametrize(
    "mask",
    [
        WHITE,
        PLANT,
        PLANT.astype(np.uint8),
        np.dstack([WHITE] * 3),
        PLANT.astype(np.uint16) * 65535,
        np.dstack([WHITE * 0] * 3 + [WHITE]),
        make_palette_image((~PLANT).astype(np.uint8), [255] * 3 + [0] * 3),
    ],
)
def test_binary_mask_is_background_and_one_class(tmp_path, mask):
    labels, (indices,) = read_masks(tmp_path, mask)
    assert (labels.classes, labels.faults) == (("background", "foreground"), [])
    assert np.array_equal(indices, PLANT)
    assert read_labels(tmp_path, classes=["soil", "plant"]).classes == ("soil", "plant")
    write_file(tmp_path / "classes.txt", "wheat\n")
    assert read_labels(tmp_path).classes == ("background", "wheat")


def test_binary_jpeg_mask_is_thresholded(tmp_path):
    disc = cv2.circle(np.zeros((80, 100), np.uint8), (50, 40), 25, 255, -1)
    labels, (indices,) = read_masks(tmp_path, disc, suffix=".jpg")
    assert np.array_equal(indices, disc > 0)
    assert "128 and up" in join_faults(labels)


@pytest.mark.parametrize("input_path", ["", "train", "trainannot"])
def test_camvid_classes_and_void(tmp_path, input_path):
    write_photo(tmp_path / "train" / "a.png", 12, 1)
    write_file(tmp_path / "trainannot" / "a.png", np.arange(12, dtype=np.uint8)[None])
    labels = read_labels(tmp_path / input_path)
    assert (labels.classes[0], len(labels.classes)) == ("sky", 11)
    assert labels.samples[0].read_class_map().indices.tolist() == [[*range(11), UNKNOWN]]


def test_unnamed_ids_are_named_by_value(tmp_path):
    mask = np.where(np.eye(80, 100), UNKNOWN, IDS).astype(np.uint8)
    labels, (indices,) = read_masks(tmp_path, mask)
    assert labels.classes == ("class 0", "class 1", "class 2")
    assert np.array_equal(indices, mask)
    assert "no classes.txt" in join_faults(labels)


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (IDS * 2, "class id 4 has no name"),
        (COLOURS[IDS] // 2, "the colour 64,0,0 has no class"),
        (np.ascontiguousarray(IDS.T), "it has 80×100 px"),
    ],
)
def test_invalid_mask_error_includes_file(tmp_path, mask, message):
    write_file(tmp_path / "labelmap.txt", LABEL_MAP)
    with pytest.raises(InputError, match=f"0.png: {message}"):
        read_masks(tmp_path, mask)


def test_smaller_mask_is_resized_and_reported(tmp_path):
    labels, (indices,) = read_masks(tmp_path, WHITE[::2, ::2])
    assert np.array_equal(indices, PLANT)
    assert "resized" in join_faults(labels)


def test_masks_beside_images(tmp_path):
    write_photo(tmp_path / "plant1_rgb.png")
    write_file(tmp_path / "plant1_label.png", WHITE)
    labels = read_labels(tmp_path)
    assert ([sample.name for sample in labels.samples], labels.faults) == (["plant1_rgb.png"], [])


def test_instance_mask_gives_one_object_per_colour(tmp_path):
    write_photo(tmp_path / "images" / "a.jpg")
    write_file(tmp_path / "leaves" / "a.png", COLOURS[IDS])
    labels = read_labels(tmp_path)
    assert (labels.classes, labels.task) == (("leaf",), "instances")
    assert get_boxes(labels) == {"images/a.jpg": [[20, 10, 50, 40], [60, 50, 100, 80]]}


def test_roboflow_export(tmp_path):
    write_photo(tmp_path / "train" / "a.jpg")
    write_file(tmp_path / "train" / "a_mask.png", IDS)
    write_file(
        tmp_path / "train" / "_classes.csv", "Pixel Value, Class\n0, background\n1, oak\n2, ash\n"
    )
    labels = read_labels(tmp_path)
    assert labels.classes == ("background", "oak", "ash")
    assert np.array_equal(labels.samples[0].read_class_map().indices, IDS)
