"""From street photos to class maps and table rows."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import cv2
import numpy as np

from phytolens.core.class_map import UNKNOWN
from phytolens.core.errors import InputError, emit_warning, format_option
from phytolens.formats.images import resize
from phytolens.formats.records import Record
from phytolens.formats.tables import TableSource, build_data_frame
from phytolens.inference.model import Model
from phytolens.inference.whole_image import compute_class_map, predict_scaled_image
from phytolens.jobs.options import PositiveInteger, validate_options
from phytolens.jobs.photos.batch import (
    abbreviate_names,
    load_photo_model,
    map_photos,
    warn_if_greyscale,
)
from phytolens.jobs.photos.borders import find_valid_area
from phytolens.jobs.photos.photo import Photo, PhotoInputs, find_photos
from phytolens.jobs.streets import view
from phytolens.jobs.streets.positions import read_positions
from phytolens.reports.pages import encode_jpeg

if TYPE_CHECKING:
    import pandas as pd

VEGETATION_NAMES = ("tree", "vegetation", "grass", "hedge", "bush", "shrub", "plant")
DIGITS = 5
_PANORAMA_ZOOM = 2
"""A panorama spans the field of view of several photos, so it is analysed at a larger size."""
_WRAP_PX = 64
"""The wrap-around padding on each side of a panorama, which gives the seam its context."""
_MAX_ZOOM = 3


@validate_options
def measure_streets(
    images: PhotoInputs,
    *,
    positions: TableSource | None = None,
    projection: view.Projection = "auto",
    green: str | Sequence[str] | None = None,
    model: str | Path | Model = "streets",
    device: Literal["cpu", "cuda"] = "cpu",
    workers: PositiveInteger | None = None,
) -> pd.DataFrame:
    """Measure green view, sky view and each class's share in street photos.

    Nothing is written. An unreadable photo is skipped with a `PhytolensWarning`.

    Parameters
    ----------
    images : path, numpy.ndarray, PIL.Image.Image, or an iterable of these
        Photos or directories. Arrays are RGB, of shape (height, width, 3). The `image_path` of
        an image in memory is its index: "0", "1", and so on.
    positions : path or pandas.DataFrame, optional
        A row for each photo, as for `streets`.
    projection : {"auto", "flat", "equirectangular"}
        Whether the photos are panoramas. "auto" decides from each photo's tags and pixels.
    green : str or sequence of str, optional
        The classes that count as vegetation; by default those with a common name for it.
    model : str, path or Model
        A class map model: a bundled model's name, a file, or the result of `load_model`.
    device : {"cpu", "cuda"}
        Where the network runs, unless `model` is loaded.
    workers : int, optional
        The number of threads, unless `model` is loaded; by default one for each core.

    Returns
    -------
    pandas.DataFrame
        A row for each photo, with the columns of streets.csv.
    """
    loaded = load_photo_model(model, "class_map", device, workers)
    photos = find_photos(images)
    table = StreetTable(loaded.spec.classes, green, positions, photos)
    records = map_photos(
        lambda photo: measure_photo(photo, loaded, projection), photos, loaded.workers
    )
    frame = build_data_frame(table.columns, (row for _, row in table.iter_rows(records)))
    warn_if_greyscale(photos)
    return frame


class StreetTable:
    """The columns of streets.csv for a model's `classes`, and its rows from photos' records."""

    def __init__(
        self,
        classes: Sequence[str],
        green: str | Sequence[str] | None,
        positions: TableSource | None,
        photos: Sequence[Photo],
    ) -> None:
        self.vegetation_indices = _find_vegetation(classes, green)
        self._positions = {} if positions is None else read_positions(positions, photos)
        self._summed_indices = {
            "green_view": self.vegetation_indices,
            "sky_view": _find_classes(classes, ["sky"]),
            **{f"share_{name}": [index] for index, name in enumerate(classes)},
        }
        self.columns: dict[str, type] = {
            "image_path": str,
            **dict.fromkeys([*self._summed_indices, "lon", "lat"], float),
            **{"time": str, "projection": str, "valid_share": float},
            **{"heading_deg": float, "viewpoint_id": str},
        }

    def iter_rows(self, records: Iterable[tuple[Photo, Record]]) -> Iterator[tuple[Photo, Record]]:
        """Yield each photo with its row, then warn about blank and ambiguous photos."""
        blank_names, ambiguous_names = [], []
        for photo, record in records:
            row = {"image_path": photo.name} | record["cells"] | self._positions.get(photo.name, {})
            if record["fractions"] is None:
                blank_names.append(photo.name)
            else:
                for column, indices in self._summed_indices.items():
                    fraction = sum(record["fractions"][index] for index in indices)
                    row[column] = round(fraction, DIGITS) if indices else None
                if record["is_ambiguous"]:
                    ambiguous_names.append(photo.name)
            yield photo, row
        if blank_names:
            emit_warning(f"All black, so without shares: {abbreviate_names(blank_names)}.")
        if ambiguous_names:
            emit_warning(
                "Twice as wide as high, but measured as flat because the edges are not those of a "
                f"sphere: {abbreviate_names(ambiguous_names)}. For panoramas, pass "
                f"{format_option('projection', 'equirectangular')}."
            )


def _find_classes(classes: Sequence[str], names: Iterable[str]) -> list[int]:
    keys = {name.casefold() for name in names}
    return [index for index, name in enumerate(classes) if name.casefold() in keys]


def _find_vegetation(classes: Sequence[str], green: str | Sequence[str] | None) -> list[int]:
    names = [green] if isinstance(green, str) else green or []
    for name in names:
        if not _find_classes(classes, [name]):
            raise InputError(
                f"{format_option('green')}: the model has no class {name}, "
                f"only {', '.join(classes)}."
            )
    defaults = [name + suffix for name in VEGETATION_NAMES for suffix in ("", "s")]
    indices = _find_classes(classes, names or defaults)
    if not indices:
        emit_warning(f"The model has no known vegetation class. Pass {format_option('green')}.")
    return indices


def measure_photo(photo: Photo, model: Model, projection: view.Projection) -> Record:
    """Return a photo's table `cells`, class `indices` and `fractions`, and a JPEG `preview`."""
    metadata, spec = photo.read_metadata(), model.spec
    pixels = photo.read_model_input(spec)
    valid_mask = find_valid_area(pixels)
    cells: Record = {
        "lon": metadata.lon,
        "lat": metadata.lat,
        "time": metadata.time and metadata.time.isoformat(),
        "valid_share": round(float(valid_mask.mean()), DIGITS),
        "projection": "flat",
    }
    if not valid_mask.any():
        return {"cells": cells, "indices": np.full((1, 1), UNKNOWN, np.uint8), "fractions": None}
    extent = view.Extent.from_mask(valid_mask)
    panorama = view.detect_panorama(pixels, valid_mask, metadata.panorama, projection)
    content = extent.crop(pixels)

    # The content, not its border, is resized to the model's scale.
    zoom = spec.compute_scale(content.shape[1], content.shape[0], None) if spec.image_side else 1.0
    zoom = min(zoom * (_PANORAMA_ZOOM if panorama and spec.image_side else 1), _MAX_ZOOM)
    if zoom > 1.05:
        pixels = photo.read_pixels(round(zoom * max(pixels.shape)))
    indices = np.full(pixels.shape[:2], UNKNOWN, np.uint8)
    wrap_px = _WRAP_PX if panorama and view.wraps_horizontally(content) else 0
    extent.crop(indices)[:] = _classify_pixels(model, extent.crop(pixels), wrap_px)
    indices[resize(valid_mask.view(np.uint8) * 255, *indices.shape[::-1]) < 128] = UNKNOWN
    return {
        "cells": cells | ({"projection": "equirectangular"} if panorama else {}),
        "indices": indices,
        "fractions": view.compute_class_fractions(indices, len(spec.classes), panorama).tolist(),
        "is_ambiguous": not panorama and projection == "auto" and view.is_two_to_one(content),
        "preview": encode_jpeg(pixels, 75),
    }


def _classify_pixels(model: Model, pixels: np.ndarray, wrap_px: int) -> np.ndarray:
    padded = cv2.copyMakeBorder(pixels, 0, 0, wrap_px, wrap_px, cv2.BORDER_WRAP)
    scores = predict_scaled_image(model, padded).class_scores
    assert scores is not None
    return compute_class_map(scores[:, wrap_px : wrap_px + pixels.shape[1]]).indices
