"""From a model's outlines and part scores to one tree and one part for each pixel."""

from dataclasses import dataclass

import cv2
import numpy as np

from phytolens.core.masks import rasterize
from phytolens.core.objects import Objects

CROWN, TRUNK = 1, 2
MAX_OVERLAP_FRACTION = 0.7
"""An outline with a larger fraction inside higher-scoring ones is a duplicate."""
MIN_COMPONENT_FRACTION = 0.05
MIN_INSIDE_FRACTION = 0.4
LONE_TRUNK_HEIGHT = 0.5
"""A trunk outside every outline is a tree if it spans this fraction of the frame's height."""


@dataclass(frozen=True, eq=False)
class TreeMasks:
    """Tree n has the id n + 1, and the photo's subject comes first."""

    objects: Objects
    ids: np.ndarray
    parts: np.ndarray


def compute_trunk_margin(part_scores: np.ndarray, width: int, height: int) -> np.ndarray:
    """Return the trunk logit minus the best other, upsampled for sub-pixel edges."""
    others = np.maximum(part_scores[..., 0], part_scores[..., CROWN])
    return cv2.resize(part_scores[..., TRUNK] - others, (width, height))


def separate_trees(objects: Objects, trunk_margin: np.ndarray, lone_trunks: bool) -> TreeMasks:
    """Assign each pixel to a tree and a part.

    `objects` are in the pixels of `trunk_margin`. With `lone_trunks`, a trunk alone can be a tree.
    """
    objects, ids = _rasterize_instances(objects, *trunk_margin.shape[::-1])
    trunk = trunk_margin > 0
    count, components, stats, _ = cv2.connectedComponentsWithStats(trunk.view(np.uint8))
    for component in range(1, count):
        left, top, width, height = stats[component, :4]
        window = np.s_[top : top + height, left : left + width]
        in_component, box = (
            components[window] == component,
            np.array([left, top, left + width, top + height]),
        )
        owner = _find_owner(ids[window][in_component], box, objects)
        if not owner and lone_trunks and height > LONE_TRUNK_HEIGHT * len(trunk_margin):
            score = np.mean(1 / (1 + np.exp(-trunk_margin[window][in_component])))
            # Half its pixels' confidence, which is on the scale of the detector's scores.
            objects = Objects.concatenate([objects, Objects.from_boxes(box, [score / 2])])
            ids[window][in_component] = len(objects)
        elif owner:
            ids[window][in_component & (ids[window] == 0)] = owner
    return _clean_instances(objects, ids, trunk)


def _rasterize_instances(objects: Objects, width: int, height: int) -> tuple[Objects, np.ndarray]:
    """Drop duplicates and rasterise. In an overlap, the tree with the lower base is in front."""
    objects = objects[np.argsort(-objects.scores, kind="stable")]
    ids = np.zeros((height, width), np.int32)
    bottoms, retained = np.full(len(objects) + 1, -np.inf), []
    for index, shape in enumerate(objects.shapes()):
        mask = rasterize(shape, width, height)
        owners = ids[mask]
        if len(owners) and np.mean(owners > 0) <= MAX_OVERLAP_FRACTION:
            retained.append(index)
            bottom = bottoms[len(retained)] = objects.boxes[index, 3]
            ids[mask] = np.where(bottom > bottoms[owners] + 0.02 * height, len(retained), owners)
    return objects[np.array(retained, int)], ids


def _find_owner(ids: np.ndarray, box: np.ndarray, objects: Objects) -> int:
    """Return the id of the tree that a connected trunk component belongs to, or 0."""
    fractions = np.bincount(ids, minlength=len(objects) + 2)[1:] / len(ids)
    if fractions.sum() >= MIN_INSIDE_FRACTION:
        return int(fractions.argmax()) + 1
    # A coarse outline may miss a thin stem, which then stands under the middle of its box.
    offsets = np.abs((box[0] + box[2]) / 2 - objects.centres[:, 0]) / objects.sizes[:, 0]
    gaps = np.abs(box[3] - objects.boxes[:, 3]) / objects.sizes[:, 1]
    starts_within = (objects.boxes[:, 1] < box[1]) & (box[1] < objects.boxes[:, 3])
    costs = np.where((offsets < 0.25) & (gaps < 0.15) & starts_within, offsets + gaps, np.inf)
    return int(costs.argmin()) + 1 if np.isfinite(costs).any() else 0


def _clean_instances(objects: Objects, ids: np.ndarray, trunk: np.ndarray) -> TreeMasks:
    """Remove slivers and small components, refit the boxes, and order the trees by prominence."""
    height, width = ids.shape
    kernel = np.ones((max(ids.shape) // 160 * 2 + 1,) * 2, np.uint8)
    beside_trunk = cv2.dilate(trunk.view(np.uint8), kernel).view(bool)
    boxes, masks = np.zeros((len(objects), 4)), []
    for index in range(len(objects)):
        left, top, columns, rows = cv2.boundingRect((ids == index + 1).view(np.uint8))
        window = np.s_[top : top + rows, left : left + columns]
        mask = ids[window] == index + 1
        if mask.size:
            mask = _remove_fragments(mask, trunk[window], beside_trunk[window], kernel)
            x, y, columns, rows = cv2.boundingRect(mask.view(np.uint8))
            boxes[index] = left + x, top + y, left + x + columns, top + y + rows
        masks.append((window, mask))
    objects = Objects(boxes, objects.scores, objects.classes)
    order = np.argsort(-_compute_prominence(objects, width, height), kind="stable")
    order = order[objects.sizes[order, 0] > 0]
    ids = np.zeros_like(ids, np.min_scalar_type(len(order)))
    for tree, index in enumerate(order, 1):
        window, mask = masks[index]
        ids[window][mask] = tree
    return TreeMasks(objects[order], ids, (ids > 0) * (trunk + np.uint8(CROWN)))


def _remove_fragments(
    mask: np.ndarray, trunk: np.ndarray, beside_trunk: np.ndarray, kernel: np.ndarray
) -> np.ndarray:
    crown, trunk = mask & ~trunk, mask & trunk
    if trunk.any():
        # An outline is coarser than the trunk mask; its excess along the trunk is not crown.
        opened = cv2.morphologyEx(crown.view(np.uint8), cv2.MORPH_OPEN, kernel, borderValue=0)
        mask = trunk | (crown & (opened.view(bool) | ~beside_trunk))
    count, components, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    areas = stats[:, cv2.CC_STAT_AREA]
    trunk_areas = np.bincount(components[trunk], minlength=count)
    retained = (areas >= MIN_COMPONENT_FRACTION * areas[1:].max(initial=0)) | (
        trunk_areas > MIN_COMPONENT_FRACTION * trunk_areas.max()
    )
    return mask & retained[components]


def _compute_prominence(objects: Objects, width: int, height: int) -> np.ndarray:
    """Score each tree as the photo's subject: central, large, and nearer (so lower) than others."""
    off_centre = objects.centres[:, 0] / width - 0.5
    above_bottom = 1 - objects.boxes[:, 3] / height
    size = objects.sizes[:, 1] / height
    return np.sqrt(objects.scores) * size * np.exp(-((off_centre / 0.3) ** 2) - 2 * above_bottom)
