"""Stream crowns and canopy masks into an inventory's files, in constant memory."""

import heapq
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
import shapely

from phytolens.core.grid import Grid, Window, parse_crs
from phytolens.formats.tables import TableWriter, write_table
from phytolens.formats.vectors import LayerWriter
from phytolens.inference.blocks import BlockResult, Detections
from phytolens.inference.mosaic import Mosaic, RasterSource
from phytolens.inference.tiling import Block
from phytolens.jobs.crowns.canopy import MASK_PIXEL_SIZE, CanopyMask, name_masks
from phytolens.jobs.crowns.inputs import InventoryInputs
from phytolens.jobs.crowns.measure import measure_crowns
from phytolens.jobs.crowns.result import COLUMNS, CrownsResult
from phytolens.reports.crown_report import CrownReport
from phytolens.runner.output_directory import OutputDirectory

type Position = tuple[int, int, int]
"""A block's position in the order of prediction: its mosaic's index, its row and its column."""
type Step = tuple[Position, Callable[[], None]]
"""A write operation, and the last block that must be predicted before it."""


def get_position(mosaic: Mosaic, block: Block) -> Position:
    return mosaic.index, block.row, block.column


class BlockSource(Protocol):
    """Supplies what is written: predictions, or the corrected crowns of a review."""

    has_canopy: bool

    def load(self, mosaic: Mosaic, block: Block) -> BlockResult: ...

    def get_crowns(self, mosaic: Mosaic, block: Block) -> Detections: ...

    def get_canopy(self, source: RasterSource, mask: CanopyMask, chunk: Window) -> np.ndarray: ...


@dataclass
class _RasterTotals:
    layer: str
    report_index: int
    crown_count: int = 0
    imaged_m2: float = 0.0
    crown_m2: float = 0.0


class InventoryWriter:
    """Run the steps of `iter_steps` in order, then call `publish`."""

    def __init__(
        self, directory: OutputDirectory, inputs: InventoryInputs, blocks: BlockSource
    ) -> None:
        self._directory, self._inputs, self._blocks = directory, inputs, blocks
        self._columns = COLUMNS | ({"stand_id": str} if inputs.stands else {})
        self._mask_names = name_masks([s.name for s in inputs.sources]) if blocks.has_canopy else []
        names = ["crowns.csv", "crowns.gpkg", "report.html", *["stands.csv"] * bool(inputs.stands)]
        self._paths = {name: directory.stage(name) for name in names + self._mask_names}
        self._layers: dict[str, tuple[Grid, LayerWriter]] = {}
        self._records: list[dict[str, Any]] = []
        self._totals: _RasterTotals
        self._mask: CanopyMask | None = None
        self._count = 0

    def __enter__(self) -> Self:
        with ExitStack() as files:
            self._table = files.enter_context(TableWriter(self._paths["crowns.csv"], self._columns))
            self._report = files.enter_context(CrownReport(self._directory.temporary_directory))
            files.callback(lambda: self._mask.close() if self._mask else None)
            self._files = files.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._files.close()

    def iter_steps(self) -> Iterator[Step]:
        """Raster by raster. The order depends on the inputs alone, and so do the files' bytes."""
        inputs = self._inputs
        for source in inputs.sources:
            mosaic = inputs.mosaic_of[source]
            blocks = mosaic.tiling.find_blocks(source.window)
            # Among several rasters, one is written only after all of it has been read.
            if len(inputs.sources) > 1:
                yield _find_last(mosaic, blocks[-1].window), lambda: None
            if source.name in inputs.failures:
                continue
            self._start_raster(source)
            crown_steps: Iterator[Step] = (
                (_find_last(mosaic, block.window), partial(self._write_crowns, source, block))
                for block in blocks
            )
            yield from heapq.merge(crown_steps, self._iter_canopy_steps(source), key=itemgetter(0))
            self._finish_raster(source)

    def publish(self, model: Mapping[str, Any], **details: object) -> CrownsResult:
        """Complete the files and publish them. `model` is that entry of run.json."""
        inputs, record = self._inputs, self._directory.record
        self._table.close()
        for _, layer in self._layers.values():
            layer.flush()
        stands = list(inputs.stands.iter_rows()) if inputs.stands else []
        if inputs.stands:
            write_table(
                self._paths["stands.csv"], inputs.stands.columns, map(itemgetter(0), stands)
            )
        record.failures += inputs.failures.values()
        notes = [f"Skipped: {message}" for message in record.failures] + record.warnings
        model_name = f"{Path(model['path'] or model['network']).stem} ({model['precision']})"
        metadata = {"Model": model_name, "Threshold": model["threshold"]}
        stands_crs = inputs.stands.crs if inputs.stands else None
        self._report.write(self._paths["report.html"], stands, stands_crs, notes, metadata)
        self._directory.publish(model=model, rasters=self._records, **details)
        total = self._report.total
        return CrownsResult(
            *(self._directory.path, self._count, len(self._records)),
            canopy_cover=total.canopy_cover,
            crown_cover=total.crown_cover,
            warnings=record.warnings,
            failures=tuple(record.failures),
        )

    def _start_raster(self, source: RasterSource) -> None:
        grid = source.raster.grid
        index = self._report.add_raster(
            source.name, grid.width, grid.height, grid.transform, grid.crs, grid.gsd
        )
        self._totals = _RasterTotals(self._get_layer_name(grid), index)
        if self._mask_names:
            path = self._paths[self._mask_names[source.index]]
            self._mask = CanopyMask(path, source, self._inputs)

    def _write_crowns(self, source: RasterSource, block: Block) -> None:
        inputs, totals, grid = self._inputs, self._totals, source.raster.grid
        mosaic = inputs.mosaic_of[source]
        coverage = self._blocks.load(mosaic, block).coverage.get(source.index)
        detections = self._blocks.get_crowns(mosaic, block)
        if coverage is None and source.index not in detections.owners:
            return
        imaged = shapely.Polygon()
        if coverage is not None:
            imaged = shapely.transform(coverage.imaged_area, source.to_raster)
            self._report.add_preview(totals.report_index, coverage.preview_box, coverage.preview)
        pixel_m2 = grid.pixel_area_at(source.to_raster(block.core.corners.mean(axis=0)))
        options = (inputs.spec.classes, pixel_m2, inputs.heights, inputs.settings.min_height)
        crowns = measure_crowns(detections, source, *options)
        imaged_area, crown_area = imaged.area, float(shapely.area(crowns.outlines).sum())
        if inputs.stands:
            indices, imaged_area, crown_area = inputs.stands.add_crowns(
                source, mosaic.survey, imaged, crowns
            )
            ids = (inputs.stands.ids[index] for index in indices)
            crowns.columns["stand_id"] = np.array([i if i is None else str(i) for i in ids], object)
            crowns = crowns[indices >= 0]
        totals.imaged_m2 += imaged_area * pixel_m2
        totals.crown_m2 += crown_area * pixel_m2
        if len(crowns):
            columns = {"crown_id": self._count + 1 + np.arange(len(crowns))} | crowns.columns
            self._table.write_columns(columns)
            self._layers[totals.layer][1].write(crowns.get_map_outlines(grid), columns)
            self._report.add_crowns(totals.report_index, crowns.outlines, columns)
            self._count += len(crowns)
            totals.crown_count += len(crowns)

    def _iter_canopy_steps(self, source: RasterSource) -> Iterator[Step]:
        if (mask := self._mask) is not None:
            for chunk in mask.chunks:
                window = Window.from_points(mask.to_mosaic(chunk.corners))
                position = _find_last(self._inputs.mosaic_of[source], window)
                yield position, partial(self._write_canopy, source, mask, chunk, window)

    def _write_canopy(
        self, source: RasterSource, mask: CanopyMask, chunk: Window, window: Window
    ) -> None:
        mosaic, owned_areas = self._inputs.mosaic_of[source], None
        values = self._blocks.get_canopy(source, mask, chunk)
        if len(mosaic.sources) > 1:
            results = (self._blocks.load(mosaic, b) for b in mosaic.tiling.find_blocks(window))
            parts = filter(None, (result.coverage.get(source.index) for result in results))
            areas = np.array([part.imaged_area for part in parts], dtype=object)
            owned_areas = shapely.transform(areas, source.to_raster)
        mask.add(chunk, values, owned_areas)
        step = max(1, self._inputs.preview_shrink // MASK_PIXEL_SIZE)
        box = (np.tile(mask.pixel_size, 2) * chunk).tolist()
        self._report.add_canopy(self._totals.report_index, box, values[::step, ::step] == 1)

    def _finish_raster(self, source: RasterSource) -> None:
        totals, grid, cover = self._totals, source.raster.grid, None
        if self._mask is not None:
            self._mask.close()
            cover = self._mask.cover
        is_measured = grid.gsd is not None and not math.isnan(totals.imaged_m2)
        imaged_m2, crown_m2 = (totals.imaged_m2, totals.crown_m2) if is_measured else (None, None)
        canopy_m2 = None if imaged_m2 is None or self._mask is None else imaged_m2 * (cover or 0)
        self._report.finish_raster(totals.report_index, imaged_m2, crown_m2, canopy_m2)
        areas = {"imaged_m2": imaged_m2, "canopy_m2": canopy_m2, "crown_m2": crown_m2}
        crown_cover = totals.crown_m2 / imaged_m2 if imaged_m2 else None
        covers = {"canopy_cover": cover, "crown_cover": crown_cover}
        record = {"image_path": source.name, "path": str(source.raster.path)}
        self._records.append(
            record
            | {"width": grid.width, "height": grid.height, "gsd": grid.gsd}
            | {"layer": totals.layer, "crowns": totals.crown_count}
            | {name: area and round(area, 2) for name, area in areas.items()}
            | {name: fraction and round(fraction, 4) for name, fraction in covers.items()}
            | {"canopy": self._mask_names[source.index] if self._mask_names else None}
        )

    def _get_layer_name(self, grid: Grid) -> str:
        for name, (other, _) in self._layers.items():
            if _has_same_coordinates(grid, other):
                return name
        for _, earlier in self._layers.values():
            earlier.flush()  # Programs open a file's first layer, which must be `crowns`.
        name = f"crowns_{len(self._layers) + 1}" if self._layers else "crowns"
        writer = LayerWriter(self._paths["crowns.gpkg"], name, grid.crs, self._columns)
        self._layers[name] = grid, writer
        return name


def _find_last(mosaic: Mosaic, window: Window) -> Position:
    return get_position(mosaic, mosaic.tiling.find_blocks(window)[-1])


def _has_same_coordinates(first: Grid, second: Grid) -> bool:
    if first.crs is None or second.crs is None or first.crs == second.crs:
        return first.crs == second.crs and first.is_georeferenced == second.is_georeferenced
    return parse_crs(first.crs).equals(parse_crs(second.crs), ignore_axis_order=True)
