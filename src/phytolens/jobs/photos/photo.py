"""A photo in a file or in memory."""

from collections.abc import Iterable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
from PIL import Image

from phytolens.core.errors import InputError
from phytolens.core.spec import ModelSpec
from phytolens.formats.images import (
    convert_array_to_image,
    find_images,
    lacks_colour,
    read_image,
    read_image_size,
)
from phytolens.formats.photo_metadata import PhotoMetadata, read_metadata

type PhotoInput = str | Path | np.ndarray | Image.Image
type PhotoInputs = PhotoInput | Iterable[PhotoInput]


@dataclass(eq=False, slots=True)
class Photo:
    """One input of a photo job.

    Attributes
    ----------
    source
        The file, or the image in memory.
    name
        The `image_path` of tables.
    index
        The position among the job's photos.
    is_greyscale
        Set by `read_pixels`.
    """

    source: Path | Image.Image
    name: str
    index: int
    is_greyscale: bool = False

    @property
    def path(self) -> Path:
        """The file, or the name of an image in memory."""
        return self.source if isinstance(self.source, Path) else Path(self.name)

    def read_metadata(self) -> PhotoMetadata:
        """Return the upright size, and the EXIF and XMP tags."""
        return read_metadata(self.source)

    def read_pixels(self, long_side: int | None = None) -> np.ndarray:
        """Return upright 8-bit RGB, resized to `long_side` if that is given."""
        pixels = read_image(self.source, long_side)
        self.is_greyscale |= lacks_colour(pixels)
        return pixels

    def read_model_input(self, spec: ModelSpec) -> np.ndarray:
        """Return upright 8-bit RGB at the scale of the model that `spec` describes."""
        size = read_image_size(self.source)
        return self.read_pixels(round(max(size) * spec.compute_scale(*size, None)))


def list_inputs(images: PhotoInputs) -> list[PhotoInput]:
    """Return `images` as a list. A 4-dimensional array is a stack of images."""
    if isinstance(images, np.ndarray):
        return list(images) if images.ndim == 4 else [images]
    return [images] if isinstance(images, str) or not isinstance(images, Iterable) else list(images)


def find_photos(images: PhotoInputs) -> list[Photo]:
    """Return the photos in files and directories, or in arrays and PIL images.

    Files are sorted in the natural order of their names. Images in memory keep their order, and
    are named by their index: "0", "1", and so on.
    """
    items = list_inputs(images)
    paths = [item for item in items if isinstance(item, str | PathLike)]
    if not items:
        raise InputError("Give at least one image.")
    if len(paths) == len(items):
        return [Photo(*file, index) for index, file in enumerate(find_images(paths))]
    return [Photo(_load_image(item), str(index), index) for index, item in enumerate(items)]


def _load_image(item: object) -> Image.Image:
    if isinstance(item, np.ndarray):
        return convert_array_to_image(item)
    if not isinstance(item, Image.Image):
        raise InputError(
            f"Expected only paths, or only arrays and PIL images; got {type(item).__name__}."
        )
    item.load()  # Lazy loading is not thread-safe, and would let `draft` shrink the caller's image.
    return item
