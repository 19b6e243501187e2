"""Vector layers: read from common GIS formats, and written to a GeoPackage in batches."""

import json
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyogrio
import pyogrio.raw
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from pyproj.exceptions import ProjError

from phytolens.core.errors import InputError, format_option
from phytolens.core.grid import reproject

# GDAL picks a driver by content, and some follow links. So the content must match the suffix.
_SIGNATURES = {
    ".gpkg": b"SQLite format 3\0",
    ".shp": b"\0\0\x27\x0a",
    ".fgb": b"fgb\x03",
}
VECTOR_SUFFIXES = (*_SIGNATURES, ".geojson", ".json")
_BATCH_SIZE = 20_000


@dataclass(frozen=True, eq=False)
class Layer:
    shapes: np.ndarray
    """2-D shapely geometries; None for a feature without one."""
    columns: dict[str, np.ndarray]
    crs: str | None
    """The CRS that `shapes` are in, if known."""

    def __len__(self) -> int:
        return len(self.shapes)


def list_layer_names(path: str | Path) -> list[str]:
    """The layers of a file that have geometry."""
    with _open_source(path) as source:
        return [name for name, kind in pyogrio.list_layers(source) if kind is not None]


def select_layer(path: str | Path, name: str | None, option: str) -> str:
    """The layer `name`, or the file's only layer. An error names the keyword `option`."""
    names = list_layer_names(path)
    if name in names or (name is None and len(names) == 1):
        return name or names[0]
    raise InputError(
        f"{path} has these layers with geometry: {', '.join(names) or 'none'}. "
        f"Select one with {format_option(option)}."
    )


def convert_column(values: np.ndarray) -> list[Any]:
    """A layer's column as Python values. Integers are restored where a null made them floats."""
    if values.dtype.kind != "f":
        return values.tolist()
    numbers = [float(str(value)) for value in values]
    if any(map(math.isnan, numbers)) and all(n.is_integer() or math.isnan(n) for n in numbers):
        return [None if math.isnan(number) else int(number) for number in numbers]
    return numbers


def read_layer(
    path: str | Path, crs: str | None = None, layer: str | None = None, **filters: Any
) -> Layer:
    """Read a layer, the first by default, and reproject it to `crs` if both CRSs are known.

    `filters` are those of `pyogrio.raw.read`, such as `bbox`, `where` and `max_features`.
    """
    with _open_source(path) as source:
        meta, _, geometry, values = pyogrio.raw.read(
            source, layer=layer or 0, force_2d=True, datetime_as_string=True, **filters
        )
    if geometry is None:
        raise InputError(f"{path} holds a table without geometry. Pass a layer of polygons.")
    shapes = shapely.from_wkb(geometry, on_invalid="fix")
    columns = dict(zip(meta["fields"], values, strict=True))
    if crs is None or meta["crs"] is None:
        return Layer(shapes, columns, meta["crs"])
    try:
        shapes = shapely.transform(shapes, lambda points: reproject(points, meta["crs"], crs))
    except (ProjError, shapely.errors.GEOSException) as error:
        raise InputError(
            f"{path} cannot be reprojected to the imagery's CRS. Check the CRS that it declares."
        ) from error
    return Layer(shapes, columns, crs)


@contextmanager
def _open_source(path: str | Path) -> Iterator[str]:
    path = Path(path).resolve()
    if not path.is_file():
        raise InputError(f"{path} is not a file. Check the path.")
    try:
        yield _get_gdal_name(path)
    except (DataSourceError, DataLayerError, ValueError, RecursionError) as error:
        raise InputError(
            f"{path} cannot be read as a layer ({error}). "
            "Save it as a GeoPackage, a shapefile or GeoJSON."
        ) from error


def _get_gdal_name(path: Path) -> str:
    """The name under which GDAL opens `path` with a driver that cannot use the network."""
    suffix = path.suffix.lower()
    if suffix in (".geojson", ".json"):
        json.loads(path.read_bytes(), object_hook=_reject_linked_crs)
        return f"GeoJSON:{path}"
    if suffix not in _SIGNATURES:
        raise ValueError("its format is not supported")
    with path.open("rb") as file:
        if not file.read(16).startswith(_SIGNATURES[suffix]):
            raise ValueError(f"it is not a {suffix} file")
    return str(path)


def _reject_linked_crs(members: dict[str, Any]) -> str | None:
    """Reduces each JSON object to its type, so that checking a large file uses little memory."""
    values = {key.lower(): value for key, value in members.items()}
    if str(values.get("crs")).lower().startswith(("link", "url")):
        raise ValueError("its CRS is a link to the network")
    return values.get("type")


class LayerWriter:
    """Writes one GeoPackage layer in batches. Other layers of the file stay as they are.

    `columns` maps each name to `float`, `int`, `bool` or `str`. NaN and None are written as null.
    """

    def __init__(
        self,
        path: str | Path,
        layer: str,
        crs: str | None,
        columns: Mapping[str, type],
        geometry_type: str = "Polygon",
    ) -> None:
        self._path, self._layer, self._crs = Path(path), layer, crs
        self._types = {name: object if kind is str else kind for name, kind in columns.items()}
        self._geometry_type = geometry_type
        self._batches: list[list[np.ndarray]] = []
        self._pending_count = 0
        self._started = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type | None, *details: object) -> None:
        if error_type is None:
            self.flush()

    def write(
        self, shapes: Sequence[shapely.Geometry] | np.ndarray, columns: Mapping[str, Any]
    ) -> None:
        """Add features: shapely geometries, and a sequence of values for each column."""
        values: list[np.ndarray] = [
            np.asarray(columns[name], dtype=kind) for name, kind in self._types.items()
        ]
        self._batches.append([shapely.to_wkb(np.asarray(shapes, dtype=object)), *values])
        self._pending_count += len(shapes)
        if self._pending_count >= _BATCH_SIZE:
            self.flush()

    def flush(self) -> None:
        """Write the pending features. The layer exists afterwards, even with no features."""
        if self._started and not self._pending_count:
            return
        if not self._batches:
            self.write([], dict.fromkeys(self._types, ()))
        geometry, *values = (np.concatenate(parts) for parts in zip(*self._batches, strict=True))
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "'crs' was not provided")
                pyogrio.raw.write(
                    str(self._path.resolve()),
                    geometry,
                    values,
                    list(self._types),
                    layer=self._layer,
                    driver="GPKG",
                    geometry_type=self._geometry_type,
                    crs=self._crs,
                    promote_to_multi=self._geometry_type.startswith("Multi"),
                    append=self._started,
                    # GDAL 3.6 and older warn about the default, 1.4.
                    dataset_options={"VERSION": "1.2"},
                )
            # GDAL builds the spatial index last, and does not report a failure.
            if not self._started and len(geometry):
                info = pyogrio.read_info(self._path.resolve(), layer=self._layer)
                if not info["capabilities"]["fast_spatial_filter"]:
                    raise DataLayerError("Failed to write the spatial index")
        except (DataSourceError, DataLayerError) as error:
            raise OSError(f"{self._path} cannot be written; is the disk full? ({error})") from error
        self._batches, self._pending_count, self._started = [], 0, True
