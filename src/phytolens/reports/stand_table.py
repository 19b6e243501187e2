"""The rows of stands.csv as the crown report shows them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from phytolens.reports.pages import UNKNOWN_VALUE, number, percent

_STATISTICS = {
    "area_ha": ("Area (ha)", number, 2),
    "imaged_share": ("Imaged", percent, 0),
    "crown_count": ("Crowns", number, 0),
    "trees_per_ha": ("Trees per hectare", number, 1),
    "canopy_cover": ("Canopy cover", percent, 1),
    "crown_cover": ("Crown cover", percent, 1),
    "mean_diameter_m": ("Mean diameter (m)", number, 1),
    "mean_height_m": ("Mean height (m)", number, 1),
    "max_height_m": ("Tallest (m)", number, 1),
}
_COMPUTED_COLUMNS = {"image_path", "imaged_ha", *_STATISTICS}
_MAX_ATTRIBUTES = 4


class StandTable(NamedTuple):
    columns: list[str]
    rows: list[list[str]]
    text_columns: int


def build_stand_table(stands: Sequence[Mapping[str, Any]]) -> StandTable:
    """The first of the stands' attributes, and the statistics that have a value."""
    names = list(stands[0]) if stands else []
    attributes = [name for name in names if name not in _COMPUTED_COLUMNS][:_MAX_ATTRIBUTES]
    if len({stand.get("stand_id", index) for index, stand in enumerate(stands)}) < len(stands):
        attributes.append("image_path")  # It distinguishes one stand's surveys.
    cells = {name: [_format_cell(stand[name]) for stand in stands] for name in attributes}
    for name, (heading, formatter, digits) in _STATISTICS.items():
        values = [formatter(stand.get(name), digits) for stand in stands]
        if set(values) - {UNKNOWN_VALUE}:
            cells[f"{heading} " if heading in cells else heading] = values
    return StandTable(
        list(cells), list(map(list, zip(*cells.values(), strict=True))), len(attributes)
    )


def get_stand_name(stand: Mapping[str, Any]) -> str:
    """The first of a stand's attributes that is text, or else its id."""
    attributes = [value for name, value in stand.items() if name not in _COMPUTED_COLUMNS]
    return _format_cell(
        next(
            (value for value in attributes if isinstance(value, str)), next(iter(attributes), None)
        )
    )


def _format_cell(value: Any) -> str:
    return UNKNOWN_VALUE if value is None or value != value else str(value)
