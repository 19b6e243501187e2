"""Predict one block of a mosaic, and merge its detections with those of its neighbours."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import shapely

from phytolens.core.boxes import paired_intersections, paired_iou
from phytolens.core.class_map import UNKNOWN
from phytolens.core.grid import Window
from phytolens.core.objects import Objects
from phytolens.inference.merging import (
    EDGE_PIXELS,
    SAME_OBJECT_IOU,
    TileDetections,
    contains_points,
    merge_tile_detections,
    select_near_core,
)
from phytolens.inference.mosaic import Mosaic
from phytolens.inference.tiles import TileData, TileReader, to_source_window
from phytolens.inference.tiling import Block, split_sparse_block

if TYPE_CHECKING:
    from phytolens.core.spec import ModelSpec
    from phytolens.inference.model import Model

MAX_OBJECT_SIDE = 224
"""Objects up to this many model pixels are detected whole, wherever the seams fall."""
REDETECTION_SIDE = 352
_OVERLAP_CHAIN_LENGTH = 3  # Through how many overlaps a neighbour's detection can affect a block.

type PreviewEncoder = Callable[[np.ndarray, np.ndarray | None], bytes]


@dataclass(frozen=True, eq=False)
class Detections:
    """Objects with parallel attributes."""

    objects: Objects
    at_edge: np.ndarray
    """Whether an object reaches the edge of the imagery."""
    owners: np.ndarray
    """The index of the source that contains an object's centre."""
    ids: np.ndarray | None = None

    @classmethod
    def empty(cls) -> Detections:
        return cls(Objects.empty(), np.zeros(0, bool), np.zeros(0, np.int64))

    def __getitem__(self, index: np.ndarray) -> Detections:
        ids = None if self.ids is None else self.ids[index]
        return Detections(self.objects[index], self.at_edge[index], self.owners[index], ids)


class SourceCoverage(NamedTuple):
    """One source's part of a block's core."""

    imaged_area: shapely.Geometry
    """In mosaic pixels."""
    preview: bytes
    preview_box: list[float]
    """In the raster's own pixels."""


@dataclass(frozen=True, eq=False)
class BlockResult:
    """In mosaic pixels. Dictionaries are keyed by source index."""

    detections: Detections = field(default_factory=Detections.empty)
    coverage: dict[int, SourceCoverage] = field(default_factory=dict)
    canopy_bits: np.ndarray | None = None
    """The core's canopy mask and, if any pixel is missing, its valid mask, as packed bits."""
    errors: dict[int, str] = field(default_factory=dict)

    def unpack_canopy(self, core: Window) -> np.ndarray | None:
        """The core's mask: 1 for canopy, 0 for other imagery, `UNKNOWN` for missing pixels."""
        if self.canopy_bits is None:
            return None
        planes = np.unpackbits(self.canopy_bits, axis=2, count=core.width)
        return planes[0] if len(planes) == 1 else np.where(planes[1], planes[0], np.uint8(UNKNOWN))

    def to_record(self) -> dict[str, Any]:
        """Arrays, bytes and JSON values, for the result cache."""
        objects, coverage = self.detections.objects, self.coverage.values()
        outlines = [None] * len(objects) if objects.outlines is None else objects.outlines
        shapes = shapely.to_wkb([*(part.imaged_area for part in coverage), *outlines])
        chunks = [*(part.preview for part in coverage), *(wkb or b"" for wkb in shapes)]
        columns = (objects.scores, objects.classes, self.detections.at_edge, self.detections.owners)
        return {
            "table": np.column_stack([objects.boxes, *columns]),
            "data": b"".join(chunks),
            "offsets": np.cumsum([0, *map(len, chunks)]),
            "previews": [[index, part.preview_box] for index, part in self.coverage.items()],
            "canopy_bits": self.canopy_bits,
            "errors": list(self.errors.items()),
        }

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> BlockResult:
        table, count = record["table"], len(record["previews"])
        chunks = [record["data"][start:end] for start, end in pairwise(record["offsets"].tolist())]
        shapes = shapely.from_wkb(np.array([wkb or None for wkb in chunks[count:]], dtype=object))
        classes, at_edge, owners = table[:, 5:].astype(np.int64).T
        objects = Objects(table[:, :4], table[:, 4], classes, shapes[count:])
        coverage = {
            index: SourceCoverage(shapes[position], chunks[position], box)
            for position, (index, box) in enumerate(record["previews"])
        }
        detections = Detections(objects, at_edge > 0, owners)
        return cls(detections, coverage, record["canopy_bits"], dict(record["errors"]))


def predict_block(
    model: Model,
    reader: TileReader,
    mosaic: Mosaic,
    block: Block,
    threshold: float | None = None,
    encode_preview: PreviewEncoder | None = None,
) -> BlockResult:
    """Detect the objects and the canopy of one block. The network skips missing imagery.

    `coverage` is filled only with `encode_preview`.
    """
    tile = reader.read(mosaic, block.window)
    core = tile.image.crop(block.core)
    if not core.has_imagery():
        return BlockResult(errors=tile.errors)
    bands, canopy = [], None
    for band in split_sparse_block(block, tile.image.valid_mask, model.spec):
        prediction = model.predict_tile(tile.image.crop(band.window).pixels, threshold)
        objects = prediction.get_objects().transformed(offset=band.window[:2])
        if band.core != band.window:
            objects = _redetect_truncated(
                model, reader, mosaic, band, select_near_core(objects, band)
            )
        bands.append(TileDetections(objects, band))
        if prediction.canopy is not None:
            canopy = np.zeros(core.pixels.shape[:2], bool) if canopy is None else canopy
            rows_and_columns = band.core.slices_in(band.window)
            canopy[band.core.slices_in(block.core)] = prediction.canopy[rows_and_columns]
    objects = merge_tile_detections(bands, model.spec)[0]
    owners = tile.find_owners(objects.centres)
    objects, at_edge = tile.clip_objects(objects[owners >= 0], mosaic.box)
    masks = [mask for mask in (canopy, core.valid_mask) if mask is not None]
    return BlockResult(
        Detections(objects, at_edge, owners[owners >= 0]),
        compute_coverage(tile, block.core, encode_preview) if encode_preview else {},
        None if canopy is None else np.stack([np.packbits(mask, axis=1) for mask in masks]),
        tile.errors,
    )


def compute_coverage(
    tile: TileData, core: Window, encode_preview: PreviewEncoder
) -> dict[int, SourceCoverage]:
    coverage = {}
    for source, area in tile.compute_imaged_areas(core).items():
        scaled = source.scaled
        patch = tile.unwarped[source].crop(to_source_window(source, core))
        box = (patch.window - np.tile(scaled.box[:2], 2)) / np.tile(scaled.scale, 2)
        preview = encode_preview(patch.pixels, patch.valid_mask)
        coverage[source.index] = SourceCoverage(area, preview, box.tolist())
    return coverage


def merge_block(
    mosaic: Mosaic, block: Block, load: Callable[[Block], BlockResult], spec: ModelSpec
) -> tuple[Detections, np.ndarray]:
    """The merged detections in and around `block`, and a mask of those that belong to it.

    The result depends on `load` alone, and so on neither the worker count nor an interruption.
    """
    own = load(block).detections
    neighbours = mosaic.tiling.find_blocks(block.window) if len(mosaic.tiling) > 1 else [block]
    if len(neighbours) == 1 or not len(own.objects):
        return own, np.ones(len(own.objects), bool)
    parts = [load(neighbour).detections for neighbour in neighbours]
    boxes, all_boxes = own.objects.boxes, np.concatenate([part.objects.boxes for part in parts])
    for _ in range(_OVERLAP_CHAIN_LENGTH):
        region = np.concatenate([boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)])
        is_near = paired_intersections(all_boxes, region) > 0
        boxes = all_boxes[is_near]
    masks = np.split(is_near, np.cumsum([len(part.objects) for part in parts[:-1]]))
    parts = [part[mask] for part, mask in zip(parts, masks, strict=True)]
    tiles = [TileDetections(p.objects, b) for p, b in zip(parts, neighbours, strict=True)]
    objects, indices = merge_tile_detections(tiles, spec)
    at_edge = np.concatenate([part.at_edge for part in parts])[indices]
    owners = np.concatenate([part.owners for part in parts])[indices]
    is_own = np.repeat([other == block for other in neighbours], [mask.sum() for mask in masks])
    return Detections(objects, at_edge, owners), is_own[indices]


def _redetect_truncated(
    model: Model, reader: TileReader, mosaic: Mosaic, block: Block, objects: Objects
) -> Objects:
    """Take the shape of each object that the block's window truncates from a window around it.

    That costs a tenth of a block for each such object; a margin wide enough for all would cost
    every block a third.
    """
    spec, core, window = model.spec, np.array(block.core), np.array(block.window)
    side = min(REDETECTION_SIDE, spec.fixed_side or REDETECTION_SIDE)
    # A network may end the box of a truncated object a little before the edge of its input.
    tolerance = EDGE_PIXELS + 0.08 * np.tile(objects.sizes, 2)
    is_truncated = (np.abs(objects.boxes - window) <= tolerance) & (core != window)
    selected = is_truncated.any(axis=1) & contains_points(core, objects.centres)
    selected &= (objects.scores >= spec.threshold) & (objects.sizes < side).all(axis=1)
    if not selected.any():
        return objects
    boxes = objects.boxes.copy()
    outlines = None if objects.outlines is None else objects.outlines.copy()
    for index in np.flatnonzero(selected):
        direction = is_truncated[index, 2:].astype(int) - is_truncated[index, :2]
        growth = np.maximum(MAX_OBJECT_SIDE - objects.sizes[index], 0)
        start = objects.centres[index] + direction * growth / 2 - side / 2
        left, top = (np.round(start / 8).astype(int) * 8).tolist()
        around = Window(left, top, left + side, top + side).intersection(mosaic.window)
        pixels = reader.read(mosaic, around).image.pixels
        candidates = model.predict_tile(pixels, 0).get_objects().transformed(offset=around[:2])
        visible = candidates.boxes.clip(np.tile(window[:2], 2), np.tile(window[2:], 2))
        ious = paired_iou(visible, boxes[index])
        is_inner_edge = np.not_equal(around, mosaic.window)
        ious[((np.abs(candidates.boxes - around) <= EDGE_PIXELS) & is_inner_edge).any(axis=1)] = 0
        if ious.max(initial=0) > SAME_OBJECT_IOU:
            boxes[index] = candidates.boxes[ious.argmax()]
            if outlines is not None and candidates.outlines is not None:
                outlines[index] = candidates.outlines[ious.argmax()]
    return replace(objects, boxes=boxes, outlines=outlines)
