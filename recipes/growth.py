"""From public data to a `growth` model, which replaces the bundled one.

python -m recipes.growth DATA VEGANN WORK
"""

import itertools
import multiprocessing.pool
import time
from collections import deque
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
from phytolens.networks.blocks import conv_bn_act
from phytolens.networks.segmenter import Segmenter
from recipes import dense_training as dense
from recipes.growth_scenes.canvas import SIDE, UNCOUNTED
from recipes.growth_scenes.scene import compose_scene
from recipes.growth_scenes.sources import (
    Photo,
    SceneSources,
    Split,
    collect_sources,
    list_photos,
    read_photos,
)

WEIGHTS_DIRECTORY = Path(__file__).parents[1] / "src/phytolens/weights"
MIN_SIDE = 704
OPTIONS = {"encoder": "mobilenetv3_large_100.ra_in1k", "width": 48}
SPEC = ModelSpec(
    "segmenter",
    "class_map",
    ("background", "plant"),
    OPTIONS | {"detail": True},
    side_limits=(MIN_SIDE, 2000),
)
CROP_SIDE = 320
STORED_SIDES = {"vegann": 384, "wheat": 350, "komatsuna": 480}
CROP_FRACTIONS = {"vegann": 0.34, "wheat": 0.13, "komatsuna": 0.1, "scenes": 0.43}
ZOOM_RANGES = {
    "vegann": (0.85, 2.5),
    "wheat": (1.4, 2.6),
    "komatsuna": (0.8, 2.4),
    "scenes": (0.85, 1.7),
}
RECOLOUR_PROBABILITIES = {"vegann": 0.12, "wheat": 0.05, "komatsuna": 0.3, "scenes": 0}
SCENES_PER_TASK = 4
PEAK_THRESHOLD = 0.4

_worker_sources: list[SceneSources] = []


class LeafSegmenter(Segmenter):
    """Adds `leaf_centres`: (B, 1, H / 4, W / 4) logits, which are meaningful on plants only.

    This head is saved in the work directory, and is not part of the exported model.
    """

    def __init__(
        self, class_count: int, *, pretrained: bool = False, encoder: str, width: int
    ) -> None:
        super().__init__(
            class_count, pretrained=pretrained, encoder=encoder, width=width, detail=True
        )
        self.centres = nn.Sequential(
            conv_bn_act(width, 32), conv_bn_act(32, 32, dilation=2), nn.Conv2d(32, 1, 1)
        )

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        features = self.backbone(images)
        return {"class_scores": self.head(features, images), "leaf_centres": self.centres(features)}


def encode_sample(pixels: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return five planes: RGB, the plant mask, and a heat map of leaf centres.

    The heat map runs from 1 to 255 on labelled leaves, and is 0 elsewhere.
    """
    heat = np.zeros(labels.shape, np.uint8)
    rows, columns = np.nonzero(labels > UNCOUNTED)
    if len(rows):
        leaves = labels[rows, columns]
        interior = cv2.erode(labels, None) == cv2.dilate(labels, None)
        distances = cv2.distanceTransform(interior.view(np.uint8), cv2.DIST_L2, 3)[rows, columns]
        # Weighting by the distance from the outline keeps a petiole from shifting the centre.
        weights = distances.astype(float) ** 3 + 0.01
        totals = np.bincount(leaves, weights) + 1e-9
        squared_distance = sum(
            (axis - (np.bincount(leaves, weights * axis) / totals)[leaves]) ** 2
            for axis in (rows, columns)
        )
        areas = np.bincount(leaves)[leaves]
        sigma = np.maximum(0.22 * np.sqrt(areas), 2.5)
        heat[rows, columns] = 1 + 254 * np.exp(-squared_distance / (2 * sigma**2)) * (areas > 12)
    return np.dstack([pixels, (labels > 0) * np.uint8(255), heat])


def compose_samples(first_seed: int) -> np.ndarray:
    seeds = range(first_seed, first_seed + SCENES_PER_TASK)
    return np.stack([encode_sample(*compose_scene(seed, _worker_sources[0])) for seed in seeds])


class SceneBuffer:
    """A ring buffer of scenes, which forked processes compose while the network trains."""

    def __init__(self, sources: SceneSources, capacity: int, worker_count: int) -> None:
        _worker_sources[:] = [sources]
        self.pool = multiprocessing.get_context("fork").Pool(worker_count)
        self.seeds = itertools.count(0, SCENES_PER_TASK)
        self.pending = deque(self.submit_task() for _ in range(4 * worker_count))
        self.bank = dense.ImageBank([np.zeros((1, 1, 5), np.uint8)] * capacity, SIDE)
        self.bank.sizes[:] = SIDE
        self.scene_count = 0
        self.pending[0].wait()

    def submit_task(self) -> multiprocessing.pool.AsyncResult:
        return self.pool.apply_async(compose_samples, (next(self.seeds),))

    def store_finished_scenes(self) -> int:
        """Store what is ready without waiting, and return how many slots of the bank are filled."""
        for _ in range(len(self.pending)):
            if self.pending[0].ready():
                start = self.scene_count % len(self.bank)
                scenes = dense.to_device(self.pending.popleft().get())
                self.bank.planes[start : start + SCENES_PER_TASK] = scenes
                self.scene_count += SCENES_PER_TASK
                self.pending.append(self.submit_task())
        return min(self.scene_count, len(self.bank))


class CropSampler:
    """Draws augmented crops with their plant masks and heat maps."""

    def __init__(self, samples: dict[str, list[np.ndarray]], scenes: SceneBuffer) -> None:
        self.rng, self.scenes = np.random.default_rng(0), scenes
        self.banks = {name: dense.ImageBank(samples[name], STORED_SIDES[name]) for name in samples}
        self.banks["scenes"] = scenes.bank
        self.offsets = dense.build_offsets(CROP_SIDE, CROP_SIDE)

    def draw_batch(self, batch_size: int) -> tuple[Tensor, Tensor, Tensor]:
        rng, parts, recoloured = self.rng, [], []
        for name, bank in self.banks.items():
            count = max(1, round(batch_size * CROP_FRACTIONS[name]))
            filled_count = self.scenes.store_finished_scenes() if name == "scenes" else len(bank)
            indices = rng.integers(filled_count, size=count)
            zooms = dense.draw_log_uniform(rng, *ZOOM_RANGES[name], count)[:, None]
            zooms = zooms * np.exp(rng.normal(0, 0.05, (count, 2)))
            centres = rng.uniform(0, bank.side, (count, 2))
            if name == "komatsuna":  # The plant is in the middle of a bare bench.
                centred = rng.random((count, 1)) < 0.7
                centres = np.where(centred, rng.normal(bank.side / 2, 35, (count, 2)), centres)
            centres = dense.clamp_centres(centres, bank.sizes[indices], CROP_SIDE / zooms)
            zooms[:, 0] *= rng.choice([-1, 1], count)
            angles = rng.integers(4, size=count) * np.pi / 2
            angles += rng.uniform(0, np.pi / 2, count) * (rng.random(count) < 0.4)
            positions = dense.transform_offsets(*self.offsets, angles, zooms, centres)
            parts.append(torch.cat(bank.sample_crops(indices, positions, "reflection"), 1))
            recoloured.extend(rng.random(count) < RECOLOUR_PROBABILITIES[name])
        images, plant, heat = torch.cat(parts).split([3, 1, 1], 1)
        images = recolour_leaves(rng, images, plant, np.array(recoloured))
        return dense.augment_colours(rng, images), plant, heat


def recolour_leaves(
    rng: np.random.Generator, images: Tensor, plant: Tensor, selected: np.ndarray
) -> Tensor:
    """Turn the plants of the `selected` images purple, brown or yellow, wholly or in patches."""
    count = len(images)
    hues = np.where(
        rng.random(count) < 0.45, rng.uniform(270, 365, count), rng.uniform(15, 60, count)
    )
    colours = dense.convert_hsv(hues, rng.uniform(0.3, 0.8, count), rng.uniform(0.2, 0.75, count))
    bias = dense.to_sample_values(rng.choice([0.3, 9], count))
    patches = (dense.draw_smooth_noise(images, 7) * 2 + bias).clamp(0, 1)
    return dense.recolour_region(images, plant, colours, patches * dense.to_sample_values(selected))


def compute_mask_loss(scores: Tensor, plant: Tensor) -> Tensor:
    """Return cross-entropy plus each crop's soft IoU loss, which gives seedlings their weight."""
    margin = scores[:, 1:] - scores[:, :1]
    probability = margin.sigmoid()
    overlap = (probability * plant).sum((1, 2, 3))
    union = (probability + plant).sum((1, 2, 3)) - overlap
    iou_loss = 1 - (overlap + 100) / (union + 100)
    return functional.binary_cross_entropy_with_logits(margin, plant) + 0.5 * iou_loss.mean()


def compute_centre_loss(logits: Tensor, heat: Tensor) -> Tensor:
    """Return the cross-entropy of the heat map on labelled leaves, averaged by crop."""
    weights = functional.avg_pool2d((heat > 0).float(), 4)
    target = functional.max_pool2d((heat - 1).clamp(min=0) / 254, 4)
    weights = weights * (1 + 2 * target)
    losses = functional.binary_cross_entropy_with_logits(logits, target, weights, reduction="none")
    return (losses.sum((1, 2, 3)) / (weights.sum((1, 2, 3)) + 30)).mean()


def count_leaves(logits: Tensor, plant: Tensor) -> Tensor:
    """Count the peaks of `leaf_centres` that lie on the full-size boolean mask `plant`."""
    heat = functional.avg_pool2d(logits, 3, 1, 1, count_include_pad=False).sigmoid()
    heat = heat * (functional.avg_pool2d(plant.float(), 4) > 0.5)
    peaks = (heat == functional.max_pool2d(heat, 3, 1, 1)) & (heat > PEAK_THRESHOLD)
    return peaks.sum((1, 2, 3))


def validate_network(
    network: nn.Module, banks: dict[str, dense.ImageBank], leaf_counts: np.ndarray
) -> dict[str, float]:
    scores = {}
    for name, bank in banks.items():
        ious, counts = [], []
        for planes in bank.planes.permute(0, 3, 1, 2).split(6):
            planes = functional.interpolate(planes[:, :4] / 255, MIN_SIDE, mode="bilinear")
            outputs = dense.run_network(network, planes[:, :3], SPEC.mean, SPEC.std)
            predicted = outputs["class_scores"][:, 1:] > outputs["class_scores"][:, :1]
            labelled = planes[:, 3:] > 0.5
            ious.append(
                (predicted & labelled).sum((1, 2, 3)) / (predicted | labelled).sum((1, 2, 3))
            )
            counts.append(count_leaves(outputs["leaf_centres"], predicted))
        scores[f"{name}_iou"] = torch.cat(ious).nanmean().item()
        if name == "komatsuna":
            scores["leaf_count_error"] = abs(torch.cat(counts).cpu().numpy() - leaf_counts).mean()
    return scores


def train_network(
    network: nn.Module,
    data_directory: Path,
    vegann_directory: Path,
    weights_path: Path,
    deadline: float,
    batch_size: int,
    worker_count: int,
    photo_limit: int | None = None,
) -> None:
    cv2.setNumThreads(0)  # OpenCV's thread pool does not survive a fork.
    training, validation = (
        read_split(data_directory, vegann_directory, split, photo_limit)
        for split in ("train", "val")
    )
    capacity = 64 * worker_count * SCENES_PER_TASK
    scenes = SceneBuffer(collect_sources(data_directory, training), capacity, worker_count)
    training_samples, validation_samples = (
        {name: [encode_sample(p.pixels, p.labels) for p in photos[name]] for name in photos}
        for photos in (training, validation)
    )
    sampler = CropSampler(training_samples, scenes)
    banks = {
        name: dense.ImageBank(validation_samples[name], STORED_SIDES[name]) for name in validation
    }
    leaf_counts = np.array([photo.labels.max() - UNCOUNTED for photo in validation["komatsuna"]])

    def compute_loss() -> Tensor:
        images, plant, heat = sampler.draw_batch(batch_size)
        outputs = dense.run_network(network, images, SPEC.mean, SPEC.std)
        mask_loss = compute_mask_loss(outputs["class_scores"], plant)
        return mask_loss + compute_centre_loss(outputs["leaf_centres"], heat)

    with scenes.pool:
        dense.train_until(
            deadline,
            network,
            compute_loss,
            lambda: validate_network(network, banks, leaf_counts),
            weights_path,
            learning_rate=3e-3,
            encoder_learning_rate=1e-3,
        )
    print(f"{scenes.scene_count} scenes composed")


def read_split(
    data_directory: Path, vegann_directory: Path, split: Split, photo_limit: int | None
) -> dict[str, list[Photo]]:
    """Read each data set's photos of `split`, or `photo_limit` of them at even intervals."""
    return {
        name: read_photos(
            pairs[:: -(-len(pairs) // (photo_limit or len(pairs)))], STORED_SIDES[name]
        )
        for name, pairs in list_photos(data_directory, vegann_directory, split).items()
    }


def main(
    data_directory: Path,
    vegann_directory: Path,
    work_directory: Path,
    /,
    *,
    step: Literal["all", "train", "export"] = "all",
    minutes: float = 5,
    batch_size: int = 32,
    workers: int = 8,
    photo_limit: int | None = None,
    model: Path = WEIGHTS_DIRECTORY / "growth.onnx",
) -> None:
    """Train the plant mask model, on a GPU if there is one, and export it in int8.

    Parameters
    ----------
    data_directory
        The directory of public data sets.
    vegann_directory
        The directory that holds VegAnn's `data/origin`.
    work_directory
        The directory for the trained weights.
    minutes
        The duration of training. The default is meant for a GPU; a CPU needs many hours.
    workers
        The number of processes that compose scenes.
    photo_limit
        Use this many photos of each data set, for a trial.
    model
        The model file to write. It embeds weights/growth.md, so update that card first.
    """

    from phytolens.training.export import export

    work_directory.mkdir(parents=True, exist_ok=True)
    weights_path = work_directory / "growth.safetensors"
    directories = data_directory, vegann_directory
    network = LeafSegmenter(len(SPEC.classes), pretrained=step != "export", **OPTIONS)
    if step != "export":
        deadline = time.time() + 60 * minutes
        train_network(
            network, *directories, weights_path, deadline, batch_size, workers, photo_limit
        )
    if step != "train":
        network.load_state_dict(load_file(weights_path))
        segmenter = Segmenter(len(SPEC.classes), **SPEC.options)
        segmenter.backbone, segmenter.head = network.backbone, network.head
        photos = read_split(*directories, "train", photo_limit or 40)
        sources = collect_sources(data_directory, photos)
        calibration = [compose_scene(seed, sources)[0] for seed in range(photo_limit or 40)]
        calibration += [photo.pixels for group in photos.values() for photo in group[::2]]
        calibration = [cv2.resize(pixels, None, fx=1.5, fy=1.5) for pixels in calibration]
        card = (WEIGHTS_DIRECTORY / "growth.md").read_text(encoding="utf-8")
        export(segmenter, replace(SPEC, card=card), model, calibration)


if __name__ == "__main__":
    import cyclopts

    cyclopts.run(main)
