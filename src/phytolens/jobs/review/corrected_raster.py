"""One raster's predictions merged with its corrections, and the edits that change them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import shapely

from phytolens.core.boxes import paired_intersections, paired_iou
from phytolens.core.errors import InputError
from phytolens.formats.corrections import Box, Crown, Edit, replay_edits, round_box
from phytolens.formats.inventory_reader import InventoryReader, Predictions

SAME_CROWN_IOU = 0.4
_WKT_DECIMALS = 2


class CorrectedRaster:
    """A snapshot of one raster's corrected crowns. The `make_*` methods do not change it."""

    def __init__(self, inventory: InventoryReader, index: int, edits: Sequence[Edit]) -> None:
        self._inventory, self._index = inventory, index
        self.kept, self.checked = replay_edits(edits)
        self._kept_boxes = stack_boxes(self.kept)
        removed = {box for edit in edits for box in edit.remove}
        self._overriding_boxes = stack_boxes([*self.kept, *removed])
        self.original_boxes: dict[Box, Box] = {}
        """For each crown that the user changed, its box before the first change."""
        for edit in edits:
            if edit.remove and edit.keep and edit.keep[0].score is None:
                previous = edit.remove[0]
                self.original_boxes[edit.keep[0].box] = self.original_boxes.get(previous, previous)

    def read_predictions(self, box: Sequence[float]) -> Predictions:
        """Read the predictions that intersect `box` and that no correction overrides."""
        objects, ids = self._inventory.read_predictions(self._index, box)
        mask = ~shapely.intersects_xy(self.checked, *objects.centres.T)
        mask[match_boxes(objects.boxes, self._overriding_boxes)[0]] = False
        return Predictions(objects[mask], ids[mask])

    def read_predicted_crowns(self, box: Sequence[float]) -> list[Crown]:
        objects, classes = (
            self.read_predictions(box).objects,
            self._inventory.run["model"]["classes"],
        )
        labels = [classes[index] for index in objects.classes]
        outlines = shapely.to_wkt(objects.shapes(), _WKT_DECIMALS)
        columns = map(round_box, objects.boxes), labels, outlines, objects.scores.tolist()
        return list(map(Crown, *columns, strict=True))

    def get_kept_crowns(self, box: Sequence[float]) -> list[Crown]:
        crowns, areas = [*self.kept.values()], paired_intersections(self._kept_boxes, np.array(box))
        return [crowns[index] for index in np.flatnonzero(areas)]

    def make_addition(self, box: Box, label: str) -> Edit:
        return self._make_edit([], [Crown(self._clip_box(box), self._validate_label(label))])

    def make_deletion(self, box: Box) -> Edit:
        return self._make_edit([self._find_crown(box).box], [])

    def make_change(self, box: Box, new_box: Box | None, label: str | None) -> Edit:
        old = self._find_crown(box)
        label = old.label if label is None else self._validate_label(label)
        new = replace(old, label=label, score=None)
        if new_box is not None:
            new = _stretch_crown(new, self._clip_box(new_box))
        return self._make_edit([old.box], [new])

    def make_check(self, area: shapely.Geometry) -> Edit:
        """Keep the predictions as the user saw them, so that no later run changes `area`."""
        crowns = self.read_predicted_crowns(area.bounds)
        inside = [crown for crown in crowns if area.intersects(shapely.box(*crown.box))]
        return replace(self._make_edit([], inside), check=shapely.to_wkt(area, _WKT_DECIMALS))

    def make_uncheck(self, area: shapely.Geometry) -> Edit:
        return replace(self._make_edit([], []), uncheck=shapely.to_wkt(area, _WKT_DECIMALS))

    def _make_edit(self, remove: list[Box], keep: list[Crown]) -> Edit:
        """Also keep, transitively, each other prediction that the edit's boxes would override."""
        visited = frontier = [*remove, *(crown.box for crown in keep)]
        while frontier:
            boxes = np.array(frontier)
            bounds = (*boxes[:, :2].min(axis=0), *boxes[:, 2:].max(axis=0))
            nearby = [c for c in self.read_predicted_crowns(bounds) if c.box not in visited]
            indices, _ = match_boxes(stack_boxes(crown.box for crown in nearby), boxes)
            overridden = [nearby[index] for index in np.unique(indices)]
            frontier = [crown.box for crown in overridden]
            keep, visited = keep + overridden, visited + frontier
        return Edit(self._inventory.get_signature(self._index), tuple(remove), tuple(keep))

    def _find_crown(self, box: Box) -> Crown:
        crowns = (
            self.kept if box in self.kept else {c.box: c for c in self.read_predicted_crowns(box)}
        )
        if box not in crowns:
            raise InputError("That crown has changed since it was selected. Select it again.")
        return crowns[box]

    def _clip_box(self, box: Box) -> Box:
        entry = self._inventory.rasters[self._index]
        clipped = np.clip(box, 0, (entry.width, entry.height) * 2)
        if min(clipped[2:] - clipped[:2]) < 1:
            raise InputError("A crown must cover at least one pixel of the raster.")
        return round_box(clipped)

    def _validate_label(self, label: str) -> str:
        if label not in self._inventory.classes:
            raise InputError(f"This inventory has no class named {label}.")
        return label


def stack_boxes(boxes: Iterable[Box]) -> np.ndarray:
    return np.array(list(boxes), float).reshape(-1, 4)


def match_boxes(boxes: np.ndarray, other_boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices, into each array, of all pairs whose IoU exceeds `SAME_CROWN_IOU`."""
    others, indices = shapely.STRtree(shapely.box(*boxes.T)).query(shapely.box(*other_boxes.T))
    is_match = paired_iou(boxes[indices], other_boxes[others]) > SAME_CROWN_IOU
    return indices[is_match], others[is_match]


def _stretch_crown(crown: Crown, box: Box) -> Crown:
    (old_low, old_high), (low, high) = np.reshape([crown.box, box], (2, 2, 2))
    scale = (high - low) / (old_high - old_low)
    outline = shapely.transform(
        shapely.from_wkt(crown.outline), lambda p: low + (p - old_low) * scale
    )
    return replace(crown, box=box, outline=shapely.to_wkt(outline, _WKT_DECIMALS))
