"""One run of the inventory: predict blocks, and write each once its neighbours are predicted."""

import logging
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict
from functools import lru_cache, partial
from pathlib import Path

import cv2
import numpy as np

from phytolens.core.errors import InputError
from phytolens.core.grid import Window
from phytolens.core.progress import track_progress
from phytolens.formats.images import find_images
from phytolens.formats.local_gdal import create_gdal_environment
from phytolens.formats.rasters import RASTER_SUFFIXES
from phytolens.inference.blocks import BlockResult, Detections, merge_block
from phytolens.inference.engine import sample_canopy
from phytolens.inference.executors import BlockPredictor, Record, Task
from phytolens.inference.model import Model
from phytolens.inference.mosaic import Mosaic, RasterSource
from phytolens.inference.tiling import Block
from phytolens.jobs.crowns.canopy import CanopyMask
from phytolens.jobs.crowns.inputs import InventoryInputs
from phytolens.jobs.crowns.measure import separate_crowns
from phytolens.jobs.crowns.result import CrownsResult
from phytolens.jobs.crowns.settings import Settings
from phytolens.jobs.crowns.writer import InventoryWriter, get_position
from phytolens.reports.imagery import encode_preview
from phytolens.runner.output_directory import OutputDirectory
from phytolens.runner.result_cache import ResultCache
from phytolens.runner.run_record import RunRecord, describe_model

log = logging.getLogger(__name__)

CACHED_BLOCK_COUNT = 24
_STEPS_PER_BLOCK = 8  # The most that is written between two results, so that workers never idle.


def run_inventory(
    record: RunRecord,
    paths: Sequence[Path],
    output: str | Path,
    model: Model,
    settings: Settings,
    overwrite: bool = False,
) -> CrownsResult:
    """Run `crowns` with a loaded model. `record.options` holds `device` and `scheduler`."""
    spec, device, scheduler = model.spec, record.options["device"], record.options["scheduler"]
    if spec.task == "class_map":
        raise InputError(f"{model.path} predicts a class map, and crowns needs boxes or outlines.")
    threshold = spec.threshold if settings.threshold is None else settings.threshold
    record.model = describe_model(model) | {"threshold": threshold}
    record.options |= asdict(settings) | {"tta": model.tta, "workers": model.workers}
    with limit_library_threads():
        with record.time_stage("start"):
            images = find_images(paths, RASTER_SUFFIXES)
            inputs = InventoryInputs(images, spec, settings, model.workers)
        files = [*inputs.files, *filter(None, [model.path])]
        with inputs, OutputDirectory(output, record, files, overwrite) as directory:
            names = [source.name for source in inputs.sources]
            key = asdict(settings) | {"model": record.model, "device": device, "tta": model.tta}
            blocks = _CachedBlocks(inputs, directory.open_cache(names=names, **key), model)
            encoder = partial(encode_preview, shrink=inputs.preview_shrink)
            predictor = BlockPredictor(model, threshold, encoder, blocks.save)
            results = (
                predictor.run_on_cluster(blocks.iter_pending(), str(scheduler), str(device))
                if scheduler
                else predictor.run_on_threads(blocks.iter_pending(), directory.temporary_directory)
            )
            with InventoryWriter(directory, inputs, blocks) as writer:
                with record.time_stage("blocks"), closing(results):
                    _write_while_predicting(writer, inputs, results, len(blocks.pending))
                total = len(blocks.planned)
                counts = {"total": total, "reused": total - len(blocks.pending)}
                return writer.publish(record.model, blocks=counts)


@contextmanager
def limit_library_threads() -> Iterator[None]:
    """Keep GDAL's cache small, and OpenCV on the calling thread."""
    thread_count = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        with create_gdal_environment():
            yield
    finally:
        cv2.setNumThreads(thread_count)


class _CachedBlocks:
    """The predicted blocks of a run, stored in its resume cache."""

    def __init__(self, inputs: InventoryInputs, cache: ResultCache, model: Model) -> None:
        self._inputs, self._cache, self.has_canopy = inputs, cache, model.has_canopy
        self.planned = {get_position(*task): task for task in inputs.iter_blocks()}
        # A read error may be transient, so such a block is predicted again.
        self.pending = [
            task for key, task in self.planned.items() if key not in cache or cache[key]["errors"]
        ]
        if reused := len(self.planned) - len(self.pending):
            log.info("Resuming: %d of %d blocks are done.", reused, len(self.planned))
        self.load = lru_cache(CACHED_BLOCK_COUNT)(self._load)
        self.get_crowns = lru_cache(CACHED_BLOCK_COUNT)(self._get_crowns)

    def iter_pending(self) -> Iterator[Task]:
        for mosaic, block in self.pending:
            sources = mosaic.find_sources(block.core)
            if all(source.name in self._inputs.failures for source in sources):
                self.save((mosaic, block), BlockResult(errors={-1: "skipped"}).to_record())
            else:
                yield mosaic, block

    def save(self, task: Task, record: Record) -> None:
        self._cache[get_position(*task)] = record

    def get_canopy(self, source: RasterSource, mask: CanopyMask, chunk: Window) -> np.ndarray:
        mosaic = self._inputs.mosaic_of[source]
        return sample_canopy(mosaic, partial(self.load, mosaic), mask.to_mosaic, chunk)

    def _load(self, mosaic: Mosaic, block: Block) -> BlockResult:
        key = get_position(mosaic, block)
        return BlockResult.from_record(self._cache[key]) if key in self.planned else BlockResult()

    def _get_crowns(self, mosaic: Mosaic, block: Block) -> Detections:
        spec = self._inputs.spec
        merged = merge_block(mosaic, block, partial(self.load, mosaic), spec)
        return separate_crowns(*merged, spec.threshold)


def _write_while_predicting(
    writer: InventoryWriter,
    inputs: InventoryInputs,
    results: Generator[tuple[Task, Record]],
    pending_count: int,
) -> None:
    steps = writer.iter_steps()
    step = next(steps, None)
    for task, record in track_progress(results, pending_count, "Finding crowns"):
        for index, message in record["errors"]:
            name = inputs.sources[index].name
            if all(s.name == name or s.name in inputs.failures for s in inputs.sources):
                raise InputError(message)
            inputs.add_failure(name, message)
        for _ in range(_STEPS_PER_BLOCK):
            if step and step[0] <= get_position(*task):
                step[1]()
                step = next(steps, None)
    while step:
        step[1]()
        step = next(steps, None)
