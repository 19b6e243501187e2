"""Table rows that have a position, as a GeoPackage of points."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import shapely

if TYPE_CHECKING:
    from phytolens.formats.vectors import LayerWriter

_BATCH_SIZE = 1000


class PointWriter:
    """Skips rows without `lon` and `lat`, and creates the file only when a row has them."""

    def __init__(
        self, get_path: Callable[[], Path], layer: str, columns: Mapping[str, type]
    ) -> None:
        self._get_path, self._name, self._columns = get_path, layer, columns
        self._layer: LayerWriter | None = None
        self._rows: list[Mapping[str, object]] = []

    def write(self, row: Mapping[str, object]) -> None:
        """Buffer one row."""
        if row.get("lon") is None or row.get("lat") is None:
            return
        self._layer = self._layer or self._open_layer()
        self._rows.append(row)
        if len(self._rows) >= _BATCH_SIZE:
            self.flush()

    def _open_layer(self) -> LayerWriter:
        # GDAL is slow to load, and many runs have no positions.
        from phytolens.formats.vectors import LayerWriter

        return LayerWriter(self._get_path(), self._name, "EPSG:4326", self._columns, "Point")

    def flush(self) -> None:
        """Write the buffered rows."""
        rows, self._rows = self._rows, []
        if self._layer and rows:
            points = shapely.points([(row["lon"], row["lat"]) for row in rows])
            self._layer.write(
                points, {key: [row.get(key) for row in rows] for key in self._columns}
            )
            self._layer.flush()
