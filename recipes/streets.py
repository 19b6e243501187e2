"""From public data to a `streets` model, which replaces the bundled one.

python -m recipes.streets DATA ADE20K WORK
"""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from phytolens.core.spec import ModelSpec
from phytolens.networks.catalogue import build_network
from recipes import dense_training as dense
from recipes.streets_data import (
    ALLOWED_CLASSES,
    CLASSES,
    LABEL_SETS,
    VEGETATION,
    LabelledPhoto,
    list_photos,
    select_labels,
)

WEIGHTS_DIRECTORY = Path(__file__).parents[1] / "src/phytolens/weights"
IMAGE_SIDE = 640
OPTIONS = {"encoder": "convnext_tiny.fb_in22k_ft_in1k", "width": 96, "drop_path": 0.1}
SPEC = ModelSpec("segmenter", "class_map", CLASSES, OPTIONS, image_side=IMAGE_SIDE)
CROP_SIZE = (480, 384)
SUBSET_FRACTIONS = {"street": 0.57, "park": 0.19, "camvid": 0.24}
"""Of the crops."""
RARE_CLASSES = ("grass", "shrub", "water", "ground", "fence", "pedestrian", "bicyclist")
"""Photos and crops that show these are sampled more often."""
VIEW_FRACTIONS = {"flat": 0.8, "fisheye": 0.05, "panorama": 0.07, "sky": 0.04, "terrain": 0.04}
"""`sky` and `terrain` are close-ups without context, as at a panorama's poles or before a cliff."""


def read_sample(photo: LabelledPhoto) -> np.ndarray:
    """Return RGB and labels as four planes, with a longer side of `IMAGE_SIDE`."""
    flags = cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION
    pixels = cv2.cvtColor(cv2.imread(str(photo.image_path), flags), cv2.COLOR_BGR2RGB)
    scale = IMAGE_SIDE / max(pixels.shape)
    size = [round(length * scale) for length in pixels.shape[1::-1]]
    pixels = cv2.resize(
        pixels, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
    )
    labels = cv2.resize(photo.read_labels(), size, interpolation=cv2.INTER_NEAREST_EXACT)
    return np.dstack([pixels, labels])


def read_samples(photos: list[LabelledPhoto]) -> list[np.ndarray]:
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(read_sample, photos))


class CropSampler:
    """Draws augmented crops with their labels."""

    def __init__(self, subsets: dict[str, list[LabelledPhoto]]) -> None:
        self.rng = np.random.default_rng(0)
        samples = read_samples([photo for photos in subsets.values() for photo in photos])
        self.bank = dense.ImageBank(samples, IMAGE_SIDE)
        cell = dense.FOCUS_CELL
        self.coarse_labels = [sample[::cell, ::cell, 3].copy() for sample in samples]
        terrain = select_labels(("ground", "water"))
        self.focus_weights = {"sky": select_labels(("sky",)), "terrain": terrain}
        self.default_focus = 1 + 4 * select_labels(RARE_CLASSES)
        subset_names = np.array([name for name, photos in subsets.items() for _ in photos])
        weights = self.measure_coverage(self.default_focus + 4 * terrain)
        for name in subsets:
            members = subset_names == name
            weights[members] *= SUBSET_FRACTIONS[name] / weights[members].sum()
        self.photo_weights = dict.fromkeys(VIEW_FRACTIONS, weights) | {
            view: self.measure_coverage(focus) + 1e-9 for view, focus in self.focus_weights.items()
        }
        self.offsets = dense.build_offsets(*CROP_SIZE)
        self.recoloured_labels = [
            dense.to_device(np.float32(select_labels(names)))
            for names in (VEGETATION, ("ground",), ("grass", "ground"))
        ]

    def measure_coverage(self, label_weights: np.ndarray) -> np.ndarray:
        return np.array([label_weights[labels].mean() for labels in self.coarse_labels])

    def draw_batch(self, count: int) -> tuple[Tensor, Tensor]:
        """Return (B, 3, H, W) images between 0 and 1, and (B, H, W) labels."""
        rng = self.rng
        views = rng.choice(list(VIEW_FRACTIONS), count, p=list(VIEW_FRACTIONS.values()))
        indices, centres = np.zeros(count, np.int64), np.zeros((count, 2))
        for row, view in enumerate(views):
            weights = self.photo_weights[view]
            indices[row] = rng.choice(len(weights), p=weights / weights.sum())
            focus = self.focus_weights.get(view, self.default_focus)
            centres[row] = dense.draw_focus_point(rng, focus[self.coarse_labels[indices[row]]])
        fisheye, panorama = views == "fisheye", views == "panorama"
        close_up = np.isin(views, list(self.focus_weights))

        zoom = dense.draw_log_uniform(rng, 0.72, 1.6, count)
        zoom[close_up] = dense.draw_log_uniform(rng, 1.6, 4, count)[close_up]
        stretch = np.exp(rng.normal(0, 0.08, count) + (views == "sky") * rng.uniform(0, 1.2, count))
        zooms = np.column_stack([zoom * stretch, zoom])
        centres = dense.clamp_centres(centres, self.bank.sizes[indices], CROP_SIZE / zooms)
        zooms[:, 0] *= rng.choice([-1, 1], count)
        angles = rng.normal(0, 0.07, count) * (rng.random(count) < 0.4)
        angles += fisheye * rng.uniform(-np.pi, np.pi, count) * (rng.random(count) < 0.7)

        x, y = self.offsets
        squared_radius = (x**2 + y**2) / (CROP_SIZE[0] / 2) ** 2
        barrel = 1 + dense.to_sample_values(fisheye * rng.uniform(0.1, 0.6, count)) * squared_radius
        # An equirectangular image widens towards the zenith, and bends horizontal lines.
        taper = dense.to_sample_values(panorama * rng.uniform(0.3, 0.95, count))
        widening = 1 - taper * (y.clamp(max=0) / (CROP_SIZE[1] / 2)) ** 2
        bend = 1 + taper * (x / CROP_SIZE[0] * 2) ** 2 / 2
        positions = dense.transform_offsets(
            x * barrel * widening, y * barrel * bend, angles, zooms, centres
        )
        images, labels = self.bank.sample_crops(indices, positions, "zeros")
        images, labels = self.change_season(images, labels.long())
        inside = squared_radius < dense.to_sample_values(np.where(fisheye, 0.9, np.inf))
        return dense.augment_colours(rng, images) * inside, (labels * inside)[:, 0]

    def change_season(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Add autumn foliage, sand or red rock, and snow, which counts as `ground`."""
        rng, count = self.rng, len(images)
        vegetation, ground, open_land = (lookup[labels] for lookup in self.recoloured_labels)
        patches = (dense.draw_smooth_noise(images, 5) * 2 + 0.7).clamp(0, 1)
        snow = dense.to_sample_values(rng.random(count) < 0.04)
        autumn = patches * dense.to_sample_values(rng.random(count) < 0.07)
        desert = dense.to_sample_values((rng.random(count) < 0.25) * rng.uniform(0.5, 1, count))
        for region, opacity, ranges in (
            (vegetation, autumn, ((5, 55), (0.35, 0.8), (0.25, 0.65))),
            (ground, desert, ((12, 45), (0.15, 0.65), (0.3, 0.8))),
        ):
            colours = dense.convert_hsv(*(rng.uniform(*limits, count) for limits in ranges))
            images = dense.recolour_region(images, region, colours, opacity)
        shading = functional.avg_pool2d(images.mean(1, keepdim=True), 5, 1, 2) * 0.45
        white = dense.convert_hsv(
            np.full(count, 220), rng.uniform(0, 0.15, count), rng.uniform(0.5, 0.75, count)
        )
        snow_cover = snow * open_land > 0
        images = torch.where(snow_cover, shading + dense.to_sample_values(white), images)
        return images, labels.masked_fill(snow_cover, LABEL_SETS.index(("ground",)))


def compute_set_loss(scores: Tensor, allowed: Tensor) -> Tensor:
    """Return the negative log of the summed probability of the `allowed` classes, plus Dice.

    `scores` and the boolean `allowed` are (B, C, H, W). A pixel that allows no class is ignored.
    """
    valid = allowed.any(1, keepdim=True)
    log_probabilities = scores.log_softmax(1)
    allowed_logs = log_probabilities.masked_fill(~allowed, -1e4)
    likelihood_loss = -(allowed_logs.logsumexp(1, keepdim=True) * valid).sum()
    target = allowed_logs.detach().softmax(1) * valid
    probabilities = log_probabilities.exp() * valid
    overlap, area = (probabilities * target).sum((0, 2, 3)), target.sum((0, 2, 3))
    dice_loss = 1 - 2 * overlap / (probabilities.sum((0, 2, 3)) + area + 1)
    present = area > 50
    dice_loss = (dice_loss * present).sum() / present.sum().clamp(min=1)
    return likelihood_loss / valid.sum().clamp(min=1) + 0.5 * dice_loss


def count_confusions(network: nn.Module, bank: dense.ImageBank) -> np.ndarray:
    """Return pixel counts by photo, label and predicted class."""
    counts = []
    padding = dense.to_sample_values(np.array([SPEC.mean]) / 255)
    for planes in bank.planes.permute(0, 3, 1, 2).split(4):
        images = torch.where(planes.amax(1, keepdim=True) > 0, planes[:, :3] / 255, padding)
        scores = dense.run_network(network, images, SPEC.mean, SPEC.std)["class_scores"]
        predicted = functional.interpolate(scores, scale_factor=4.0, mode="bilinear").argmax(1)
        pairs = (planes[:, 3].long() * len(CLASSES) + predicted).flatten(1)
        counts += [row.bincount(minlength=ALLOWED_CLASSES.size) for row in pairs]
    return torch.stack(counts).cpu().numpy().reshape(-1, *ALLOWED_CLASSES.shape)


def validate_network(network: nn.Module, banks: dict[str, dense.ImageBank]) -> dict[str, float]:
    scores = {}
    for name, bank in banks.items():
        counts = count_confusions(network, bank)[:, 1:]
        predicted = counts[:, :, np.isin(CLASSES, VEGETATION)].sum((1, 2))
        labelled = counts[:, select_labels(VEGETATION)[1:]].sum((1, 2))
        scores[f"{name}_green_error"] = np.mean(abs(predicted - labelled) / counts.sum((1, 2)))
        scores[f"{name}_accuracy"] = (counts * ALLOWED_CLASSES[1:]).sum() / counts.sum()
    return scores


def train_network(
    network: nn.Module,
    data_directory: Path,
    ade20k_directory: Path,
    weights_path: Path,
    deadline: float,
    batch_size: int,
    photo_limit: int | None = None,
) -> None:
    training, validation = (
        {
            name: photos[:photo_limit]
            for name, photos in list_photos(data_directory, ade20k_directory, split).items()
        }
        for split in ("train", "val")
    )
    sampler = CropSampler(training)
    banks = {
        name: dense.ImageBank(read_samples(photos), IMAGE_SIDE)
        for name, photos in validation.items()
    }
    allowed_classes = dense.to_device(ALLOWED_CLASSES)

    def compute_loss() -> Tensor:
        images, labels = sampler.draw_batch(batch_size)
        scores = dense.run_network(network, images, SPEC.mean, SPEC.std)["class_scores"]
        scores = functional.interpolate(scores, scale_factor=4.0, mode="bilinear")
        # One pixel of each 2x2 block, at a random offset, makes the loss four times as cheap.
        row, column = sampler.rng.integers(2, size=2).tolist()
        allowed = allowed_classes[labels[:, row::2, column::2]].permute(0, 3, 1, 2).contiguous()
        return compute_set_loss(scores[:, :, row::2, column::2], allowed)

    dense.train_until(
        deadline,
        network,
        compute_loss,
        lambda: validate_network(network, banks),
        weights_path,
        learning_rate=2e-3,
        encoder_learning_rate=2e-4,
    )


def main(
    data_directory: Path,
    ade20k_directory: Path,
    work_directory: Path,
    /,
    *,
    step: Literal["all", "train", "export"] = "all",
    minutes: float = 5,
    batch_size: int = 16,
    photo_limit: int | None = None,
    model: Path = WEIGHTS_DIRECTORY / "streets.onnx",
) -> None:
    """Train the street model, on a GPU if there is one, and export it in int8.

    Parameters
    ----------
    data_directory
        The directory of public data sets.
    ade20k_directory
        The directory that holds `ADEChallengeData2016`.
    work_directory
        The directory for the trained weights.
    minutes
        The duration of training. The default is meant for a GPU; a CPU needs many hours.
    photo_limit
        Use this many photos of each subset, for a trial.
    model
        The model file to write. It embeds weights/streets.md, so update that card first.
    """
    from phytolens.training.export import export

    work_directory.mkdir(parents=True, exist_ok=True)
    weights_path = work_directory / "streets.safetensors"
    network = build_network(SPEC.network, len(CLASSES), pretrained=step != "export", **OPTIONS)
    if step != "export":
        deadline = time.time() + 60 * minutes
        directories = data_directory, ade20k_directory
        train_network(network, *directories, weights_path, deadline, batch_size, photo_limit)
    if step != "train":
        network.load_state_dict(load_file(weights_path))
        subsets = list_photos(data_directory, ade20k_directory, "train").values()
        photos = [
            photo for photos in subsets for photo in photos[:: len(photos) // 8][:photo_limit]
        ]
        card = (WEIGHTS_DIRECTORY / "streets.md").read_text(encoding="utf-8")
        calibration = [sample[..., :3] for sample in read_samples(photos)]
        export(network, replace(SPEC, card=card), model, calibration)


if __name__ == "__main__":
    import cyclopts

    cyclopts.run(main)
