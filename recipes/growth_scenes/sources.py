"""The photos that the `growth` model learns from, their split, and what scenes reuse of them."""

import csv
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import cv2
import numpy as np

from .canvas import SIDE, UNCOUNTED

Split = Literal["train", "val", "test"]
VEGANN_SPLITS = {"train": "Training", "val": "Validation", "test": "Test"}
WHEAT_VAL_PLOTS = slice(2, None, 7)
KOMATSUNA_VAL_PREFIX = "rgb_00_02"
"""One camera's photos of one plant. The other cameras' photos of that plant are trained on."""


@dataclass(frozen=True)
class Photo:
    pixels: np.ndarray
    labels: np.ndarray
    """0 for background, `UNCOUNTED`, or a leaf's label."""


@dataclass(frozen=True)
class Cutout:
    pixels: np.ndarray
    labels: np.ndarray

    @classmethod
    def extract(cls, pixels: np.ndarray, labels: np.ndarray) -> Cutout:
        """Crop to `labels`, and replace the rim, which holds the old background's colour."""
        left, top, width, height = cv2.boundingRect((labels > 0).view(np.uint8))
        window = np.s_[max(top - 4, 0) : top + height + 4, max(left - 4, 0) : left + width + 4]
        pixels, labels = pixels[window].astype(np.float32), labels[window]
        mask = (labels > 0).astype(np.float32)
        core = cv2.erode(mask, np.ones((3, 3), np.uint8))
        weights = (core + 0.01 * mask)[..., None]
        blurred = cv2.GaussianBlur(np.dstack([pixels * weights, weights]), (0, 0), 1.5)
        rim = blurred[..., :3] / (blurred[..., 3:] + 1e-9)
        return cls(np.where(core[..., None] > 0, pixels, rim).astype(np.uint8), labels)

    def warp(self, rng, centre, radius):
        """Return the pixels, opacity and labels of a scene-sized layer, at a random rotation."""
        pixels, labels = self.pixels, self.labels
        opacity = (labels > 0).astype(np.float32)
        scale = min(2 * radius / max(labels.shape), 3)
        if scale < 1:
            size = [max(round(side * scale), 2) for side in labels.shape[::-1]]
            pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
            opacity = cv2.resize(opacity, size, interpolation=cv2.INTER_AREA)
            labels = cv2.resize(labels, size, interpolation=cv2.INTER_NEAREST_EXACT)
        middle = np.array(labels.shape[::-1]) / 2
        matrix = cv2.getRotationMatrix2D(tuple(middle), rng.uniform(0, 360), max(scale, 1))
        matrix[:, 2] += centre - middle
        labels = cv2.warpAffine(labels, matrix, (SIDE, SIDE), flags=cv2.INTER_NEAREST)
        return (
            cv2.warpAffine(pixels, matrix, (SIDE, SIDE)).astype(np.float32),
            cv2.warpAffine(opacity, matrix, (SIDE, SIDE)),
            np.maximum(np.where(labels, labels, cv2.dilate(labels, None)), UNCOUNTED),
        )


@dataclass(frozen=True)
class SceneSources:
    photos: list[list[Photo]]
    plant_cutouts: list[list[Cutout]]
    """Like `photos`, in groups that are sampled equally often."""
    foliage_cutouts: list[Cutout]
    object_cutouts: list[Cutout]
    soils: list[np.ndarray]


def read_rgb(path: Path) -> np.ndarray:
    return cv2.cvtColor(cv2.imread(str(path)), cv2.COLOR_BGR2RGB)


def read_labels(path: Path) -> np.ndarray:
    """Read a binary mask or, from a directory called `leaves`, a colour for each leaf."""
    if path.parent.name != "leaves":
        return (cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) > 0).astype(np.uint16)
    colours = read_rgb(path).astype(np.int32) @ np.int32([1 << 16, 1 << 8, 1])
    labels = np.searchsorted(np.unique(colours[colours > 0]), colours) + UNCOUNTED + 1
    return (labels * (colours > 0)).astype(np.uint16)


def list_photos(
    data_directory: Path, vegann_directory: Path, split: Split
) -> dict[str, list[tuple[Path, Path]]]:
    """List the image and mask paths of `split` by data set."""
    root = vegann_directory / "data/origin"
    with (root / "VegAnn_dataset.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter=";"))
    names = [row["Name"] for row in rows if row["TVT-split1"] == VEGANN_SPLITS[split]]
    pairs = {"vegann": [(root / "images" / n, root / "annotations_original" / n) for n in names]}
    for name, mask_directory in (("wheat", "masks"), ("komatsuna", "leaves")):
        directory = data_directory / "plants" / name / ("test" if split == "test" else "train")
        paths = sorted((directory / "images").glob("*.jpg"))
        if split != "test":
            plots = sorted({path.stem.split("_")[0] + "_" for path in paths})
            prefixes = tuple(plots[WHEAT_VAL_PLOTS]) if name == "wheat" else KOMATSUNA_VAL_PREFIX
            paths = [path for path in paths if path.stem.startswith(prefixes) == (split == "val")]
        pairs[name] = [(path, directory / mask_directory / f"{path.stem}.png") for path in paths]
    return pairs


def read_photos(pairs: list[tuple[Path, Path]], side: int) -> list[Photo]:
    """Read square photos, resized to `side` pixels."""

    def read_photo(image_path: Path, mask_path: Path) -> Photo:
        pixels = cv2.resize(read_rgb(image_path), (side, side), interpolation=cv2.INTER_AREA)
        labels = read_labels(mask_path)
        return Photo(pixels, cv2.resize(labels, (side, side), None, 0, 0, cv2.INTER_NEAREST_EXACT))

    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(read_photo, *zip(*pairs, strict=True)))


def extract_components(pixels: np.ndarray, mask: np.ndarray, whole_only: bool) -> list[Cutout]:
    """Cut out the large components of `mask`; with `whole_only`, none that reaches the frame."""
    _, components, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    inside = (stats[:, :2] > 0).all(1) & (stats[:, :2] + stats[:, 2:4] < len(mask)).all(1)
    selected = np.flatnonzero((stats[:, 4] > 900) & (inside | (not whole_only)))
    return [
        Cutout.extract(pixels, (components == index).astype(np.uint16))
        for index in selected[selected > 0]
    ]


def extract_arabidopsis(data_directory: Path) -> list[Cutout]:
    """Cut out unlabelled rosettes, which a colour threshold separates from their grey netting."""
    cutouts = []
    paths = sorted((data_directory / "plants/series/arabidopsis-pots").glob("*.jpg"))
    for path in paths[6:]:  # The threshold loses the petioles of the youngest.
        pixels = read_rgb(path)
        green = (cv2.cvtColor(pixels, cv2.COLOR_RGB2LAB)[..., 1] < 117).astype(np.uint8)
        cutouts.append(Cutout.extract(pixels, cv2.medianBlur(green, 3).astype(np.uint16)))
    return cutouts


def extract_objects(photo: Photo) -> list[Cutout]:
    """Cut out the valves, caps and tray edges that stand on KOMATSUNA's white bench."""
    near_plant = cv2.dilate(photo.labels, np.ones((61, 61), np.uint8)) > 0
    dark = cv2.medianBlur(photo.pixels.min(axis=2), 7) < 150
    return extract_components(photo.pixels, dark & ~near_plant, whole_only=False)


def collect_sources(data_directory: Path, photos: dict[str, list[Photo]]) -> SceneSources:
    fields, pots = photos["vegann"], photos["komatsuna"]
    covers = [np.count_nonzero(photo.labels) / photo.labels.size for photo in fields]
    sparse = [photo for photo, cover in zip(fields, covers, strict=True) if 0.02 < cover < 0.4]
    seedlings = [
        cutout
        for photo in sparse[::2]
        for cutout in extract_components(photo.pixels, photo.labels > 0, whole_only=True)
    ]
    rosettes = [Cutout.extract(photo.pixels, photo.labels) for photo in pots]
    barest = [fields[index] for index in np.argsort(covers)[: len(fields) // 40 + 1]]
    return SceneSources(
        photos=[fields, pots],
        plant_cutouts=[rosettes, rosettes + seedlings, extract_arabidopsis(data_directory)],
        foliage_cutouts=[Cutout.extract(photo.pixels, photo.labels) for photo in sparse[1::6]],
        object_cutouts=[cutout for photo in pots for cutout in extract_objects(photo)],
        soils=[remove_plants(photo) for photo in barest],
    )


def remove_plants(photo: Photo) -> np.ndarray:
    """Cover the few plants of a field photo with soil from elsewhere in it."""
    pixels = photo.pixels.copy()
    covered = cv2.dilate(photo.labels, np.ones((9, 9), np.uint8)) > 0
    for turn_count in (1, 2, 3):
        replaceable = covered & ~np.rot90(covered, turn_count)
        pixels[replaceable] = np.rot90(pixels, turn_count)[replaceable]
        covered &= ~replaceable
    pixels[covered] = cv2.mean(pixels)[:3]
    return pixels
