"""The state of an open review, with a method for each request of the page."""

from pathlib import Path
from typing import Literal

import numpy as np
import shapely
from pydantic import FiniteFloat
from pydantic import NonNegativeInt as Index

from phytolens.formats.corrections import Box, Crown, Edit
from phytolens.formats.inventory_reader import InventoryReader
from phytolens.formats.output_files import RUN_RECORD
from phytolens.jobs.review.areas import AreaQueue, get_pixel_ratio
from phytolens.jobs.review.corrected_raster import CorrectedRaster
from phytolens.jobs.review.export import export_inventory
from phytolens.jobs.review.tiles import TileReader, get_top_level
from phytolens.reports.crown_report import to_nested_coordinates
from phytolens.runner.result_cache import compute_fingerprint

type Json = dict[str, object]

_MAX_VIEW_SIDE = 5000
"""In pixels at the GSD of the model's training imagery. Wider views show no crowns."""


class ReviewSession:
    """Not thread-safe, except that `tiles` may be used from one other thread."""

    def __init__(self, directory: Path) -> None:
        self.run_id = compute_fingerprint([directory / RUN_RECORD])
        self.inventory = InventoryReader(directory)
        self.tiles = TileReader(self.inventory)
        self._areas = AreaQueue(self.inventory)
        self._corrected: dict[int, CorrectedRaster] = {}
        self._checked_ranks: dict[int, set[int]] = {}
        self.inventory.open_raster(self._areas.locate(0)[0])  # Report a missing raster at once.

    @property
    def is_stale(self) -> bool:
        """Whether a new `crowns` run has replaced the predictions."""
        return self.run_id != compute_fingerprint([self.inventory.directory / RUN_RECORD])

    def get_summary(self) -> Json:
        return {
            "run": self.run_id,
            "rasters": [entry.name for entry in self.inventory.rasters],
            "classes": self.inventory.classes,
            "warning": self.inventory.describe_unmatched_edits(),
        }

    def get_raster(self, raster: Index) -> Json:
        opened = self.inventory.open_raster(raster)
        pixel_width, pixel_height = opened.grid.pixel_size or (None, None)
        return {
            "width": opened.grid.width,
            "height": opened.grid.height,
            "pixel_width": pixel_width,
            "aspect": pixel_height / pixel_width if pixel_width and pixel_height else 1,
            "top_level": get_top_level(opened),
            "has_canopy": self.inventory.rasters[raster].canopy_path is not None,
        }

    def get_crowns(self, raster: Index, box: tuple[float, float, float, float]) -> Json:
        """Return the map's contents within `box`. `crowns` is None if the view is too wide."""
        corrected, log, crowns = self._get_corrected(raster), self.inventory.corrections, None
        view_side = max(box[2] - box[0], box[3] - box[1])
        if view_side <= _MAX_VIEW_SIDE * get_pixel_ratio(self.inventory, raster):
            visible = corrected.read_predicted_crowns(box) + corrected.get_kept_crowns(box)
            crowns = [self._describe_crown(raster, crown) for crown in visible]
            crowns += [
                {
                    "box": shape.bounds,
                    "rings": to_nested_coordinates(shape),
                    "label": "",
                    "kind": "neighbour",
                }
                for shape in self.inventory.read_adjacent_outlines(raster, box)
            ]
        progress = {
            "checked": sum(len(self._get_checked_ranks(i)) for i in self.inventory.group_edits()),
            "areas": self._areas.nonblank_count,
            "can_undo": self._find_last_raster(log.edits) is not None,
            "can_redo": self._find_last_raster(log.undone_edits) is not None,
        }
        return {
            "crowns": crowns,
            "checked": to_nested_coordinates(corrected.checked),
            "progress": progress,
        }

    def find_area(self, raster: Index, point: tuple[FiniteFloat, FiniteFloat]) -> Json | None:
        rank = self._areas.find_rank(raster, point)
        return self._describe_area(rank) if self._areas.get_polygon(rank) else None

    def find_next_area(self, after: int = -1, step: Literal[1, -1] = 1) -> Json | None:
        """Return the next unchecked area or, with a `step` of -1, the previous area."""
        for offset in range(1, len(self._areas) + 1):
            rank = (after + offset * step) % len(self._areas)
            is_candidate = step < 0 or rank not in self._get_checked_ranks(
                self._areas.locate(rank)[0]
            )
            if is_candidate and not self._areas.is_blank(rank):
                return self._describe_area(rank)
        return None

    def add_crown(self, raster: Index, box: Box, label: str) -> Json:
        self._append(raster, edit := self._get_corrected(raster).make_addition(box, label))
        return self._describe_crown(raster, edit.keep[0])

    def change_crown(
        self, raster: Index, box: Box, to: Box | None = None, label: str | None = None
    ) -> Json:
        self._append(raster, edit := self._get_corrected(raster).make_change(box, to, label))
        return self._describe_crown(raster, edit.keep[0])

    def delete_crown(self, raster: Index, box: Box) -> None:
        self._append(raster, self._get_corrected(raster).make_deletion(box))

    def check_area(self, rank: Index) -> None:
        raster, _ = self._areas.locate(rank)
        if polygon := self._areas.get_polygon(rank):
            self._append(raster, self._get_corrected(raster).make_check(polygon))

    def uncheck_area(self, rank: Index) -> None:
        raster, box = self._areas.locate(rank)
        self._append(raster, self._get_corrected(raster).make_uncheck(shapely.box(*box)))

    def undo_edit(self) -> Json | None:
        return self._step_history(self.inventory.corrections.edits, "undo")

    def redo_edit(self) -> Json | None:
        return self._step_history(self.inventory.corrections.undone_edits, "redo")

    def export_crowns(self) -> Json:
        return {"directory": str(export_inventory(self.inventory).resolve())}

    def _append(
        self, raster: int, edit: Edit, action: Literal["undo", "redo"] | None = None
    ) -> None:
        """Log `edit`, or an `action` on it, and invalidate the caches that depend on it."""
        self.inventory.corrections.append(action or edit)
        self._corrected.pop(raster, None)
        if edit.check or edit.uncheck:
            self._checked_ranks.pop(raster, None)

    def _step_history(self, stack: list[Edit], action: Literal["undo", "redo"]) -> Json | None:
        """Undo or redo the last edit of `stack`, and return its location."""
        if (raster := self._find_last_raster(stack)) is None:
            return None
        self._append(raster, edit := stack[-1], action)
        area = edit.check or edit.uncheck
        boxes = [*edit.remove, *(crown.box for crown in edit.keep)]
        box = shapely.from_wkt(area).bounds if area else boxes[0]
        return {"raster": raster, "box": box, "is_area": bool(area)}

    def _find_last_raster(self, stack: list[Edit]) -> int | None:
        """Return the last edit's raster. Undo stops at an edit to a raster not in this run."""
        return self.inventory.find_raster(stack[-1].image) if stack else None

    def _get_corrected(self, raster: int) -> CorrectedRaster:
        if raster not in self._corrected:
            edits = self.inventory.group_edits().get(raster, [])
            self._corrected[raster] = CorrectedRaster(self.inventory, raster, edits)
        return self._corrected[raster]

    def _get_checked_ranks(self, raster: int) -> set[int]:
        if raster not in self._checked_ranks:
            checked = self._get_corrected(raster).checked
            self._checked_ranks[raster] = self._areas.find_covered_ranks(raster, checked)
        return self._checked_ranks[raster]

    def _describe_area(self, rank: int) -> Json:
        (raster, box), outline = (
            self._areas.locate(rank),
            to_nested_coordinates(self._areas.get_polygon(rank)),
        )
        is_checked = rank in self._get_checked_ranks(raster)
        return {"rank": rank, "raster": raster, "box": box, "rings": outline, "checked": is_checked}

    def _describe_crown(self, raster: int, crown: Crown) -> Json:
        centre = np.reshape(crown.box, (2, 2)).mean(axis=0)
        is_checked = shapely.intersects_xy(self._get_corrected(raster).checked, *centre)
        return {
            "box": crown.box,
            "rings": crown.outline and to_nested_coordinates(shapely.from_wkt(crown.outline)),
            "label": crown.label,
            "score": crown.score,
            "kind": "edited" if crown.score is None else "checked" if is_checked else "predicted",
        }
