"""Measure many photos on threads, without writing anything."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from pathlib import Path

from phytolens.core.errors import InputError, emit_warning, format_option
from phytolens.core.progress import track_progress
from phytolens.core.sample import Task
from phytolens.inference.execution import ordered_map
from phytolens.inference.model import Model, load_model
from phytolens.jobs.photos.photo import Photo

_TASK_OUTPUTS = {"boxes": "boxes", "instances": "outlines", "class_map": "a class map"}


def load_photo_model(
    model: str | Path | Model, task: Task, device: str = "cpu", workers: int | None = None
) -> Model:
    """Load `model` unless it is loaded, and raise `InputError` if its task is not `task`."""
    loaded = model if isinstance(model, Model) else load_model(model, device, workers)
    if loaded.spec.task != task:
        raise InputError(
            f"The model {loaded.path} predicts {_TASK_OUTPUTS[loaded.spec.task]}, and this job "
            f"needs {_TASK_OUTPUTS[task]}. Set {format_option('model')} to another."
        )
    return loaded


def abbreviate_names(names: Sequence[str], max_count: int = 3) -> str:
    """Join the first `max_count` names, and count the rest."""
    remainder = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + remainder


def map_photos[Result](
    measure: Callable[[Photo], Result],
    photos: Sequence[Photo],
    workers: int,
    description: str = "Measuring",
    on_failure: Callable[[str], None] | None = None,
) -> Generator[tuple[Photo, Result]]:
    """Yield each photo with `measure(photo)`, in order, computed on `workers` threads.

    A photo for which `measure` raises `InputError` is skipped, and `on_failure` gets the message.
    Without `on_failure` it is a warning, or an error if every photo fails.
    """

    def try_measure(photo: Photo) -> Result | InputError:
        try:
            return measure(photo)
        except InputError as error:
            return error

    failure_count = 0
    with closing(ordered_map(try_measure, photos, workers)) as results:
        for result, photo in zip(
            track_progress(results, len(photos), description), photos, strict=True
        ):
            if not isinstance(result, InputError):
                yield photo, result
                continue
            failure_count += 1
            if on_failure is None and failure_count == len(photos):
                raise result
            label = str(photo.source) if isinstance(photo.source, Path) else f"Image {photo.name}"
            (on_failure or emit_warning)(
                str(result) if label in str(result) else f"{label}: {result}"
            )


def warn_if_greyscale(photos: Sequence[Photo]) -> None:
    """Warn about the photos that were read as greyscale."""
    if names := [photo.name for photo in photos if photo.is_greyscale]:
        emit_warning(f"No colour in {abbreviate_names(names)}: the results are less reliable.")
