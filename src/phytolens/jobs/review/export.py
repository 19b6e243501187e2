"""Export of the corrected inventory, through the crowns job's own measuring and writing."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from phytolens.core.boxes import paired_iou
from phytolens.core.objects import Objects
from phytolens.formats.corrections import Box, convert_to_objects
from phytolens.formats.inventory_reader import InventoryReader
from phytolens.jobs.review.corrected_raster import CorrectedRaster, match_boxes, stack_boxes

EXPORT_DIRECTORY = "corrected"


def export_inventory(inventory: InventoryReader, overwrite: bool = False) -> Path:
    """Write the corrected inventory into the subdirectory `EXPORT_DIRECTORY`."""
    from phytolens.jobs.crowns.export import write_inventory

    classes, edits = inventory.classes, inventory.group_edits()
    indices = {entry.name: index for index, entry in enumerate(inventory.rasters)}
    rasters = [CorrectedRaster(inventory, i, edits.get(i, [])) for i in indices.values()]
    kept_ids = _assign_ids(inventory, rasters)

    def read_crowns(image_path: str, box: Sequence[float]) -> tuple[Objects, np.ndarray]:
        index = indices[image_path]
        predicted, ids = rasters[index].read_predictions(box)
        kept = rasters[index].get_kept_crowns(box)
        objects = Objects.concatenate([predicted, convert_to_objects(kept, classes)])
        return objects, np.array([*ids, *(kept_ids[index, crown.box] for crown in kept)], int)

    run = inventory.run | {"model": inventory.run["model"] | {"classes": classes}}
    run["rasters"] = [
        record | {"path": str(entry.path)}
        for record, entry in zip(run["rasters"], inventory.rasters, strict=True)
    ]
    output = inventory.directory / EXPORT_DIRECTORY
    return write_inventory(run, output, read_crowns, overwrite).output


def _assign_ids(
    inventory: InventoryReader, rasters: list[CorrectedRaster]
) -> dict[tuple[int, Box], int]:
    """Give each kept crown the id of the prediction that it replaces, or else a new id."""
    matches, max_id = [], 0
    for index, (predicted, crown_ids) in inventory.iter_predictions():
        max_id = max(max_id, int(crown_ids.max()))
        if kept := list(rasters[index].kept):
            originals = stack_boxes(rasters[index].original_boxes.get(box, box) for box in kept)
            first, second = match_boxes(predicted.boxes, originals)
            ious = paired_iou(predicted.boxes[first], originals[second])
            pairs = zip(ious, second, crown_ids[first].tolist(), strict=True)
            matches += [(-iou, (index, kept[i]), crown_id) for iou, i, crown_id in pairs]
    ids, used_ids = {}, set()
    for _, key, crown_id in sorted(matches):
        if key not in ids and crown_id not in used_ids:
            ids[key] = crown_id
            used_ids.add(crown_id)
    keys = [(index, box) for index, raster in enumerate(rasters) for box in raster.kept]
    unmatched = (key for key in keys if key not in ids)
    return ids | {key: crown_id for crown_id, key in enumerate(unmatched, max_id + 1)}
