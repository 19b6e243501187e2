"""Predict blocks in order, on local threads or on a Dask cluster."""

import logging
from collections import deque
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from threading import Lock
from typing import Any

import cv2

from phytolens import __version__
from phytolens.core.errors import InputError, require_extra
from phytolens.core.grid import Window
from phytolens.formats.model_file import hash_model, list_bundled_models
from phytolens.inference.blocks import REDETECTION_SIDE, PreviewEncoder, predict_block
from phytolens.inference.execution import iter_results, ordered_map
from phytolens.inference.model import Model, load_model
from phytolens.inference.mosaic import Mosaic
from phytolens.inference.tiles import TileReader
from phytolens.inference.tiling import Block

log = logging.getLogger(__name__)

CONNECT_TIMEOUT_S = 10
WORKER_TIMEOUT_S = 600
_RETRIES = 2
_BLOCKS_PER_TASK = 4
_model_lock = Lock()

type Task = tuple[Mosaic, Block]
type Record = dict[str, Any]


@dataclass(frozen=True)
class BlockPredictor:
    """Runs `predict_block`, and passes each result's record to `save` in this process."""

    model: Model
    threshold: float | None
    encode_preview: PreviewEncoder
    save: Callable[[Task, Record], None]

    def run_on_threads(
        self, tasks: Iterable[Task], scratch: Path
    ) -> Generator[tuple[Task, Record]]:
        """Each thread reads its own block and then runs the network, so no core waits."""
        model = self.model
        with TileReader(model.spec.mean, scratch) as reader:

            def run(task: Task) -> tuple[Task, Record]:
                result = predict_block(model, reader, *task, self.threshold, self.encode_preview)
                self.save(task, record := result.to_record())
                return task, record

            yield from ordered_map(run, tasks, model.workers, 4 * model.workers)

    def run_on_cluster(
        self, tasks: Iterable[Task], address: str, device: str
    ) -> Generator[tuple[Task, Record]]:
        """Workers read the rasters and return results. A dead worker's tasks are retried."""
        require_extra("cluster", "distributed")
        from distributed import Client, KilledWorker
        from distributed.client import FutureCancelledError

        try:
            client = Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"Cannot connect to a Dask scheduler at {address} ({error}). "
                "Start one with `dask scheduler`, and pass the address that it prints."
            ) from error
        remote = _RemoteModel.from_model(self.model, device)
        pending: deque[list[Task]] = deque()

        def submit(batch: list[Task]) -> Any:
            pending.append(batch)
            mosaic, blocks = batch[0][0], [block for _, block in batch]
            reach = Window(*blocks[0].window[:2], *blocks[-1].window[2:]).buffer(REDETECTION_SIDE)
            subset = replace(mosaic, sources=tuple(mosaic.find_sources(reach)))
            arguments = (remote, subset, blocks, self.threshold, self.encode_preview)
            return client.submit(_run_batch, *arguments, pure=False, retries=_RETRIES)

        def count_threads() -> int:
            return sum(client.nthreads().values())

        batches = (list(batch) for _, batch in groupby(tasks, _get_batch_key))
        with client:
            try:
                if not count_threads():
                    log.info("Waiting for a worker to join %s.", address)
                    client.wait_for_workers(1, timeout=WORKER_TIMEOUT_S)
                # Counted again at each step, since workers join and leave.
                for records in iter_results(submit, batches, lambda: 4 * max(1, count_threads())):
                    for task, record in zip(pending.popleft(), records, strict=True):
                        self.save(task, record)
                        yield task, record
            except (KilledWorker, FutureCancelledError, ConnectionError, TimeoutError) as error:
                raise InputError(
                    f"The cluster at {address} failed ({error}). Check its workers and their "
                    "memory; the same command then resumes the run."
                ) from error


@dataclass(frozen=True)
class _RemoteModel:
    """What a worker needs to load the same model as this process."""

    name_or_path: str
    sha256: str
    device: str
    tta: bool
    version: str = __version__

    @classmethod
    def from_model(cls, model: Model, device: str) -> _RemoteModel:
        if model.path is None:
            raise InputError("A cluster needs a model that was loaded from a file.")
        # A bundled model goes by name, since workers may have installed it elsewhere.
        names = {path: name for name, path in list_bundled_models().items()}
        name_or_path = names.get(model.path, str(model.path.absolute()))
        return cls(name_or_path, hash_model(model.path), device, model.tta)


def _get_batch_key(task: Task) -> tuple[Mosaic, int, int]:
    mosaic, block = task
    # A row of blocks shares the same strips, which one worker should decode once.
    shares_strips = len(mosaic.sources) == 1 and mosaic.sources[0].raster.in_strips
    return mosaic, block.row, 0 if shares_strips else block.column // _BLOCKS_PER_TASK


def _run_batch(
    remote: _RemoteModel,
    mosaic: Mosaic,
    blocks: list[Block],
    threshold: float | None,
    encode_preview: PreviewEncoder,
) -> list[Record]:
    for source in mosaic.sources:
        if not source.raster.path.is_file():
            raise InputError(
                f"A worker cannot access {source.raster.path}. "
                "Put the rasters on storage that every worker mounts at the same path."
            )
    with _model_lock:
        model = _load_worker_model(remote)
    with TileReader(model.spec.mean) as reader:
        return [
            predict_block(model, reader, mosaic, block, threshold, encode_preview).to_record()
            for block in blocks
        ]


@lru_cache(maxsize=1)
def _load_worker_model(remote: _RemoteModel) -> Model:
    from distributed import get_worker

    cv2.setNumThreads(1)
    model = load_model(remote.name_or_path, remote.device, get_worker().state.nthreads)
    assert model.path is not None
    if (__version__, hash_model(model.path)) != (remote.version, remote.sha256):
        raise InputError(
            f"A worker has phytolens {__version__} or another copy of {remote.name_or_path}. "
            f"Install phytolens {remote.version} and the same model file on every worker."
        )
    return replace(model, tta=remote.tta)
