"""Find photos, and read them upright as 8-bit RGB."""

import logging
import os
import re
import struct
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from PIL.ImageFile import ImageFile as ImageFileBase

from phytolens.core.errors import InputError
from phytolens.formats.bit_depth import estimate_white_level, scale_to_uint8
from phytolens.formats.output_files import is_output_directory

log = logging.getLogger(__name__)

MAX_PIXELS = 250_000_000
MAX_IMAGES = 1_000_000
# Pillow's own limit is below what a 200-megapixel phone saves.
if Image.MAX_IMAGE_PIXELS:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "AVIF", "BMP", "GIF", "JPEG2000", "PPM")
_READABLE = ".jpg .jpeg .jpe .jfif .mpo .png .tif .tiff .webp .avif .bmp .gif .jp2 .ppm .pgm"
_TO_CONVERT = ".heic .heif .hif .jxl .dng .cr2 .cr3 .nef .arw .orf .rw2 .raf"
SUFFIXES_TO_CONVERT = frozenset(_TO_CONVERT.split())
"""Photos that cannot be decoded. They are listed anyway, so that they are reported as failures."""
PHOTO_SUFFIXES = frozenset(_READABLE.split()) | SUFFIXES_TO_CONVERT
_SYSTEM_DIRECTORIES = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}

type ImageSource = str | Path | Image.Image


class ImageFile(NamedTuple):
    path: Path
    name: str
    """The `image_path` of tables: relative to the input directory, with forward slashes."""


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Return a sort key that puts `frame2` before `frame10`."""
    parts = re.split(r"([0-9]+)", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def find_images(
    inputs: Iterable[str | Path], suffixes: Collection[str] = PHOTO_SUFFIXES
) -> list[ImageFile]:
    """Return the files in `inputs` and the images below its directories, in natural order.

    If two images would have the same name, all names are relative to their common ancestor.
    """
    sources = [Path(path) for path in inputs]
    images_by_path: dict[str, ImageFile] = {}
    for source in sources:
        if not source.exists():
            raise InputError(f"{source} does not exist. Check the path.")
        root, paths = (
            (source, walk_files(source, suffixes)) if source.is_dir() else (source.parent, [source])
        )
        for path in paths:
            images_by_path.setdefault(os.path.abspath(path), _name_image(path, root))  # noqa: PTH100
            if len(images_by_path) > MAX_IMAGES:
                raise InputError(
                    f"{source}: a run takes at most {MAX_IMAGES:,} images. Split the input."
                )
    if not images_by_path:
        extensions = ", ".join(sorted(set(suffixes) - SUFFIXES_TO_CONVERT))
        raise InputError(f"No images in {', '.join(map(str, sources))}. Looked for {extensions}.")
    images = list(images_by_path.values())
    if len({image.name for image in images}) < len(images):
        images = _name_from_common_ancestor(images_by_path)
    return sorted(images, key=lambda image: natural_key(image.name))


def _name_image(path: Path, root: Path) -> ImageFile:
    # A name that is not valid UTF-8 could not be written into a table.
    name = os.fsencode(path.relative_to(root).as_posix()).decode(errors="backslashreplace")
    return ImageFile(path, name)


def _name_from_common_ancestor(images_by_path: dict[str, ImageFile]) -> list[ImageFile]:
    try:
        root = Path(os.path.commonpath(list(images_by_path)))
    except ValueError:
        raise InputError("Inputs on different drives share names. Run them separately.") from None
    return [
        ImageFile(image.path, _name_image(Path(full), root).name)
        for full, image in images_by_path.items()
    ]


def walk_files(root: Path, suffixes: Collection[str]) -> Iterator[Path]:
    """Yield the files below `root` with one of `suffixes`, except hidden files and outputs."""

    def raise_listing_error(error: OSError) -> None:
        raise InputError(f"{error.filename} cannot be listed: {error.strerror}.")

    visited: set[Path] = set()
    converted_count = 0
    for parent, subdirectories, names in os.walk(
        root, onerror=raise_listing_error, followlinks=True
    ):
        directory = Path(parent)
        if directory.resolve() in visited:  # A symbolic link cycle.
            subdirectories.clear()
            continue
        visited.add(directory.resolve())
        subdirectories[:] = sorted(
            name for name in subdirectories if _is_input_directory(directory, name)
        )
        paths = [directory / name for name in names if not name.startswith(".")]
        paths = [path for path in paths if path.suffix.lower() in suffixes]
        readable = {path.stem for path in paths if path.suffix.lower() not in SUFFIXES_TO_CONVERT}
        for path in paths:
            if path.suffix.lower() in SUFFIXES_TO_CONVERT and path.stem in readable:
                converted_count += 1
            else:
                yield path
    if converted_count:
        log.info(
            "%s: %d HEIC or raw files are read from the copies beside them.", root, converted_count
        )


def _is_input_directory(parent: Path, name: str) -> bool:
    if name.startswith(".") or name in _SYSTEM_DIRECTORIES:
        return False
    if is_output_directory(parent / name):
        log.info("%s is an output directory, and is skipped.", parent / name)
        return False
    # The output directory may be the input directory.
    return not (name in ("masks", "parts", "canopy") and is_output_directory(parent))


@contextmanager
def open_image(source: ImageSource) -> Iterator[Image.Image]:
    """Open a photo without decoding it. Decoding errors in the block become an `InputError`."""
    if isinstance(source, Image.Image):
        yield source
        return
    path = Path(source)
    too_large = f"{path} has over {MAX_PIXELS // 10**6} megapixels. Downscale or crop it."
    # Pillow would return the thumbnail of a raw file as if it were the photo.
    if path.suffix.lower() in SUFFIXES_TO_CONVERT:
        kind = path.suffix[1:].upper()
        raise InputError(f"Cannot read {path}: {kind} is not supported. Export it as JPEG.")
    try:
        Image.init()
        with Image.open(path, formats=[name for name in _FORMATS if name in Image.OPEN]) as image:
            if image.width * image.height > MAX_PIXELS:
                raise InputError(too_large)
            yield image
    except Image.DecompressionBombError:
        raise InputError(too_large) from None
    except UnidentifiedImageError:
        raise InputError(
            f"Cannot read {path}: empty, corrupt or not a supported image format. "
            "Copy it again, or export it as JPEG or PNG."
        ) from None
    except (OSError, SyntaxError, ValueError, EOFError, struct.error) as error:
        raise InputError(f"Cannot read {path}: {error}. Copy or export it again.") from None


def read_exif(image: Image.Image) -> Image.Exif:
    """Return the EXIF block, or an empty one if it is corrupt: the pixels may be intact."""
    try:
        # The base method, since the PNG plugin's override decodes the whole image.
        return Image.Image.getexif(image)
    except SyntaxError, ValueError, struct.error:
        return Image.Exif()


def _get_orientation(image: Image.Image) -> int:
    return read_exif(image).get(ExifTags.Base.Orientation, 1)


def get_upright_size(image: Image.Image) -> tuple[int, int]:
    """Return the width and height after the EXIF orientation is applied."""
    # Pillow's TIFF plugin already reports the upright size.
    is_transposed = image.format != "TIFF" and _get_orientation(image) in (5, 6, 7, 8)
    return (image.height, image.width) if is_transposed else image.size


def read_image_size(source: ImageSource) -> tuple[int, int]:
    """Return the upright width and height, from the header alone."""
    with open_image(source) as image:
        return get_upright_size(image)


def read_image(source: ImageSource, long_side: int | None = None) -> np.ndarray:
    """Read a photo as upright 8-bit RGB. Transparent pixels become black.

    Parameters
    ----------
    source
        A file, or a PIL image that is already loaded.
    long_side
        Resize so that the longer side has this many pixels.

    Returns
    -------
    numpy.ndarray
        uint8, of shape (height, width, 3).
    """
    with open_image(source) as image:
        scale = long_side / max(image.size) if long_side else 1.0
        width, height = (max(1, round(side * scale)) for side in get_upright_size(image))
        # A JPEG decodes several times faster at 1/2, 1/4 or 1/8 scale.
        image.draft(None, (max(1, round(image.width * scale)), max(1, round(image.height * scale))))
        rgb = _decode_rgb(image)
        if (factor := max(rgb.size) // (2 * max(width, height))) > 1:
            rgb = rgb.reduce(factor)  # Avoids two copies of a large PNG or TIFF.
        # Both TIFF decoders apply the orientation themselves.
        if image.format != "TIFF" and (orientation := _get_orientation(image)) != 1:
            # Without the other tags, which exif_transpose would fail to rewrite if corrupt.
            rgb = rgb.copy()
            rgb.info = {}
            rgb.getexif()[ExifTags.Base.Orientation] = orientation
            ImageOps.exif_transpose(rgb, in_place=True)
        pixels = np.array(rgb)
    return resize(pixels, width, height)


def _decode_rgb(image: Image.Image) -> Image.Image:
    # Pillow would clip deep greys at 255, and keep only the upper byte of 16-bit colour.
    if image.mode.startswith("I") or image.mode == "F":
        image = convert_array_to_image(np.asarray(image))
    elif (values := _decode_low_range_colour(image)) is not None:
        image = convert_array_to_image(values)
    if image.has_transparency_data:
        black = Image.new("RGBA", image.size, "black")
        image = Image.alpha_composite(black, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _decode_low_range_colour(image: Image.Image) -> np.ndarray | None:
    """Return the values of a 16-bit RGB file that uses at most 14 bits, or None."""
    if not isinstance(image, ImageFileBase) or not any(
        "RGB;16" in str(tile.args) for tile in image.tile
    ):
        return None
    if np.asarray(image).max() >= 64:
        return None
    flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
    return cv2.imdecode(np.fromfile(image.filename, np.uint8), flags)


def convert_array_to_image(values: np.ndarray) -> Image.Image:
    """Return an 8-bit PIL image from a grey, RGB or RGBA array of any bit depth."""
    channel_shape = values.shape[2:]
    if (
        values.ndim < 2
        or channel_shape not in ((), (3,), (4,))
        or not values.size
        or values.dtype.kind not in "uif"
    ):
        raise InputError(
            "Expected a numeric image array of shape (height, width, 3), "
            f"got {values.dtype} of shape {values.shape}."
        )
    if values.dtype == np.uint8:
        return Image.fromarray(values)
    if channel_shape == (4,):
        values = values[..., :3] * (values[..., 3:] > 0)
    return Image.fromarray(scale_to_uint8(values, 0, estimate_white_level(values)))


def resize(pixels: np.ndarray, width: int, height: int) -> np.ndarray:
    """Resample without aliasing: by area to reduce, and linearly to enlarge."""
    if pixels.shape[:2] == (height, width):
        return pixels
    is_downscaling = width * height < pixels.shape[0] * pixels.shape[1]
    interpolation = cv2.INTER_AREA if is_downscaling else cv2.INTER_LINEAR
    return cv2.resize(pixels, (width, height), interpolation=interpolation)


def lacks_colour(pixels: np.ndarray) -> bool:
    """Return whether RGB `pixels` are greyscale."""
    sample = pixels[::8, ::8]
    return bool(np.ptp(sample, axis=2).max() <= 2 and np.ptp(sample) > 32)
