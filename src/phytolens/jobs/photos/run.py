"""A photo job on the runner: cached, resumable, and written into an output directory."""

import logging
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import cv2
import numpy as np

from phytolens.formats.images import read_image_size
from phytolens.formats.mask_files import ID_PALETTE, Colour, build_mask_names, write_mask
from phytolens.formats.photo_points import PointWriter
from phytolens.formats.records import Record
from phytolens.inference.model import Model
from phytolens.jobs.options import flatten_inputs
from phytolens.jobs.photos.batch import map_photos, warn_if_greyscale
from phytolens.jobs.photos.photo import Photo, find_photos
from phytolens.runner.output_directory import OutputDirectory
from phytolens.runner.run_record import RunRecord, describe_model

log = logging.getLogger(__name__)

_GREYSCALE_KEY = "_is_greyscale"


@contextmanager
def open_photo_run(
    job: str,
    inputs: Iterable[str | Path | Iterable[str | Path]],
    output: str | Path,
    model: Model,
    options: Mapping[str, object],
    other_files: Iterable[str | Path | None] = (),
    overwrite: bool = False,
) -> Iterator[PhotoRun]:
    """Find the photos, lock `output`, and yield the run.

    An interrupted run resumes, unless a photo, the model, one of `options` or one of
    `other_files` has changed.
    """
    paths = flatten_inputs(inputs)
    run_options = {
        "inputs": [path.resolve() for path in paths],
        **options,
        "workers": model.workers,
    }
    with RunRecord(job, paths, run_options, describe_model(model)) as record, ExitStack() as stack:
        photos = find_photos(paths)
        files = [*(photo.source for photo in photos), model.path, *other_files]
        input_files = [file for file in files if isinstance(file, str | Path)]
        directory = stack.enter_context(OutputDirectory(output, record, input_files, overwrite))
        for name in ("report.html", f"{job}.csv"):
            directory.stage(name)  # Reports a conflict before the work.
        yield PhotoRun(photos, model.workers, directory, options, stack)


class PhotoRun:
    """The state of a photo command. Create it with `open_photo_run`.

    Attributes
    ----------
    photos : list of Photo
    directory : OutputDirectory
    record : RunRecord
    """

    def __init__(
        self,
        photos: list[Photo],
        workers: int,
        directory: OutputDirectory,
        options: Mapping[str, object],
        stack: ExitStack,
    ) -> None:
        self.photos, self.directory, self.record = photos, directory, directory.record
        self._workers, self._stack = workers, stack
        self._mask_names = build_mask_names(photo.name for photo in photos)
        self._cache = directory.open_cache(names=self._mask_names, options=options)
        self._resumed_indices: set[int] = set()

    def map(
        self,
        measure: Callable[[Photo], Record],
        stage: str = "Measuring",
        export: Callable[[Photo, Record], None] | None = None,
        photos: Sequence[Photo] | None = None,
    ) -> Iterator[tuple[Photo, Record]]:
        """Yield each photo with its cached `measure(photo)`, in order, computed on threads.

        Parameters
        ----------
        measure
            It writes nothing. If it raises `InputError`, the photo is recorded as a failure.
        stage
            The name of this pass, in the cache, the progress bar and the timings.
        export
            Writes a photo's files from its record, on a worker thread, for resumed photos too.
        photos
            By default, all.
        """

        def process_photo(photo: Photo) -> Record:
            record, is_cached = self._cache.get_or_compute(
                (stage, photo.index), lambda: measure(photo) | {_GREYSCALE_KEY: photo.is_greyscale}
            )
            photo.is_greyscale |= record.pop(_GREYSCALE_KEY)
            if is_cached:
                self._resumed_indices.add(photo.index)
            if export:
                export(photo, record)
            return record

        def iter_records() -> Generator[tuple[Photo, Record]]:
            selected = self.photos if photos is None else photos
            with self.record.time_stage(stage.lower()):
                yield from map_photos(
                    process_photo, selected, self._workers, stage, self._add_failure
                )
            if photos is None:
                warn_if_greyscale(selected)

        # After an error, the threads must stop before the directory is unlocked.
        return self._stack.enter_context(closing(iter_records()))

    def load_record(self, index: int, stage: str = "Measuring") -> Record:
        """Return the record that `map` yielded for the photo `index` in `stage`."""
        return self._cache[stage, index]

    def stage_photo_file(self, photo: Photo, subdirectory: str, suffix: str = ".png") -> Path:
        """Return the staging path of a file named after `photo`, such as `masks/a/b.png`."""
        stem = self._mask_names[photo.index].removesuffix(".png")
        return self.directory.stage(f"{subdirectory}/{stem}{suffix}")

    def write_mask(
        self,
        photo: Photo,
        ids: np.ndarray,
        subdirectory: str = "masks",
        palette: Sequence[Colour] = ID_PALETTE,
    ) -> None:
        """Write `ids`, which cover the photo at any scale, as a mask of the photo's size."""
        ids = ids.astype(np.min_scalar_type(int(ids.max())), copy=False)
        mask = cv2.resize(ids, read_image_size(photo.source), interpolation=cv2.INTER_NEAREST_EXACT)
        write_mask(self.stage_photo_file(photo, subdirectory), mask, palette)

    @contextmanager
    def open_point_layer(self, columns: Mapping[str, type]) -> Iterator[PointWriter]:
        """Yield a writer for the job's GeoPackage, which is created if any row has a position."""
        job = self.record.job
        writer = PointWriter(lambda: self.directory.stage(f"{job}.gpkg"), job, columns)
        yield writer
        writer.flush()

    def publish(self, **details: object) -> None:
        """Publish the outputs, with `details` added to run.json."""
        resumed_count = len(self._resumed_indices)
        self.directory.publish(photos=len(self.photos), resumed_photos=resumed_count, **details)

    def _add_failure(self, message: str) -> None:
        log.warning("%s", message)
        self.record.failures.append(message)
