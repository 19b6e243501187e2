"""The survey table, with its rows matched to photos."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from phytolens.formats.tables import TableSource, normalise_column_name, read_table
from phytolens.jobs.photos.finder import PhotoFinder

REQUIRED_COLUMNS = ("image", "distance_m")
OPTIONAL_COLUMNS = ("focal_px", "pitch_deg", "camera_height_m", "asset_id")
# Outside these ranges, a value is a typing error or is in another unit.
RANGES = {
    "distance_m": (0.1, 200, "metres"),
    "focal_px": (100, 200_000, "pixels, not millimetres"),
    "pitch_deg": (-80, 80, "degrees above the horizon"),
    "camera_height_m": (0, 20, "metres"),
}


@dataclass(frozen=True, slots=True)
class SurveyEntry:
    """One photo's row of the survey."""

    distance_m: float | None = None
    focal_px: float | None = None
    pitch_deg: float | None = None
    camera_height_m: float | None = None
    asset_id: str = ""
    extra_cells: dict[str, str] = field(default_factory=dict)
    image: str = field(default="", compare=False)
    line: int = field(default=0, compare=False)


@dataclass
class Survey:
    """The survey's rows, matched to photos."""

    entries: dict[str, SurveyEntry] = field(default_factory=dict)
    """By the photo's `image_path`."""
    default_entry: SurveyEntry = field(default_factory=SurveyEntry)
    without_photo: list[SurveyEntry] = field(default_factory=list)
    unlisted_photos: list[str] = field(default_factory=list)
    extra_columns: list[str] = field(default_factory=list)
    has_assets: bool = False

    def get_entry(self, photo_name: str) -> SurveyEntry:
        """Return the photo's row, or `default_entry`."""
        return self.entries.get(photo_name, self.default_entry)

    def list_unmatched(self) -> dict[str, list[str]]:
        """Return the unmatched rows and photos, by their keys in run.json."""
        rows = [f"{entry.image or 'no name'} (line {entry.line})" for entry in self.without_photo]
        return {"rows_without_photo": rows, "photos_without_row": self.unlisted_photos}


def read_survey(
    source: TableSource, photos: Sequence[str], reserved_columns: Collection[str]
) -> Survey:
    """Match rows to the names in `photos`. Extra columns with reserved names get a prefix."""
    table = read_table(source, REQUIRED_COLUMNS, OPTIONAL_COLUMNS, decimal_columns=RANGES)
    extra_columns = [
        column for column in table.columns if column not in (*REQUIRED_COLUMNS, *OPTIONAL_COLUMNS)
    ]
    names = _deduplicate_columns(extra_columns, reserved_columns)
    survey = Survey(extra_columns=list(names.values()), has_assets="asset_id" in table.columns)
    finder = PhotoFinder(photos)
    for row in table:
        values = {column: row.parse_number(column) for column in RANGES}
        for column, value in values.items():
            if message := find_range_error(column, value):
                raise row.build_error(message)
        entry = SurveyEntry(
            asset_id=row.get_text("asset_id"),
            extra_cells={name: row.get_text(column) for column, name in names.items()},
            image=row.get_text("image"),
            line=row.line,
            **values,
        )
        matches = finder.find_matches(entry.image)
        if len(matches) > 1:
            raise row.build_error(
                f"{entry.image!r} may be {matches[0]} or {matches[1]}. Write the full image_path."
            )
        if not matches:
            survey.without_photo.append(entry)
        elif (earlier := survey.entries.setdefault(matches[0], entry)) != entry:
            raise row.build_error(
                f"{matches[0]} has other values on line {earlier.line}. A photo measures one "
                "tree: keep one row."
            )
    survey.unlisted_photos = [name for name in photos if name not in survey.entries]
    return survey


def find_range_error(column: str, value: float | None) -> str | None:
    """Return an error message if `value` is outside the range of `column`."""
    low, high, unit = RANGES[column]
    if value is None or low <= value <= high:
        return None
    return f"{column} is {value:g}. Expected {low:g} to {high:,}, in {unit}."


def _deduplicate_columns(columns: list[str], reserved_columns: Collection[str]) -> dict[str, str]:
    used_keys = set(map(normalise_column_name, reserved_columns))
    names = {}
    for column in columns:
        name = column
        while normalise_column_name(name) in used_keys:
            name = f"survey_{name}"
        used_keys.add(normalise_column_name(name))
        names[column] = name
    return names
