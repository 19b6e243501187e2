"""Predict an image of any size that is already at the model's scale."""

from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np

from phytolens.core.class_map import UNKNOWN, ClassMap
from phytolens.core.grid import Window
from phytolens.inference.execution import ordered_map
from phytolens.inference.model import Model, Prediction
from phytolens.inference.tiling import Block, Tiling

type ReadWindow = Callable[[Window], np.ndarray | None]
"""Returns a window's pixels at the model's scale, or None to skip the window."""


def predict_scaled_image(
    model: Model, pixels: np.ndarray, threshold: float | None = None
) -> Prediction:
    """Predict uint8 RGB on one core, in tiles if it is larger than a block."""
    frame = Window(0, 0, pixels.shape[1], pixels.shape[0])
    if len(Tiling.from_window(frame, model.spec)) == 1:
        return model.predict_tile(pixels, threshold)
    objects = class_scores = canopy = None
    if model.spec.task != "class_map":
        from phytolens.inference.engine import predict_scaled_objects  # Photos rarely need GDAL.

        objects, canopy = predict_scaled_objects(model, pixels, threshold)
    if model.spec.task == "class_map" or model.spec.part_classes:
        strips = iter_score_strips(model, lambda window: pixels[window.slices_in(frame)], frame, 1)
        class_scores = np.concatenate(list(strips))
    return Prediction(objects, class_scores, canopy)


def compute_class_map(class_scores: np.ndarray) -> ClassMap:
    """The class with the highest logit, or `UNKNOWN` where the logits are NaN."""
    indices = class_scores.argmax(axis=2).astype(np.uint8)
    indices[np.isnan(class_scores[..., 0])] = UNKNOWN
    return ClassMap(indices)


def iter_score_strips(
    model: Model, read: ReadWindow, frame: Window, workers: int
) -> Iterator[np.ndarray]:
    """Class logits, one row of tiles at a time. Overlaps are blended; skipped areas are NaN."""
    tiling = Tiling.from_window(frame, model.spec)
    class_count = len(model.spec.part_classes or model.spec.classes)

    def predict_scores(block: Block) -> tuple[Window, np.ndarray | None]:
        pixels = read(block.window)
        return block.window, None if pixels is None else model.predict_tile_scores(pixels)

    tiles = ordered_map(predict_scores, tiling, workers)
    tops, bottoms = tiling.rows[:, 2].tolist(), tiling.rows[:, 3].tolist()
    # The last channel sums the weights.
    pending = np.zeros((0, frame.width, class_count + 1), np.float32)
    for top, bottom, next_top in zip(tops, bottoms, [*tops[1:], frame.bottom], strict=True):
        strip = Window(frame.left, top, frame.right, bottom)
        sums = np.zeros((strip.height, strip.width, class_count + 1), np.float32)
        sums[: len(pending)] = pending
        for window, scores in islice(tiles, len(tiling.columns)):
            if scores is not None:
                weights = np.outer(_get_weights(window.height), _get_weights(window.width))
                target = sums[window.slices_in(strip)]
                target[..., :-1] += scores * weights[..., None]
                target[..., -1] += weights
        finished, pending = sums[: next_top - top], sums[next_top - top :].copy()
        finished[..., :-1] /= np.where(finished[..., -1:] > 0, finished[..., -1:], np.nan)
        yield finished[..., :-1]


def _get_weights(length: int) -> np.ndarray:
    """Each pixel's distance from the nearer edge, where the network has least context."""
    centres = np.arange(length, dtype=np.float32) + 0.5
    return np.minimum(centres, length - centres)
