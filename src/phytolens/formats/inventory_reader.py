"""A reader for the output directory of `crowns`."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
import pyogrio.raw
import shapely

from phytolens.core.boxes import paired_intersections
from phytolens.core.errors import InputError
from phytolens.core.grid import Window
from phytolens.core.objects import Objects
from phytolens.formats.corrections import CorrectionLog, Edit, RasterSignature
from phytolens.formats.output_files import RUN_RECORD
from phytolens.formats.rasters import Raster, open_raster
from phytolens.formats.vectors import read_layer

_BOX_COLUMNS = ("xmin", "ymin", "xmax", "ymax")
_BATCH_SIZE = 200_000
_PATCH_SIDE = 32
_BRIGHTNESS_TOLERANCE = 3.0


@dataclass(frozen=True)
class RasterEntry:
    """One of the `rasters` in run.json, with its paths resolved."""

    name: str
    path: Path
    width: int
    height: int
    gsd: float | None
    layer: str
    canopy_path: Path | None


class Predictions(NamedTuple):
    objects: Objects
    ids: np.ndarray


class InventoryReader:
    """An inventory's run record, rasters, predictions and corrections."""

    def __init__(self, directory: str | Path) -> None:
        self.directory = Path(directory)
        self.run = read_run_record(self.directory)
        self.rasters = [_parse_raster(record, self.directory) for record in self.run["rasters"]]
        self.corrections = CorrectionLog(self.directory)
        self._layers_path = self.directory / "crowns.gpkg"
        self._indices = {entry.name: index for index, entry in enumerate(self.rasters)}
        self._opened: dict[int, Raster] = {}
        self._signatures: dict[int, RasterSignature] = {}
        self._matches: dict[RasterSignature, int | None] = {}

    @property
    def classes(self) -> list[str]:
        """The model's classes, followed by those that occur only in the corrections."""
        labels = dict.fromkeys(c.label for edit in self.corrections.edits for c in edit.keep)
        names: dict[str, str] = {}
        for name in (*self.run["model"]["classes"], *labels):
            names.setdefault(name.casefold(), name)
        return list(names.values())

    def open_raster(self, index: int) -> Raster:
        """Open a raster with the run's options. Close it after reading pixels."""
        if index not in self._opened:
            entry, options = self.rasters[index], self.run["options"]
            remedy = f"run `crowns` into {self.directory} again, which keeps the corrections."
            if not entry.path.is_file():
                raise InputError(f"{entry.path} does not exist. Restore it, or {remedy}")
            raster = open_raster(entry.path, options["bands"], options["gsd"])
            if (raster.grid.width, raster.grid.height) != (entry.width, entry.height):
                raise InputError(f"{entry.path} has changed size. Restore it, or {remedy}")
            self._opened[index] = raster
        return self._opened[index]

    def get_signature(self, index: int) -> RasterSignature:
        """Sample nine patch means, which unlike a hash survive new overviews or decoders."""
        if index not in self._signatures:
            entry = self.rasters[index]
            size = entry.width, entry.height
            xs, ys = np.outer(size, np.array([1, 3, 5]) / 6).astype(int).tolist()
            windows = [(x, y, x + _PATCH_SIDE, y + _PATCH_SIDE) for y in ys for x in xs]
            with self.open_raster(index) as raster:
                means = tuple(round(float(raster.read(window)[0].mean()), 1) for window in windows)
            self._signatures[index] = RasterSignature(entry.name, size, means)
        return self._signatures[index]

    def find_raster(self, signature: RasterSignature) -> int | None:
        """Return the index of the raster that matches `signature`, if this run has one."""
        if signature not in self._matches:
            file_name = PurePosixPath(signature.path).name
            named = [i for i, entry in enumerate(self.rasters) if entry.path.name == file_name]
            if signature.path in self._indices:
                named.insert(0, self._indices[signature.path])
            self._matches[signature] = next(
                (i for i in named if self._is_match(i, signature)), None
            )
        return self._matches[signature]

    def group_edits(self) -> dict[int, list[Edit]]:
        """Return the edits in effect by raster index, without those that match no raster."""
        groups = defaultdict(list)
        for edit in self.corrections.edits:
            if (index := self.find_raster(edit.image)) is not None:
                groups[index].append(edit)
        return dict(sorted(groups.items()))

    def describe_unmatched_edits(self) -> str | None:
        signatures = {edit.image for edit in self.corrections.edits}
        names = ", ".join(sorted({s.path for s in signatures if self.find_raster(s) is None}))
        reason = "no raster in this run has that name and content"
        return f"Corrections to {names} are kept but not applied: {reason}." if names else None

    def read_predictions(self, index: int, box: Sequence[float]) -> Predictions:
        """Read a raster's uncorrected predictions whose boxes intersect `box`."""
        (objects, ids), image_paths = self._read_near(index, box)
        mask = paired_intersections(objects.boxes, np.asarray(box, float)) > 0
        mask &= image_paths == self.rasters[index].name
        return Predictions(objects[mask], ids[mask])

    def read_adjacent_outlines(self, index: int, box: Sequence[float]) -> np.ndarray:
        """Read the outlines that extend into a raster but belong to an adjacent one."""
        entry = self.rasters[index]
        if len(self.rasters) == 1 or not self.open_raster(index).grid.is_georeferenced:
            return np.empty(0, object)
        (objects, _), image_paths = self._read_near(index, box)
        shapes, extent = objects.shapes(), shapely.box(0, 0, entry.width, entry.height)
        is_outside = ~shapely.intersects(extent, shapely.centroid(shapes))
        return shapes[(image_paths != entry.name) & is_outside & shapely.intersects(extent, shapes)]

    def iter_predictions(self) -> Iterator[tuple[int, Predictions]]:
        """Yield every prediction without its outline, in batches, each with its raster index."""
        names = ["image_path", "score", "crown_id", *_BOX_COLUMNS]
        for layer in dict.fromkeys(entry.layer for entry in self.rasters):
            for offset in count(0, _BATCH_SIZE):
                options = {"skip_features": offset, "max_features": _BATCH_SIZE, "columns": names}
                metadata, _, _, values = pyogrio.raw.read(
                    self._layers_path.resolve(), layer, read_geometry=False, **options
                )
                columns = dict(zip(metadata["fields"], values, strict=True))
                if not len(columns["score"]):
                    break
                objects = Objects.from_boxes(_stack_boxes(columns), columns["score"])
                indices = np.array([self._indices.get(name, -1) for name in columns["image_path"]])
                for index in np.unique(indices[indices >= 0]).tolist():
                    mask = indices == index
                    yield index, Predictions(objects[mask], columns["crown_id"][mask])

    def _read_near(self, index: int, box: Sequence[float]) -> tuple[Predictions, np.ndarray]:
        entry, grid = self.rasters[index], self.open_raster(index).grid
        # The spatial index covers outlines, and an outline may be smaller than its box.
        margin = max(entry.width, entry.height) if grid.gsd is None else 10 / grid.gsd
        window = Window.from_points(np.reshape(box, (2, 2))).buffer(round(min(margin, 1000)))
        corners = grid.to_map(window.corners)
        bbox = (*corners.min(axis=0), *corners.max(axis=0))
        name = entry.name.replace("'", "''")
        where = None if grid.is_georeferenced else f"image_path = '{name}'"
        layer = read_layer(self._layers_path, layer=entry.layer, bbox=bbox, where=where)
        class_indices = {name: i for i, name in enumerate(self.run["model"]["classes"])}
        outlines, boxes = grid.shapes_to_pixels(layer.shapes), _stack_boxes(layer.columns)
        # Where rasters adjoin, the box is clipped to the raster but the outline is not.
        bounds = shapely.bounds(outlines).round(2)
        overhangs = np.hstack([bounds[:, :2] < -1, bounds[:, 2:] > np.add(grid.window[2:], 1)])
        objects = Objects(
            np.where(overhangs, bounds, boxes),
            np.asarray(layer.columns["score"], float),
            np.array([class_indices.get(label, 0) for label in layer.columns["label"]], np.int64),
            outlines,
        )
        return Predictions(objects, layer.columns["crown_id"]), layer.columns["image_path"]

    def _is_match(self, index: int, signature: RasterSignature) -> bool:
        entry = self.rasters[index]
        if signature.size != (entry.width, entry.height) or len(signature.sample) != 9:
            return False
        differences = np.subtract(self.get_signature(index).sample, signature.sample)
        return bool(np.abs(differences).max() <= _BRIGHTNESS_TOLERANCE)


def read_run_record(directory: Path) -> dict:
    """Read run.json, and raise `InputError` unless it records a finished `crowns` run."""
    try:
        run = json.loads((directory / RUN_RECORD).read_bytes())
        if run["job"] == "crowns" and run["rasters"]:
            return run
    except FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError:
        pass
    raise InputError(f"{directory} is not the output directory of a finished `crowns` run.")


def _parse_raster(record: dict, directory: Path) -> RasterEntry:
    name, path, directory = record["image_path"], Path(record["path"]), directory.resolve()
    # An inventory that was moved together with its imagery still finds it.
    suffixes = dict.fromkeys([name, Path(*path.parts[-len(Path(name).parts) - 1 :])])
    moved = [base / suffix for base in (directory, directory.parent) for suffix in suffixes]
    path = next(filter(Path.is_file, (path, *moved)), path)
    width, height, gsd, layer = (record[key] for key in ("width", "height", "gsd", "layer"))
    canopy_path = directory / record["canopy"] if record.get("canopy") else None
    return RasterEntry(name, path, width, height, gsd, layer, canopy_path)


def _stack_boxes(columns: dict[str, np.ndarray]) -> np.ndarray:
    return np.column_stack([columns[name] for name in _BOX_COLUMNS]).astype(float).round(2)
