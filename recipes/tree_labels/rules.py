"""From people's labels and the teachers' outputs to one labelled photo, dropping poor masks."""

from pathlib import Path

import cv2
import numpy as np

from phytolens.core.boxes import paired_iou
from phytolens.core.class_map import UNKNOWN
from phytolens.formats.images import resize
from phytolens.formats.records import Record, read_record
from recipes.tree_labels.labelled import (
    BACKGROUND,
    CROWN,
    TRUNK,
    LabelledPhoto,
    compute_envelope,
    get_bounds,
    morph,
)
from recipes.tree_labels.probe import extract_stem
from recipes.tree_labels.sources import Source

MIN_BOX_FIT = 0.62
MIN_AGREEMENT = 0.5
MIN_TRUNK_AGREEMENT = 0.4


def label(source: Source, directory: Path) -> LabelledPhoto:
    record = read_record(directory / f"{source.name}.npz")
    height, width = source.pixels.shape[:2]
    probabilities = resize(record["probabilities"], width, height) / np.float32(255)
    ids, parts = np.zeros((2, height, width), np.uint8)
    photo = LabelledPhoto(source.kind, source.pixels, ids, parts, np.ones_like(ids), source.name)
    if source.kind == "park":
        _label_boxes(photo, source.boxes, record, probabilities)
    elif source.kind == "street":
        _label_polygons(photo, source.masks, probabilities)
    else:
        _label_trunks(photo, source.masks[0], probabilities)
    # Foliage thick enough to be a tree that nobody labelled is not background.
    foliage = morph(probabilities[..., BACKGROUND] < 0.5, cv2.MORPH_OPEN, max(width, height) / 40)
    photo.valid_mask[foliage & (ids == 0)] = 0
    return photo


def _label_trunks(photo: LabelledPhoto, trunk: np.ndarray, probabilities: np.ndarray) -> None:
    photo.parts[probabilities[..., CROWN] > 0.5] = CROWN
    photo.parts[trunk] = TRUNK
    count, pieces, stats, _ = cv2.connectedComponentsWithStats(trunk.astype(np.uint8))
    areas, heights = stats[:, cv2.CC_STAT_AREA], stats[:, cv2.CC_STAT_HEIGHT]
    is_stem = (areas > 0.15 * areas[1:].max()) & (heights > 0.5 * heights[1:].max())
    is_stem[0] = False
    # Limbs that leaves or the frame part from their stem go to the nearest one.
    stems = np.flatnonzero(is_stem)
    gaps = [cv2.distanceTransform((pieces != s).astype(np.uint8), cv2.DIST_L2, 3) for s in stems]
    for piece in range(1, count):
        photo.ids[pieces == piece] = 1 + np.argmin([gap[pieces == piece].min() for gap in gaps])


def _label_polygons(
    photo: LabelledPhoto, masks: list[np.ndarray], probabilities: np.ndarray
) -> None:
    photo.parts[probabilities[..., CROWN] > 0.5] = UNKNOWN
    for tree, mask in enumerate(masks, 1):
        photo.ids[mask] = tree
        photo.parts[mask] = np.where(probabilities[..., TRUNK][mask] > 0.3, UNKNOWN, CROWN)
        photo.parts[extract_stem(mask) | (mask & (probabilities[..., TRUNK] > 0.7))] = TRUNK


def _label_boxes(
    photo: LabelledPhoto, boxes: np.ndarray, record: Record, probabilities: np.ndarray
) -> None:
    photo.parts[:] = UNKNOWN
    photo.parts[probabilities[..., BACKGROUND] > 0.8] = BACKGROUND
    photo.parts[probabilities[..., CROWN] > 0.8] = CROWN
    trunk = _select_trunk_masks(record, probabilities[..., TRUNK])
    owned = np.zeros_like(trunk)
    # Nearer trees stand lower in the frame, and are painted last.
    for index in np.argsort(boxes[:, 3]):
        left, top, right, bottom = boxes[index].round().astype(int).clip(0)
        inside = np.zeros_like(trunk)
        inside[max(0, top - 6) : bottom + 12, max(0, left - 6) : right + 6] = True
        candidates = _unpack(record["trees"][index], trunk.shape) & inside
        mask = _select_mask(
            candidates, record["quality"][index], boxes[index], inside, probabilities
        )
        if mask is None:
            photo.valid_mask[top:bottom, left:right] = 0
            continue
        own_trunk = _select_trunk_component(trunk & inside, morph(mask, cv2.MORPH_DILATE, 6))
        owned |= own_trunk
        photo.ids[mask | own_trunk] = index + 1
        photo.parts[mask & (probabilities[..., CROWN] > 0.4)] = CROWN
    photo.parts[morph(probabilities[..., TRUNK] > 0.2, cv2.MORPH_DILATE, 2)] = UNKNOWN
    beside = morph(owned, cv2.MORPH_DILATE, 8) & (probabilities[..., TRUNK] < 0.5)
    photo.parts[beside] = probabilities[beside][:, :TRUNK].argmax(1)
    photo.parts[owned] = TRUNK


def _select_mask(
    candidates: np.ndarray,
    quality: np.ndarray,
    box: np.ndarray,
    inside: np.ndarray,
    probabilities: np.ndarray,
) -> np.ndarray | None:
    """The candidate that best fills the box with what the probe takes for a tree, if any does."""
    tree_like = (probabilities[..., BACKGROUND] < 0.5) & inside
    plainly_not = morph(probabilities[..., BACKGROUND] > 0.9, cv2.MORPH_ERODE, 4)
    best, best_merit = None, 0.0
    for candidate, sureness in zip(candidates, quality, strict=True):
        mask = compute_envelope(candidate & ~plainly_not, 0.015 * (box[2:] - box[:2]).max())
        fit = paired_iou(get_bounds(mask), box)
        agreement = _compute_iou(mask, tree_like)
        merit = fit * agreement**0.5 * sureness
        if fit >= MIN_BOX_FIT and agreement >= MIN_AGREEMENT and merit > best_merit:
            best, best_merit = mask, merit
    return best


def _select_trunk_masks(record: Record, probability: np.ndarray) -> np.ndarray:
    """SAM's sharp masks of the trunks that the probe sees coarsely."""
    trunk = np.zeros(probability.shape, bool)
    for packed, box in zip(record.get("trunks", ()), record.get("trunk_boxes", ()), strict=True):
        left, top, right, bottom = box.astype(int).clip(0)
        coarse = np.zeros_like(trunk)
        coarse[top:bottom, left:right] = probability[top:bottom, left:right] > 0.3
        candidates = _unpack(packed, probability.shape)
        agreements = [_compute_iou(candidate, coarse) for candidate in candidates]
        if max(agreements) >= MIN_TRUNK_AGREEMENT:
            trunk |= candidates[np.argmax(agreements)] & morph(coarse, cv2.MORPH_DILATE, 6)
    return trunk


def _select_trunk_component(trunk: np.ndarray, tree: np.ndarray) -> np.ndarray:
    """The tallest and most central piece of trunk that touches a tree; others stand behind it."""
    _, pieces, stats, centres = cv2.connectedComponentsWithStats(trunk.astype(np.uint8))
    left, _, right, _ = get_bounds(tree)
    off_centre = (centres[:, 0] - (left + right) / 2) / (right - left)
    merits = stats[:, cv2.CC_STAT_HEIGHT] * np.exp(-((off_centre / 0.25) ** 2))
    touching = [piece for piece in np.unique(pieces[tree & trunk]) if abs(off_centre[piece]) < 0.35]
    return pieces == max(touching, key=merits.__getitem__, default=-1)


def _unpack(packed: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return np.unpackbits(packed, -1, count=shape[1]).astype(bool)


def _compute_iou(first: np.ndarray, second: np.ndarray) -> float:
    return np.count_nonzero(first & second) / max(1, np.count_nonzero(first | second))
