"""From photos to tree masks and table rows."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from phytolens.core.errors import InputError, emit_warning, format_option
from phytolens.core.objects import Objects
from phytolens.formats.images import resize
from phytolens.formats.photo_metadata import PhotoMetadata
from phytolens.formats.records import Record
from phytolens.formats.tables import build_data_frame
from phytolens.inference.model import Model, load_model
from phytolens.inference.whole_image import predict_scaled_image
from phytolens.jobs.options import FiniteNumber, PositiveInteger, validate_options
from phytolens.jobs.photos.batch import (
    abbreviate_names,
    load_photo_model,
    map_photos,
    warn_if_greyscale,
)
from phytolens.jobs.photos.photo import Photo, PhotoInputs, find_photos
from phytolens.jobs.trees.bark_edges import snap_to_edges
from phytolens.jobs.trees.focal import estimate_focal_length
from phytolens.jobs.trees.register import REGISTER_COLUMNS
from phytolens.jobs.trees.separation import (
    CROWN,
    TRUNK,
    TreeMasks,
    compute_trunk_margin,
    separate_trees,
)
from phytolens.jobs.trees.sizes import CAMERA_HEIGHT_M, CaptureGeometry, TreeSizes, measure_tree
from phytolens.jobs.trees.stem import measure_median_width
from phytolens.jobs.trees.survey import Survey, SurveyEntry, find_range_error, read_survey

if TYPE_CHECKING:
    import pandas as pd

PART_CLASSES = ("background", "crown", "trunk")
MASK_SIDE = 1280
"""The longer side of the masks that are measured, about twice the model's input."""
CROP_SIDE = 256
DIGITS = {"height_m": 2, "crown_width_m": 2, "dbh_cm": 1, "lean_deg": 1, "pitch_deg": 1}
COLUMNS: dict[str, type] = {
    "image_path": str,
    "tree_id": int,
    "label": str,
    **dict.fromkeys(("score", "xmin", "ymin", "xmax", "ymax"), float),
    "is_subject": bool,
    **dict.fromkeys(("height_m", "crown_width_m", "dbh_cm"), float),
    "flag": str,
    "dbh_method": str,
    **dict.fromkeys(("lean_deg", "height_px", "crown_width_px", "trunk_width_px"), float),
    **dict.fromkeys(("distance_m", "focal_px"), float),
    "focal_source": str,
    "pitch_deg": float,
    "pitch_source": str,
    **dict.fromkeys(("camera_height_m", "lon", "lat"), float),
    "asset_id": str,
}
_GEOPACKAGE_COLUMNS = ("fid", "geom")


@validate_options
def measure_trees(
    images: PhotoInputs,
    *,
    survey: str | Path | pd.DataFrame | None = None,
    distance_m: FiniteNumber | None = None,
    focal_px: FiniteNumber | None = None,
    pitch_deg: FiniteNumber | None = None,
    camera_height_m: FiniteNumber | None = None,
    model: str | Path | Model = "trees",
    device: Literal["cpu", "cuda"] = "cpu",
    workers: PositiveInteger | None = None,
) -> pd.DataFrame:
    """Detect the trees in photos from the ground, and measure each photo's subject.

    Nothing is written. An unreadable photo is skipped with a `PhytolensWarning`.

    Parameters
    ----------
    images : path, numpy.ndarray, PIL.Image.Image, or an iterable of these
        Photos or directories. Arrays are RGB, of shape (height, width, 3). The `image_path` of
        an image in memory is its index: "0", "1", and so on.
    survey : path or pandas.DataFrame, optional
        A row for each photo, as for `trees`. It excludes the next four parameters, which apply
        to every photo.
    distance_m : float, optional
        The horizontal distance from the lens to the near bark. Without it, sizes are in pixels.
    focal_px : float, optional
        The focal length in the photo's pixels; by default from EXIF.
    pitch_deg : float, optional
        The camera's tilt, positive upwards; by default derived from the tree's base.
    camera_height_m : float, optional
        The height of the lens above the tree's base; 1.5 by default.
    model : str, path or Model
        An instance model: a bundled model's name, a file, or the result of `load_model`.
    device : {"cpu", "cuda"}
        Where the network runs, unless `model` is loaded.
    workers : int, optional
        The number of threads, unless `model` is loaded; by default one for each core.

    Returns
    -------
    pandas.DataFrame
        A row for each tree, with the columns of trees.csv.
    """
    values = {"distance_m": distance_m, "focal_px": focal_px, "pitch_deg": pitch_deg}
    values["camera_height_m"] = camera_height_m
    for name, value in values.items():
        if value is not None and survey is not None:
            raise InputError(f"Pass {format_option(name)} or {format_option('survey')}, not both.")
        if message := find_range_error(name, value):
            raise InputError(message)
    photos, measurer = find_photos(images), TreeMeasurer.load(model, device, workers)
    field_survey = load_survey(survey, photos)
    field_survey.default_entry = SurveyEntry(distance_m, focal_px, pitch_deg, camera_height_m)

    def measure(photo: Photo) -> list[Record]:
        measurement = measurer.measure_photo(photo, field_survey.get_entry(photo.name))
        return build_rows(photo, measurement.rows, field_survey)

    rows = [row for _, rows in map_photos(measure, photos, measurer.model.workers) for row in rows]
    warn_if_greyscale(photos)
    return build_data_frame(COLUMNS | dict.fromkeys(field_survey.extra_columns, str), rows)


def load_survey(source: str | Path | pd.DataFrame | None, photos: Sequence[Photo]) -> Survey:
    """Read the survey, if any, and warn about unmatched rows and photos."""
    if source is None:
        return Survey()
    reserved_columns = (*COLUMNS, *REGISTER_COLUMNS, *_GEOPACKAGE_COLUMNS)
    survey = read_survey(source, [photo.name for photo in photos], reserved_columns)
    titles = "Survey rows with no photo", "Photos with no survey row"
    for title, names in zip(titles, survey.list_unmatched().values(), strict=True):
        if names:
            emit_warning(f"{title}: {abbreviate_names(names, 20)}.")
    return survey


def build_rows(photo: Photo, rows: Iterable[Record], survey: Survey) -> list[Record]:
    """Return a photo's `rows` with its `image_path` and the survey's extra columns."""
    extra_cells = survey.get_entry(photo.name).extra_cells
    return [{"image_path": photo.name} | row | extra_cells for row in rows]


class PhotoMeasurement(NamedTuple):
    """A photo at the model's scale, its masks, its subject's sizes, and a row for each tree."""

    pixels: np.ndarray
    masks: TreeMasks
    sizes: TreeSizes
    rows: list[Record]


@dataclass(frozen=True)
class TreeMeasurer:
    """The models that measure a photo."""

    model: Model
    parts_model: Model
    """`model`, unless that does not segment crown and trunk."""

    @classmethod
    def load(cls, model: str | Path | Model, device: str, workers: int | None) -> TreeMeasurer:
        """Load `model`, and the bundled model too if it is needed for the parts."""
        loaded = load_photo_model(model, "instances", device, workers)
        has_parts = loaded.spec.part_classes == PART_CLASSES
        return cls(loaded, loaded if has_parts else load_model("trees", device, loaded.workers))

    def measure_photo(self, photo: Photo, entry: SurveyEntry) -> PhotoMeasurement:
        """Segment the trees in `photo`, and measure its subject with the survey's `entry`."""
        metadata, pixels = photo.read_metadata(), photo.read_model_input(self.model.spec)
        masks, parts_side = self._segment(photo, pixels)
        rows = [self._build_row(masks, index, metadata) for index in range(len(masks.objects))]
        sizes = TreeSizes()
        if rows:
            sizes, cells = self._measure_subject(photo, metadata, entry, masks, parts_side)
            rows[0] |= cells
        return PhotoMeasurement(pixels, masks, sizes, rows)

    def _segment(self, photo: Photo, pixels: np.ndarray) -> tuple[TreeMasks, int]:
        """Return the trees, and the longer side at which their parts were predicted."""
        prediction = predict_scaled_image(self.model, pixels)
        scores, has_parts = prediction.class_scores, self.parts_model is self.model
        if not has_parts:
            parts_pixels = photo.read_model_input(self.parts_model.spec)
            scores = predict_scaled_image(self.parts_model, parts_pixels).class_scores
        assert scores is not None
        input_size = np.array(pixels.shape[1::-1])
        size = np.maximum(1, (input_size * MASK_SIDE / input_size.max()).round().astype(int))
        objects = (prediction.objects or Objects.empty()).transformed(size / input_size)
        lone_trunks = has_parts and len(self.model.spec.classes) == 1
        return separate_trees(objects, compute_trunk_margin(scores, *size), lone_trunks), max(
            scores.shape[:2]
        )

    def _build_row(self, masks: TreeMasks, index: int, metadata: PhotoMetadata) -> Record:
        scale = np.divide((metadata.width, metadata.height), masks.ids.shape[::-1])
        left, top, right, bottom = box = masks.objects.boxes[index].astype(int)
        window = np.s_[top:bottom, left:right]
        parts = masks.parts[window] * (masks.ids[window] == index + 1)
        crown = np.flatnonzero((parts == CROWN).any(0))
        widths = {
            "crown_width_px": np.ptp(crown) + 1 if len(crown) else None,
            "trunk_width_px": measure_median_width(parts == TRUNK),
        }
        corners = (box * np.tile(scale, 2)).round(1)
        return {
            "tree_id": index + 1,
            "label": self.model.spec.classes[masks.objects.classes[index]],
            "score": round(float(masks.objects.scores[index]), 3),
            **dict(zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=True)),
            "is_subject": index == 0,
            "flag": "not_subject",
            "height_px": round((bottom - top) * scale[1], 1),
            **{name: width and round(width * scale[0], 1) for name, width in widths.items()},
            "lon": metadata.lon,
            "lat": metadata.lat,
        }

    def _measure_subject(
        self,
        photo: Photo,
        metadata: PhotoMetadata,
        entry: SurveyEntry,
        masks: TreeMasks,
        parts_side: int,
    ) -> tuple[TreeSizes, Record]:
        focal = entry.focal_px or estimate_focal_length(metadata)
        cells: Record = {"distance_m": entry.distance_m, "asset_id": entry.asset_id}
        flags = {
            "no_distance": entry.distance_m is None,
            "no_focal_length": entry.distance_m and not focal,
            "panorama": metadata.panorama,
        }
        if not entry.distance_m or not focal or metadata.panorama:
            return TreeSizes(), cells | {"flag": ";".join(flag for flag in flags if flags[flag])}
        photo_side = max(metadata.width, metadata.height)
        camera_height_m = (
            CAMERA_HEIGHT_M if entry.camera_height_m is None else entry.camera_height_m
        )
        subject = masks.ids == 1
        sizes = measure_tree(
            subject & (masks.parts == CROWN),
            subject & (masks.parts == TRUNK),
            CaptureGeometry(
                entry.distance_m, focal * MASK_SIDE / photo_side, entry.pitch_deg, camera_height_m
            ),
            MASK_SIDE / min(photo_side, parts_side),
            lambda corner, side: self._segment_trunk_crop(photo, photo_side, corner, side),
        )
        for name, digits in DIGITS.items():
            value = getattr(sizes, name)
            cells[name] = value and round(value, digits) + 0.0  # Never -0.0.
        return sizes, cells | {
            "flag": ";".join(sizes.flags),
            "dbh_method": sizes.dbh_method,
            "pitch_source": sizes.pitch_source,
            "camera_height_m": camera_height_m if entry.pitch_deg is None else None,
            "focal_px": round(focal, 1),
            "focal_source": "survey" if entry.focal_px else "exif",
        }

    def _segment_trunk_crop(
        self, photo: Photo, photo_side: int, corner: np.ndarray, side: int
    ) -> tuple[np.ndarray, float]:
        # An integer multiple of the masks' size keeps the crop on their grid.
        zoom = math.ceil(min(CROP_SIDE / side, photo_side / MASK_SIDE))
        (left, top), crop_side = corner * zoom, side * zoom
        crop = photo.read_pixels(zoom * MASK_SIDE)[top : top + crop_side, left : left + crop_side]
        scores = predict_scaled_image(
            self.parts_model, resize(crop, CROP_SIDE, CROP_SIDE)
        ).class_scores
        assert scores is not None
        native_side = min(CROP_SIDE, side * photo_side / MASK_SIDE)
        refined_side = 2 * CROP_SIDE
        trunk = snap_to_edges(
            compute_trunk_margin(scores, refined_side, refined_side) > 0,
            resize(crop, refined_side, refined_side),
        )
        return trunk, refined_side / native_side
