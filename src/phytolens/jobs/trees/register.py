"""One row for each tree of a register, from the best of its photos for each size."""

from collections.abc import Iterator

from phytolens.formats.records import Record
from phytolens.jobs.trees.survey import Survey, SurveyEntry

_SOURCE_COLUMNS = {
    "height_m": "height_image",
    "crown_width_m": "crown_width_image",
    "dbh_cm": "dbh_image",
}
REGISTER_COLUMNS = (
    "image_path",
    "asset_id",
    "label",
    *_SOURCE_COLUMNS,
    "flag",
    *_SOURCE_COLUMNS.values(),
    "dbh_method",
    "lon",
    "lat",
)
_RETAINED_COLUMNS = (*REGISTER_COLUMNS, "distance_m", "focal_px", "score")


class Register:
    """Collects the subjects of each asset's photos."""

    def __init__(self, survey: Survey) -> None:
        self._entries: dict[str, list[SurveyEntry]] = {}
        self._views: dict[str, list[Record]] = {}
        for entry in sorted(
            [*survey.entries.values(), *survey.without_photo], key=lambda entry: entry.line
        ):
            if entry.asset_id:
                self._entries.setdefault(entry.asset_id, []).append(entry)

    def add_subject(self, asset_id: str, subject: Record) -> None:
        """Add one photo's subject, or a row whose flag explains its absence."""
        if asset_id:
            self._views.setdefault(asset_id, []).append(
                {key: subject.get(key) for key in _RETAINED_COLUMNS}
            )

    def iter_rows(self) -> Iterator[Record]:
        """Yield a row for each asset, in survey order, with each extra column's first value."""
        for asset_id, entries in self._entries.items():
            extra_cells = {
                column: next(
                    (entry.extra_cells[column] for entry in entries if entry.extra_cells[column]),
                    "",
                )
                for column in entries[0].extra_cells
            }
            yield extra_cells | _merge_views(self._views.get(asset_id, [])) | {"asset_id": asset_id}


def _merge_views(views: list[Record]) -> Record:
    if not views:
        return {"flag": "no_photo"}
    # Highest resolution, in pixels per metre, first.
    views = sorted(views, key=lambda view: -(view["focal_px"] or 0) / (view["distance_m"] or 1))
    row: Record = {}
    for size, source in _SOURCE_COLUMNS.items():
        if best := next((view for view in views if view[size] is not None), None):
            row |= {size: best[size], source: best["image_path"]}
            if size == "dbh_cm":
                row["dbh_method"] = best["dbh_method"]
    whole_view = next((view for view in views if view["height_m"] is not None), views[0])
    # The nearest photo with a position was taken closest to the tree.
    nearest_view = min(
        views, key=lambda view: (view["lon"] is None, view["distance_m"] or float("inf"))
    )
    flags = dict.fromkeys(
        flag for view in views for flag in (view["flag"] or "").split(";") if flag
    )
    return row | {
        "image_path": whole_view["image_path"],
        "label": whole_view["label"],
        "flag": ";".join(flag for flag in flags if not row.keys() >= _get_affected_sizes(flag)),
        "lon": nearest_view["lon"],
        "lat": nearest_view["lat"],
    }


def _get_affected_sizes(flag: str) -> set[str]:
    """Return the sizes whose absence `flag` can explain."""
    if flag.startswith(("trunk_", "breast_")):
        return {"dbh_cm"}
    if flag in ("top_cut", "base_cut"):
        return {"height_m"}
    return (
        {"crown_width_m"}
        if flag in ("crown_cut", "no_crown", "tilt_unknown")
        else set(_SOURCE_COLUMNS)
    )
