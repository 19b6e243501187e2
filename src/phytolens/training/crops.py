"""Random crops of examples, with transformed labels, collated into batches."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
import shapely
import torch
from torch import Tensor
from torch.utils.data import Dataset

from phytolens.core.boxes import box_areas
from phytolens.core.class_map import UNKNOWN
from phytolens.core.masks import rasterize
from phytolens.core.objects import Objects, ellipse_rings
from phytolens.core.sample import Example
from phytolens.core.spec import ModelSpec
from phytolens.networks.base import Targets
from phytolens.training.recipe import Augmentation, Recipe

RING_POINTS = 32
MIN_VISIBLE = 0.3  # An object with less of its box in the crop is an ignore region.
MIN_SIDE = 2.0
MIN_MOSAIC_SIDE = 56
MIN_DIRECT_SCALE = 0.6


class Crop(NamedTuple):
    pixels: np.ndarray
    valid_mask: np.ndarray
    objects: Objects
    rings: np.ndarray
    masks: np.ndarray | None
    class_map: np.ndarray | None


class Batches(Dataset[tuple[Tensor, dict[str, Any]]]):
    """Batch number n is the same whatever process draws it, and in whatever order."""

    def __init__(self, examples: Sequence[Example], spec: ModelSpec, recipe: Recipe) -> None:
        self.examples, self.spec, self.recipe = examples, spec, recipe
        weights = np.array([example.weight for example in examples], dtype=float)
        self.probabilities = weights / weights.sum()
        # Examples that differ only in scale share their objects.
        distinct = {id(example.objects): example.objects or Objects.empty() for example in examples}
        rings = {key: _sample_rings(objects) for key, objects in distinct.items()}
        self.rings = [rings[id(example.objects)] for example in examples]

    def __getitem__(self, step: int) -> tuple[Tensor, dict[str, Any]]:
        """(B, H, W, 3) uint8 pixels, and the fields of `Targets`."""
        random = np.random.default_rng([self.recipe.seed, step])
        indices = random.choice(len(self.examples), self.recipe.batch, p=self.probabilities)
        draw = self.draw_mosaic if self.recipe.augmentation.mosaic else self.crop
        crops = [draw(index, random) for index in indices]
        return _stack([crop.pixels for crop in crops]), _collate_targets(crops)

    def crop(self, index: int, random: np.random.Generator) -> Crop:
        linear = _draw_linear_transform(self.recipe.augmentation, random)
        return self._render(index, linear, self.recipe.crop, random)

    def draw_mosaic(self, index: int, random: np.random.Generator) -> Crop:
        """A crop that starts with example `index`, and has other examples where that one ends."""
        width, height = self.recipe.crop
        pixels = np.full((height, width, 3), self.spec.mean, np.uint8)
        valid_mask = np.ones((height, width), bool)
        class_map = np.full((height, width), UNKNOWN, np.uint8)
        objects, rings = [], []
        regions = [(0, 0, width, height)]
        while regions:
            left, top, right, bottom = regions.pop()
            example = self.examples[index]
            linear = _draw_linear_transform(self.recipe.augmentation, random)
            extent = example.scale * np.sqrt(linear**2 @ np.square(example.pixels.shape[1::-1]))
            x, y = min(right, left + int(extent[0])), min(bottom, top + int(extent[1]))
            part = self._render(index, linear, (x - left, y - top), random)
            pixels[top:y, left:x], valid_mask[top:y, left:x] = part.pixels, part.valid_mask
            if part.class_map is not None:
                class_map[top:y, left:x] = part.class_map
            objects.append(part.objects.transformed(offset=(left, top)))
            rings.append(part.rings + np.array([left, top]))
            remainders = [(x, top, right, y), (left, y, right, bottom)]
            regions += [r for r in remainders if min(r[2] - r[0], r[3] - r[1]) >= MIN_MOSAIC_SIDE]
            index = random.choice(len(self.examples), p=self.probabilities)
        return Crop(
            pixels, valid_mask, Objects.concatenate(objects), np.concatenate(rings), None, class_map
        )

    def _render(
        self, index: int, linear: np.ndarray, size: tuple[int, int], random: np.random.Generator
    ) -> Crop:
        example = self.examples[index]
        matrix = _draw_translation(example.pixels.shape, size, linear * example.scale, random)
        pixels = _warp_pixels(example.pixels, matrix, size, self.spec.mean)
        valid_mask = np.ones(size[::-1], bool)
        if example.valid_mask is not None:
            valid_mask = _warp(example.valid_mask.view(np.uint8), matrix, size, 1).view(bool)
        class_map = None
        if example.class_map is not None:
            class_map = _warp(example.class_map.indices, matrix, size, UNKNOWN)
        elif self.spec.part_classes:
            class_map = np.full(size[::-1], UNKNOWN, np.uint8)

        objects = example.objects or Objects.empty()
        box_rings, outline_rings = self.rings[index]
        xs, ys = (box_rings @ row[:2] + row[2] for row in matrix)
        unclipped = np.stack([xs.min(1), ys.min(1), xs.max(1), ys.max(1)], 1)
        boxes = np.clip(unclipped, 0, size * 2)
        visible = box_areas(boxes) / np.maximum(box_areas(unclipped), 1e-9)
        # A huge object that fills much of the crop remains a label.
        valid = (visible >= MIN_VISIBLE) | (box_areas(boxes) > 0.1 * size[0] * size[1])
        valid &= (boxes[:, 2:] - boxes[:, :2]).min(1) >= MIN_SIDE
        for left, top, right, bottom in boxes[~valid & (visible > 0)].round().astype(int):
            valid_mask[top:bottom, left:right] = False
        masks = None
        if self.spec.task == "instances":
            masks = _rasterize_masks(objects[valid], matrix, size)
            filled = masks.any((1, 2))
            valid[valid], masks = filled, masks[filled]
            boxes[valid] = _compute_mask_boxes(masks)
        transformed = Objects(boxes, objects.scores, objects.classes)
        rings = outline_rings[valid] @ matrix[:, :2].T + matrix[:, 2]
        rings[visible[valid] < 0.95] = np.nan
        return Crop(pixels, valid_mask, transformed[valid], rings, masks, class_map)


def build_targets(device: torch.device, fields: dict[str, Any], weights: Tensor | None) -> Targets:
    def to_device(value: Any) -> Any:
        if isinstance(value, list):
            return [to_device(item) for item in value]
        return value.to(device, non_blocking=True)

    targets = Targets(**{name: to_device(value) for name, value in fields.items()})
    targets.class_weights = weights
    if targets.class_map is not None:
        targets.class_map = targets.class_map.long()
    return targets


def _sample_rings(objects: Objects) -> tuple[np.ndarray, np.ndarray]:
    """Points around each object that span its box, and points on its outline, or NaN.

    A box alone gets its ellipse, whose bounds fit a turned object better than the corners do.
    """
    rings = ellipse_rings(objects.boxes, RING_POINTS)
    outline_rings = np.full_like(rings, np.nan)
    if objects.outlines is None:
        return rings, outline_rings
    outlined = shapely.area(objects.outlines) > 0
    outlines, boxes = objects.outlines[outlined], objects.boxes[outlined, None]
    single = shapely.get_type_id(outlines) == shapely.GeometryType.POLYGON
    borders = shapely.get_exterior_ring(np.where(single, outlines, shapely.convex_hull(outlines)))
    along = np.arange(RING_POINTS) / RING_POINTS
    points = shapely.line_interpolate_point(borders[:, None], along, normalized=True)
    points = shapely.get_coordinates(points).reshape(-1, RING_POINTS, 2)
    low, high = points.min(1, keepdims=True), points.max(1, keepdims=True)
    fractions = (points - low) / np.maximum(high - low, 1e-9)
    rings[outlined] = boxes[..., :2] + fractions * (boxes[..., 2:] - boxes[..., :2])
    outline_rings[outlined] = points
    return rings, outline_rings


def _draw_linear_transform(augmentation: Augmentation, random: np.random.Generator) -> np.ndarray:
    """A random 2×2 matrix of scale, flip and rotation."""
    scale = math.exp(random.uniform(*np.log(augmentation.scale)))
    stretch = math.exp(random.uniform(-augmentation.stretch, augmentation.stretch) / 2)
    mirror = -1 if augmentation.flip and random.random() < 0.5 else 1
    degrees = random.uniform(-augmentation.rotation_deg, augmentation.rotation_deg) * (
        random.random() < 0.5
    )
    degrees += 90 * random.integers(4) * augmentation.overhead
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return np.array([[cos, -sin], [sin, cos]]) * [mirror * scale * stretch, scale / stretch]


def _draw_translation(
    shape: tuple[int, ...], size: tuple[int, int], linear: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """The 2×3 matrix from an image's coordinates to those of a crop at a random position."""
    extent = np.array([shape[1], shape[0]], dtype=float)
    footprint = np.abs(np.array(size) @ np.abs(np.linalg.inv(linear)).T)
    # Drawn from a wider range and clipped, so that edges are sampled as often as the centre.
    slack = np.abs(extent - footprint) / 2
    centre = extent / 2 + np.clip(random.uniform(-1, 1, 2) * (slack + footprint / 8), -slack, slack)
    return np.column_stack([linear, np.round(np.array(size) / 2 - linear @ centre)])


def _warp_pixels(
    pixels: np.ndarray, matrix: np.ndarray, size: tuple[int, int], fill: tuple[float, ...]
) -> np.ndarray:
    """Bilinear warp, supersampled where it reduces the image enough to alias."""
    if abs(np.linalg.det(matrix[:, :2])) > MIN_DIRECT_SCALE**2:
        return _warp(pixels, matrix, size, fill, cv2.INTER_LINEAR)
    doubled = _warp(pixels, 2 * matrix, (2 * size[0], 2 * size[1]), fill, cv2.INTER_LINEAR)
    return cv2.resize(doubled, size, interpolation=cv2.INTER_AREA)


def _warp(
    image: np.ndarray,
    matrix: np.ndarray,
    size: tuple[int, int],
    fill: Any,
    interpolation: int = cv2.INTER_NEAREST,
) -> np.ndarray:
    # OpenCV puts whole coordinates at pixel centres; labels put them at pixel corners.
    centred = matrix.copy()
    centred[:, 2] += matrix[:, :2].sum(1) / 2 - 0.5
    return cv2.warpAffine(image, centred, size, flags=interpolation, borderValue=fill)


def _rasterize_masks(objects: Objects, matrix: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    shapes = shapely.transform(objects.shapes(), lambda xy: xy @ matrix[:, :2].T + matrix[:, 2])
    return np.array([rasterize(shape, *size) for shape in shapes], bool).reshape(-1, *size[::-1])


def _compute_mask_boxes(masks: np.ndarray) -> np.ndarray:
    boxes = np.array([cv2.boundingRect(mask.view(np.uint8)) for mask in masks]).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    return boxes


def _stack(arrays: list[Any]) -> Tensor:
    return torch.from_numpy(np.stack(arrays))


def _collate_targets(crops: list[Crop]) -> dict[str, Any]:
    max_count = max(1, *(len(crop.objects) for crop in crops))

    def pad(columns: list[np.ndarray], fill: Any, dtype: Any = np.float32) -> Tensor:
        table = np.full((len(crops), max_count, *columns[0].shape[1:]), fill, dtype)
        for row, column in zip(table, columns, strict=True):
            row[: len(column)] = column
        return torch.from_numpy(table)

    fields: dict[str, Any] = {
        "boxes": pad([crop.objects.boxes for crop in crops], [0, 0, 1, 1]),
        "classes": pad([crop.objects.classes for crop in crops], -1, np.int64),
        "confidence": pad([crop.objects.scores for crop in crops], 0),
        "rings": pad([crop.rings for crop in crops], np.nan),
        "valid_mask": _stack([crop.valid_mask for crop in crops]),
    }
    if crops[0].masks is not None:
        fields["masks"] = [torch.from_numpy(crop.masks) for crop in crops]
    if crops[0].class_map is not None:
        fields["class_map"] = _stack([crop.class_map for crop in crops])
    return fields
