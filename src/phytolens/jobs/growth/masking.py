"""The plant mask of one frame, independent of the others, and the features for later steps."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from phytolens.core.errors import InputError
from phytolens.formats.images import lacks_colour, read_image_size, resize
from phytolens.formats.records import Record
from phytolens.inference.model import Model
from phytolens.inference.whole_image import predict_scaled_image
from phytolens.jobs.growth.rims import trim_rims
from phytolens.jobs.growth.tracking import is_canopy
from phytolens.jobs.photos.batch import load_photo_model
from phytolens.jobs.photos.borders import find_valid_area
from phytolens.jobs.photos.photo import Photo
from phytolens.reports.pages import encode_jpeg

PREVIEW_SIDE = 640
_MIN_PEAK_MARGIN = 2.0
"""The margin in logits, a probability of 0.88, that a blob must reach somewhere."""
_MIN_BLOB_AREA = 12
"""In pixels at the model's scale."""
_MAX_TRIMMED_PIXELS = 1_500_000
"""In larger photos the rim is a small part of a plant, and trimming it takes long."""
_COLOUR_SAMPLES = 100_000
_BACKGROUND_CLASSES = {"background", "soil", "ground", "other", "pot", "tray", "moss", "algae"}


def load_plant_model(model: str | Path | Model, device: str, workers: int | None) -> Model:
    """Load a class map model, and check that it has a plant class."""
    loaded = load_photo_model(model, "class_map", device, workers)
    _find_plant_classes(loaded)
    return loaded


def _find_plant_classes(model: Model) -> list[int]:
    names = [name.casefold().strip("_") for name in model.spec.classes]
    plants = [index for index, name in enumerate(names) if name in ("plant", "vegetation")]
    if not plants and _BACKGROUND_CLASSES & set(names):
        plants = [index for index, name in enumerate(names) if name not in _BACKGROUND_CLASSES]
    if not plants and len(names) == 2:
        plants = [1]
    if not 0 < len(plants) < len(names):
        raise InputError(
            f"{model.path} has the classes {', '.join(model.spec.classes)}. "
            "Give a model with a class called plant, or one called background."
        )
    return plants


def mask_photo(model: Model, photo: Photo) -> Record:
    """Return the photo's packed plant mask, its preview, and its colour statistics."""
    width, height = read_image_size(photo.source)
    pixels = photo.read_model_input(model.spec)
    plant = _predict_plant_mask(model, pixels, width, height)
    pixels = resize(pixels, *plant.shape[::-1])
    scale = min(1.0, PREVIEW_SIDE / max(plant.shape))
    preview = resize(pixels, *(max(1, round(side * scale)) for side in plant.shape[::-1]))
    on_plant = resize_mask(plant, preview.shape[:2])
    colours = pixels.reshape(-1, 3)[sample_plant_pixels(plant)].astype(np.float32)
    background_colour = np.array(cv2.mean(preview, (~on_plant).view(np.uint8))[:3]) + 1
    brightness = np.percentile(cv2.blur(preview, (5, 5))[::4, ::4].max(axis=2), 98)
    return {
        "size": [width, height],
        "shape": plant.shape,
        "plant": np.packbits(plant),
        "outline": np.packbits(on_plant),
        "preview_size": preview.shape[1::-1],
        "preview": encode_jpeg(preview, 85),
        "greenness": (255 * colours[:, 1] / (colours.sum(axis=1) + 1e-3)).round().astype(np.uint8),
        "has_colour": not lacks_colour(pixels),
        # A small plant on black cloth is well lit, though nearly all of the frame is black.
        "light": float(max(brightness, colours.max(axis=1).mean() if len(colours) else 0)),
        "cast": (background_colour / background_colour.sum()).tolist(),
        "valid_fraction": float((find_valid_area(preview) | on_plant).mean()),
    }


def _predict_plant_mask(model: Model, pixels: np.ndarray, width: int, height: int) -> np.ndarray:
    """Return the mask at the photo's size or the model's, whichever is smaller."""
    scores = predict_scaled_image(model, pixels).class_scores
    assert scores is not None
    plants = _find_plant_classes(model)
    others = [index for index in range(scores.shape[2]) if index not in plants]
    best = [np.maximum.reduce([scores[..., index] for index in side]) for side in (plants, others)]
    margin = best[0] - best[1]
    min_area = _MIN_BLOB_AREA * min(1, width * height / margin.size)
    if width * height < margin.size:
        margin = resize(margin, width, height)
    # Blades in a field are as mixed in colour as their soil, and trimming would only thin them.
    if margin.size <= _MAX_TRIMMED_PIXELS and not is_canopy(margin > 0):
        trim_rims(resize(pixels, *margin.shape[::-1]), margin)
    plant = margin > 0
    blobs = cv2.connectedComponents(plant.view(np.uint8))[1][plant]
    is_retained = (np.bincount(blobs) >= min_area) & (
        np.bincount(blobs, margin[plant] > _MIN_PEAK_MARGIN) > 0
    )
    plant[plant.copy()] = is_retained[blobs]
    return plant


def sample_plant_pixels(plant: np.ndarray) -> np.ndarray:
    """Return the flat indices of the plant pixels whose colour is sampled."""
    indices = np.flatnonzero(plant)
    return indices[:: len(indices) // _COLOUR_SAMPLES + 1]


def resize_mask(mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Resize a mask with a low threshold, which preserves stalks and seedlings."""
    return resize(mask.view(np.uint8) * np.uint8(255), shape[1], shape[0]) > 40


def unpack_mask(bits: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Invert `numpy.packbits`."""
    return np.unpackbits(bits, count=shape[0] * shape[1]).reshape(shape[:2]).view(bool)


def decode_preview(record: Record) -> np.ndarray:
    """Return the RGB preview in a record of `mask_photo`."""
    decoded = cv2.imdecode(np.frombuffer(record["preview"], np.uint8), cv2.IMREAD_COLOR)
    return cv2.cvtColor(decoded, cv2.COLOR_BGR2RGB)


@dataclass(frozen=True, eq=False)
class Thumbnail:
    """A downscaled frame and its plant mask, for registration and pot detection."""

    grey: np.ndarray
    plant: np.ndarray

    @classmethod
    def from_record(cls, record: Record, shape: tuple[int, ...]) -> Thumbnail:
        grey = cv2.cvtColor(decode_preview(record), cv2.COLOR_RGB2GRAY)
        plant = unpack_mask(record["outline"], grey.shape)
        return cls(resize(grey, shape[1], shape[0]), resize_mask(plant, shape))

    @classmethod
    def create_blank(cls) -> Thumbnail:
        return cls(np.zeros((64, 64), np.uint8), np.zeros((64, 64), bool))

    def warp(self, transform: np.ndarray) -> Thumbnail:
        """Apply a 3×3 affine matrix."""
        size = self.grey.shape[::-1]
        grey = cv2.warpAffine(self.grey, transform[:2], size, borderMode=cv2.BORDER_REPLICATE)
        plant = cv2.warpAffine(
            self.plant.view(np.uint8), transform[:2], size, flags=cv2.INTER_NEAREST
        )
        return Thumbnail(grey, plant.view(bool))
