"""Run SAM and the probe on every photo: the slow part of labelling."""

from pathlib import Path

import cv2
import numpy as np

from phytolens.formats.images import resize
from phytolens.formats.records import write_record
from recipes.sam import BoxPrompter, View
from recipes.tree_labels.labelled import TRUNK
from recipes.tree_labels.probe import predict_part_probabilities
from recipes.tree_labels.sources import Source

TRUNK_CHANCE = 0.3
MOST_TRUNKS = 6


def run_teachers(sources: list[Source], directory: Path, device: str, light: bool) -> None:
    """Write a record for each photo, with `probabilities` and, for boxed trees, SAM's masks."""
    sam_side, size, patches = (512, "small", 36) if light else (1024, "base", 72)
    prompter = BoxPrompter(device, sam_side)
    boxed = [source for source in sources if source.kind == "park" and len(source.boxes)]
    views = {source.name: prompter.view(source.pixels) for source in boxed}
    trees = {source.name: _predict_candidates(views[source.name], source.boxes) for source in boxed}
    first_masks = {name: masks[:, 0] for name, (masks, _) in trees.items()}
    directory.mkdir(parents=True, exist_ok=True)
    all_chances = predict_part_probabilities(
        sources, first_masks, device, f"vit_{size}_patch14_reg4_dinov2.lvd142m", patches
    )
    for source, probabilities in zip(sources, all_chances, strict=True):
        record = {"probabilities": probabilities}
        if source.name in trees:
            masks, quality = trees[source.name]
            record |= {"trees": np.packbits(masks, -1), "quality": quality}
            boxes = _find_trunk_boxes(
                resize(probabilities, *source.pixels.shape[1::-1])[..., TRUNK]
            )
            if len(boxes):
                record["trunks"] = np.packbits(
                    _predict_candidates(views[source.name], boxes)[0], -1
                )
                record["trunk_boxes"] = boxes
        write_record(directory / f"{source.name}.npz", record)


def _predict_candidates(view: View, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """SAM's own choice for each box and its three others: (N, 4, H, W) masks, and their quality."""
    answers = [view.prompt(boxes, choices=choices) for choices in (False, True)]
    masks = np.concatenate([(logits > 0).cpu().numpy() for logits, _ in answers], 1)
    return masks, np.concatenate([quality.cpu().numpy() for _, quality in answers], 1)


def _find_trunk_boxes(probability: np.ndarray) -> np.ndarray:
    likely = (probability > 255 * TRUNK_CHANCE).astype(np.uint8)
    stats = cv2.connectedComponentsWithStats(likely)[2][1:]
    stats = stats[stats[:, cv2.CC_STAT_HEIGHT] >= 12]
    largest = stats[np.argsort(-stats[:, cv2.CC_STAT_AREA])[:MOST_TRUNKS]]
    return np.hstack([largest[:, :2] - 1, largest[:, :2] + largest[:, 2:4] + 1]).astype(float)
