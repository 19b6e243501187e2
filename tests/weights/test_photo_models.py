"""Score floors for the bundled photo models, on a seeded sample of public test images."""

import numpy as np
import pytest
from PIL import Image

import phytolens


def sample_images(directory, count):
    paths = sorted(directory.glob("*.jpg"))
    return [paths[index] for index in np.random.default_rng(0).permutation(len(paths))[:count]]


def test_streets_on_camvid(tmp_path, public_data):
    directory = public_data / "streets/camvid"
    paths = sample_images(directory / "test", 3)
    table = phytolens.streets(paths, output=tmp_path).table.set_index("image_path")
    accuracies, errors = [], []
    for path in paths:
        labels = np.array(Image.open(directory / f"testannot/{path.stem}.png"))
        predicted = np.array(Image.open(tmp_path / f"masks/{path.stem}.png"))
        predicted[np.isin(predicted, (11, 12))] = 5  # CamVid's tree includes grass and shrub.
        accuracies.append(np.mean((predicted == labels)[labels < 11]))
        errors.append(abs(table.green_view[path.name] - np.mean(labels[labels < 11] == 5)))
    assert np.mean(accuracies) > 0.88
    assert np.mean(errors) < 0.03


@pytest.mark.parametrize(
    ("name", "mask_directory", "min_iou"), [("wheat", "masks", 0.68), ("komatsuna", "leaves", 0.91)]
)
def test_growth_on_plants(tmp_path, public_data, name, mask_directory, min_iou):
    directory, ious = public_data / f"plants/{name}/test", []
    for path in sample_images(directory / "images", 3):
        phytolens.growth(path, output=tmp_path / path.stem)
        predicted = np.array(Image.open(tmp_path / f"{path.stem}/masks/{path.stem}.png")) > 0
        mask = Image.open(directory / f"{mask_directory}/{path.stem}.png")
        labelled = np.array(mask.convert("RGB")).any(axis=2)
        ious.append((predicted & labelled).sum() / (predicted | labelled).sum())
    assert np.mean(ious) > min_iou
