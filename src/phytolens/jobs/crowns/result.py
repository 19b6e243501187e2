"""The columns of a crown inventory, and the result of the command."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from phytolens.runner.run_result import RunResult

if TYPE_CHECKING:
    import pandas as pd

COLUMNS: dict[str, type] = {
    "image_path": str,
    **dict.fromkeys(("xmin", "ymin", "xmax", "ymax"), float),
    "label": str,
    "score": float,
    "crown_id": int,
    **dict.fromkeys(("x", "y", "lon", "lat", "area_m2", "diameter_m", "height_m"), float),
    "at_edge": bool,
}


@dataclass(frozen=True, eq=False)
class CrownsResult(RunResult):
    """The result of `crowns`. `table` is crowns.csv.

    Attributes
    ----------
    output : pathlib.Path
        The output directory.
    count : int
        The number of crowns.
    rasters : int
        The number of rasters that were read.
    canopy_cover : float or None
        The canopy mask's fraction of the imaged area. None for a model without a mask.
    crown_cover : float or None
        The crown polygons' fraction of the imaged area. Both covers need a known GSD.
    """

    output: Path
    count: int
    rasters: int
    canopy_cover: float | None = None
    crown_cover: float | None = None
    failures: Sequence[str] = field(default=(), kw_only=True)

    def _load_table(self) -> pd.DataFrame:
        from phytolens.formats.tables import read_data_frame

        return read_data_frame(self.output / "crowns.csv", COLUMNS)

    def __str__(self) -> str:
        crowns = f"{self.count:,} crown{'s' * (self.count != 1)}"
        rasters = f"{self.rasters:,} raster{'s' * (self.rasters != 1)}"
        cover = "" if self.canopy_cover is None else f", canopy cover {self.canopy_cover:.1%}"
        failed = f"; {len(self.failures):,} skipped" * bool(self.failures)
        return f"{crowns} in {rasters}{cover}{failed}. Open {self.output / 'report.html'}"
