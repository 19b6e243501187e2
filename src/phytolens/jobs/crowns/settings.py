"""The options of a crown inventory that affect its result."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from phytolens.core.errors import InputError, format_option
from phytolens.formats.raster_bands import parse_bands

_PATHS = ("chm", "dsm", "dtm", "stands")


@dataclass(frozen=True)
class Settings:
    gsd: float | None = None
    bands: tuple[int, ...] | None = None
    threshold: float | None = None
    chm: Path | None = None
    dsm: Path | None = None
    dtm: Path | None = None
    height_unit: str | None = None
    min_height: float | None = None
    stands: Path | None = None
    stands_layer: str | None = None

    @classmethod
    def from_options(cls, **options: Any) -> Settings:
        """From options as users give them or as run.json holds them; other keys are ignored."""
        given = {field.name: options.get(field.name) for field in fields(cls)}
        paths = {name: Path(path).absolute() for name in _PATHS if (path := given[name])}
        converted: dict[str, Any] = given | paths | {"bands": parse_bands(given["bands"])}
        return cls(**converted)

    def __post_init__(self) -> None:
        chm, dsm, dtm, min_height = map(format_option, ("chm", "dsm", "dtm", "min_height"))
        conditions = {
            f"Pass either {chm}, or {dsm} with {dtm}.": self.chm and (self.dsm or self.dtm),
            f"{dsm} and {dtm} are needed together.": bool(self.dsm) != bool(self.dtm),
            f"{min_height} needs heights: pass {chm}, or {dsm} with {dtm}.": (
                self.min_height is not None and not (self.chm or self.dsm)
            ),
            f"{format_option('stands_layer')} needs {format_option('stands')}.": (
                self.stands_layer and not self.stands
            ),
        }
        for message, is_invalid in conditions.items():
            if is_invalid:
                raise InputError(message)
