"""Write an inventory from given crowns, measured as an earlier run measured its own."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from phytolens.core.errors import InputError
from phytolens.core.grid import Window
from phytolens.core.objects import Objects
from phytolens.core.spec import ModelSpec
from phytolens.formats.images import ImageFile
from phytolens.formats.local_gdal import guard_read, list_local_files, open_dataset
from phytolens.inference.blocks import MAX_OBJECT_SIDE, BlockResult, Detections, compute_coverage
from phytolens.inference.merging import contains_points
from phytolens.inference.mosaic import Mosaic, RasterSource
from phytolens.inference.tiles import TileReader
from phytolens.inference.tiling import Block
from phytolens.jobs.crowns.canopy import CanopyMask
from phytolens.jobs.crowns.inputs import InventoryInputs
from phytolens.jobs.crowns.measure import separate_crowns
from phytolens.jobs.crowns.result import CrownsResult
from phytolens.jobs.crowns.run import CACHED_BLOCK_COUNT, limit_library_threads
from phytolens.jobs.crowns.settings import Settings
from phytolens.jobs.crowns.writer import InventoryWriter
from phytolens.reports.imagery import encode_preview
from phytolens.runner.output_directory import OutputDirectory
from phytolens.runner.run_record import RunRecord

type CrownSource = Callable[[str, tuple[float, ...]], tuple[Objects, np.ndarray]]
"""Maps a raster's name and a box in its pixels to the crowns that intersect it, and their ids."""


def write_inventory(
    run: Mapping[str, Any], output: str | Path, find_crowns: CrownSource, overwrite: bool = False
) -> CrownsResult:
    """Export into `output`, a subdirectory of the run whose run.json is `run`.

    The imagery and the canopy masks are read again; the model is not. If a raster cannot be read,
    nothing is replaced.
    """
    model = run["model"]
    spec = ModelSpec(**{f.name: model[f.name] for f in fields(ModelSpec) if f.name in model})
    # A crown that the user drew is kept at any height.
    settings = Settings.from_options(**{**run["options"], "min_height": None})
    images = [ImageFile(Path(raster["path"]), raster["image_path"]) for raster in run["rasters"]]
    masks = {
        raster["image_path"]: Path(output).parent / raster["canopy"]
        for raster in run["rasters"]
        if raster.get("canopy")
    }
    with (
        RunRecord("crowns", run["inputs"], run["options"], model) as record,
        limit_library_threads(),
        InventoryInputs(images, spec, settings) as inputs,
    ):
        if inputs.failures:
            raise InputError(" ".join(inputs.failures.values()))
        record.warnings.insert(0, "These crowns include corrections made in `phytolens review`.")
        with (
            OutputDirectory(output, record, inputs.files, overwrite) as directory,
            TileReader(spec.mean, directory.temporary_directory) as reader,
            InventoryWriter(
                directory, inputs, _GivenBlocks(inputs, reader, find_crowns, masks)
            ) as writer,
        ):
            for _, write in writer.iter_steps():
                write()
            return writer.publish(model)


class _GivenBlocks:
    def __init__(
        self,
        inputs: InventoryInputs,
        reader: TileReader,
        find_crowns: CrownSource,
        masks: Mapping[str, Path],
    ) -> None:
        self._reader, self._find_crowns, self._masks = reader, find_crowns, masks
        self._planned, self._threshold = set(inputs.iter_blocks()), inputs.spec.threshold
        self._encode_preview = partial(encode_preview, shrink=inputs.preview_shrink)
        self.has_canopy = bool(masks) and all(map(Path.is_file, masks.values()))
        self.load = lru_cache(CACHED_BLOCK_COUNT)(self._load)

    def get_crowns(self, mosaic: Mosaic, block: Block) -> Detections:
        return self.load(mosaic, block).detections

    def get_canopy(self, source: RasterSource, mask: CanopyMask, chunk: Window) -> np.ndarray:
        path = self._masks[source.name]
        list_local_files(path)
        with guard_read(path), open_dataset(path) as dataset:
            if dataset.shape != (mask.grid.height, mask.grid.width):
                raise InputError(f"{path} is not the canopy mask of {source.name}.")
            return dataset.read(1, window=(chunk[1::2], chunk[0::2]))

    def _load(self, mosaic: Mosaic, block: Block) -> BlockResult:
        if (mosaic, block) not in self._planned:
            return BlockResult()
        tile = self._reader.read(mosaic, block.window)
        if tile.errors:
            raise InputError(" ".join(tile.errors.values()))
        reach = block.core.buffer(MAX_OBJECT_SIDE)
        parts, ids, owners = [], [], []
        for source in mosaic.find_sources(reach):
            box = Window.from_points(source.to_raster(reach.corners))
            objects, source_ids = self._find_crowns(source.name, tuple(map(float, box)))
            parts.append(source.map_objects(objects, source.to_mosaic))
            ids += list(source_ids)
            owners += [source.index] * len(objects)
        objects = Objects.concatenate(parts)
        on_imagery = tile.find_owners(objects.centres) >= 0
        on_imagery |= ~contains_points(np.array(block.window), objects.centres)
        objects, at_edge = tile.clip_objects(objects[on_imagery], mosaic.box)
        given = Detections(objects, at_edge, *np.array([owners, ids], int)[:, on_imagery])
        centres = objects.centres.clip(mosaic.box[:2], mosaic.box[2:] - 1e-6)
        crowns = separate_crowns(
            given, contains_points(np.array(block.core), centres), self._threshold
        )
        return BlockResult(crowns, compute_coverage(tile, block.core, self._encode_preview))
