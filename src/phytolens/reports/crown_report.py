"""The report of a crown inventory. It is built as the run goes, in constant memory."""

import base64
import math
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import shapely
from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup
from pyproj import CRS, Transformer

from phytolens.core.grid import IDENTITY
from phytolens.reports import charts
from phytolens.reports.drawing import get_outline_colour
from phytolens.reports.imagery import encode_canopy_preview
from phytolens.reports.pages import write_page
from phytolens.reports.stand_table import build_stand_table, get_stand_name

# Above these counts a page would be too large for a browser. The figures always count everything.
MAX_OUTLINES = 300_000
MAX_CROWNS = 1_000_000
MAX_STANDS = 5_000
MAX_ROWS = 500
_HECTARE_M2 = 10_000
_MEASURES = ("score", "area_m2", "diameter_m", "height_m")


class _Histogram:
    """A histogram fine enough to be drawn in any bins later."""

    BINS = 20_000

    def __init__(self, step: float) -> None:
        self.centres = (np.arange(self.BINS) + 0.5) * step
        self.counts = np.zeros(self.BINS, np.int64)
        self._step = step

    def __bool__(self) -> bool:
        return bool(self.counts.any())

    def add(self, values: np.ndarray) -> None:
        bins = np.clip(values[np.isfinite(values)] / self._step + 1e-6, 0, self.BINS - 1)
        np.add.at(self.counts, bins.astype(int), 1)

    @property
    def median(self) -> float:
        running = np.cumsum(self.counts)
        middle = np.searchsorted(running, [(running[-1] + 1) // 2, running[-1] // 2 + 1])
        return float(self.centres[middle].mean()) if self else math.nan

    def chart(self, label: str) -> Markup:
        return charts.histogram(self.centres, label, "Crowns", weights=self.counts)


@dataclass
class _Totals:
    """Crown counts, and the areas of the rasters whose GSD is known."""

    name: str = ""
    crowns: int = 0
    measured_crowns: int = 0
    imaged_m2: float = 0.0
    crown_m2: float = 0.0
    canopy_m2: float | None = None

    @property
    def hectares(self) -> float | None:
        return self.imaged_m2 / _HECTARE_M2 if self.imaged_m2 else None

    @property
    def density(self) -> float | None:
        return self.measured_crowns / self.hectares if self.hectares else None

    @property
    def crown_cover(self) -> float | None:
        return self.crown_m2 / self.imaged_m2 if self.imaged_m2 else None

    @property
    def canopy_cover(self) -> float | None:
        return None if self.canopy_m2 is None else self.canopy_m2 / self.imaged_m2


class CrownReport:
    """Takes rasters, imagery and crowns piece by piece, and spools them to files in `directory`."""

    def __init__(self, directory: Path | None = None) -> None:
        with ExitStack() as files:
            self._spools = {
                kind: files.enter_context(
                    tempfile.TemporaryFile("w+", dir=directory, encoding="ascii")
                )
                for kind in ("raster", "preview", "canopy", "crowns", "outlines")
            }
            self._files = files.pop_all()
        self._crs_list: list[Any] = []
        self._raster_count = 0
        self._has_canopy = False
        self._unfinished: dict[int, _Totals] = {}
        self._rows: list[_Totals] = []
        self.total = _Totals()
        self._labels: Counter[str] = Counter()
        self._diameters, self._heights, self._pixel_diameters = map(_Histogram, (0.01, 0.01, 0.1))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._files.close()

    def add_raster(
        self, name: str, width: int, height: int, transform: Any, crs: Any, gsd: float | None
    ) -> int:
        """Start a raster, and return its index for the other methods."""
        record: dict[str, Any] = {"name": name, "width": width, "height": height, "gsd": gsd}
        if transform is not None and tuple(transform[:6]) != IDENTITY:
            a, b, c, d, e, f = transform[:6]
            record["transform"] = [a, d, b, e, c, f]
        if crs is not None:
            if crs not in self._crs_list:
                self._crs_list.append(crs)
            record["crs"] = self._crs_list.index(crs)
        self._spool("raster", record)
        self._unfinished[self._raster_count] = _Totals(name)
        self._raster_count += 1
        return self._raster_count - 1

    def add_preview(self, raster: int, box: Sequence[float], preview: bytes) -> None:
        """Place the result of `encode_preview` on a box of the raster's pixels."""
        if preview:
            corners = [float(value) for value in box]
            self._spool(
                "preview", {"raster": raster, "box": corners, "image": _encode_base64(preview)}
            )

    def add_canopy(self, raster: int, box: Sequence[float], canopy: np.ndarray) -> None:
        """Place a boolean mask on a box of the raster's pixels."""
        self._has_canopy = True
        if canopy.any():
            image = _encode_base64(encode_canopy_preview(canopy))
            self._spool("canopy", {"raster": raster, "box": list(map(float, box)), "image": image})

    def add_crowns(self, raster: int, outlines: np.ndarray, columns: Mapping[str, Any]) -> None:
        """Add polygons in the raster's pixels, with their columns of `crowns.csv`."""
        if not len(outlines):
            return
        measures = {name: np.asarray(columns[name], dtype=float) for name in _MEASURES}
        self._diameters.add(measures["diameter_m"])
        self._heights.add(measures["height_m"])
        unmeasured = outlines[np.isnan(measures["diameter_m"])]
        self._pixel_diameters.add(2 * np.sqrt(shapely.area(unmeasured) / np.pi))
        labels = [str(label) for label in columns["label"]]
        self._labels.update(labels)
        if self.total.crowns < MAX_CROWNS:
            boxes = shapely.bounds(outlines)
            label_index = {label: index for index, label in enumerate(self._labels)}
            record = {name: _pack(values, "<f4") for name, values in measures.items()}
            record["boxes"] = _pack(boxes, "<f4")
            record["crown_id"] = _pack(columns["crown_id"], "<u4")
            record["label"] = _pack([label_index[label] for label in labels], "<u2")
            self._spool("crowns", {"raster": raster, **record})
            if self.total.crowns < MAX_OUTLINES:
                self._spool("outlines", _pack_outlines(outlines, boxes))
        self.total.crowns += len(outlines)
        self._unfinished[raster].crowns += len(outlines)

    def finish_raster(
        self,
        raster: int,
        imaged_m2: float | None,
        crown_m2: float | None,
        canopy_m2: float | None = None,
    ) -> None:
        count = self._unfinished.pop(raster)
        if imaged_m2 and not math.isnan(imaged_m2):
            for counted in (count, self.total):
                counted.measured_crowns += count.crowns
                counted.imaged_m2 += imaged_m2
                counted.crown_m2 += crown_m2 or 0.0
                if canopy_m2 is not None:
                    counted.canopy_m2 = (counted.canopy_m2 or 0.0) + canopy_m2
        if len(self._rows) < MAX_ROWS:
            self._rows.append(count)

    def write(
        self,
        path: Path,
        stands: Sequence[tuple[Mapping[str, Any], Any]] = (),
        stands_crs: Any = None,
        notes: Sequence[str] = (),
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        """Write the page. Each stand is its row of `stands.csv` and its polygon."""
        systems = [CRS.from_user_input(crs) for crs in self._crs_list]
        stand_rows = [row for row, _ in stands[:MAX_STANDS]]
        shapes = np.array([shape for _, shape in stands[:MAX_STANDS]], dtype=object)
        colours = {label: get_outline_colour(index) for index, label in enumerate(self._labels)}
        with_outlines = self.total.crowns <= MAX_OUTLINES
        write_page(
            "crowns.html",
            path,
            total=self.total,
            has_canopy=self._has_canopy,
            rasters=self._rows,
            raster_count=self._raster_count,
            diameters=self._diameters,
            pixel_diameters=self._pixel_diameters,
            heights=self._heights,
            labels=self._labels,
            legend=charts.legend(colours),
            stands=build_stand_table(stand_rows[:MAX_ROWS]),
            stand_count=len(stands),
            notes=[*notes, *self._iter_limit_notes(len(stands))],
            metadata=metadata or {},
            records=self._iter_records(k for k in self._spools if with_outlines or k != "outlines"),
            settings={
                "labels": list(colours),
                "colours": list(colours.values()),
                "systems": [_describe_crs(crs, shapes, stands_crs) for crs in systems],
                "standNames": [get_stand_name(row) for row in stand_rows],
            },
        )

    def _iter_limit_notes(self, stand_count: int) -> Iterator[str]:
        if self.total.imaged_m2 and self.total.measured_crowns < self.total.crowns:
            yield "Density, cover and sizes in metres leave out the images that have no pixel size."
        if self.total.crowns > MAX_OUTLINES:
            yield "With so many crowns, the map draws each as an ellipse. crowns.gpkg has outlines."
        if self.total.crowns > MAX_CROWNS:
            yield f"The map stops after about {MAX_CROWNS:,} crowns. The figures count them all."
        if stand_count > MAX_STANDS:
            yield f"The map shows the first {MAX_STANDS:,} stands. stands.csv has them all."

    def _spool(self, kind: str, record: Mapping[str, Any]) -> None:
        self._spools[kind].write(f"{htmlsafe_json_dumps(record)}\n")

    def _iter_records(self, kinds: Iterable[str]) -> Iterator[tuple[str, Markup]]:
        for kind in kinds:
            self._spools[kind].seek(0)
            yield from ((kind, Markup(line)) for line in self._spools[kind])


def _describe_crs(crs: CRS, stands: np.ndarray, stands_crs: Any) -> dict[str, Any]:
    """A CRS as the map needs it, with the stands in its coordinates."""
    if len(stands) and stands_crs is not None:
        project = Transformer.from_crs(stands_crs, crs, always_xy=True).transform
        stands = shapely.transform(stands, project, interleaved=False)
    return {
        "name": crs.name,
        "geographic": crs.is_geographic,
        "stands": list(map(to_nested_coordinates, stands)),
    }


def to_nested_coordinates(shape: Any) -> list[list[list[list[float]]]]:
    """A polygon's coordinates, nested as those of a GeoJSON MultiPolygon."""
    if not np.isfinite(shapely.get_coordinates(shape)).all():
        return []
    return [
        [shapely.get_coordinates(ring).tolist() for ring in shapely.get_rings(part)]
        for part in shapely.get_parts(shape)
    ]


def _pack_outlines(outlines: np.ndarray, boxes: np.ndarray) -> dict[str, str]:
    """Each vertex as two bytes, relative to its crown's box."""
    points, owners = shapely.get_coordinates(outlines, return_index=True)
    sizes = np.maximum(boxes[:, 2:] - boxes[:, :2], 1e-9)
    positions = np.rint((points - boxes[owners, :2]) * (255 / sizes)[owners])
    starts = np.searchsorted(owners, np.arange(len(outlines) + 1))
    return {"points": _pack(positions, "u1"), "starts": _pack(starts, "<u4")}


def _pack(values: Any, dtype: str) -> str:
    return _encode_base64(np.asarray(values).astype(dtype).tobytes())


def _encode_base64(data: bytes) -> str:
    return base64.b64encode(data).decode("ascii")
