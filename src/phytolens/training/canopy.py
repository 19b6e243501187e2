"""Canopy and outline targets for fine-tuning a model that has a canopy mask."""

from dataclasses import replace

import numpy as np
import shapely

from phytolens.core.boxes import box_iou
from phytolens.core.class_map import ClassMap
from phytolens.core.masks import rasterize
from phytolens.core.objects import Objects, ellipse_rings
from phytolens.core.sample import Example
from phytolens.inference.model import Model

MIN_OUTLINE_IOU = 0.6
CORE_SCALE = 0.75
"""Of a box without an outline, only its ellipse reduced by this factor is certain canopy."""


def add_canopy_targets(example: Example, model: Model, gsd: float | None) -> Example:
    """Complete an example's labels with the starting model's canopy mask and outlines.

    Labelled crowns are canopy. Elsewhere the target is the model's own mask, because labels may
    cover one species only. Without these targets, both outputs would drift during fine-tuning.

    Parameters
    ----------
    example
        Pixels and crown labels.
    model
        The starting model.
    gsd
        The GSD of the example's pixels, in m/pixel.
    """
    prediction = model.predict(example.pixels, gsd=gsd)
    assert prediction.canopy is not None and prediction.objects is not None
    labels, predicted = example.objects or Objects.empty(), prediction.objects
    outlines = np.full(len(labels), None) if labels.outlines is None else labels.outlines.copy()
    margins = np.tile(labels.sizes, 2) * [1, 1, -1, -1] * (1 - CORE_SCALE) / 2
    cores = shapely.polygons(ellipse_rings(labels.boxes + margins))
    crowns = shapely.union_all(np.where(shapely.is_missing(outlines), cores, outlines))
    canopy = prediction.canopy | rasterize(crowns, *example.pixels.shape[1::-1])
    if len(labels) and len(predicted):
        ious = box_iou(labels.boxes, predicted.boxes)
        matched = shapely.is_missing(outlines) & (ious.max(1) >= MIN_OUTLINE_IOU)
        outlines[matched] = predicted.shapes()[ious.argmax(1)[matched]]
    return replace(
        example,
        objects=replace(labels, outlines=outlines),
        class_map=ClassMap(canopy.astype(np.uint8)),
    )
