"""The report of the `trees` job."""

from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from pathlib import Path

from phytolens.formats.records import Record
from phytolens.jobs.trees.overlay import OTHER_TREE_COLOUR, PART_PALETTE, SIZE_STYLES, format_sizes
from phytolens.reports import charts
from phytolens.reports.drawing import OUTLINE
from phytolens.reports.pages import format_jpeg_uri, number, write_page
from phytolens.reports.point_map import MAX_POINTS, MapPoint, render_point_map

MAX_OVERLAYS = 300
MAX_REGISTER_ROWS = 500
FLAGS = {
    "no_distance": "The survey gives no distance for this photo.",
    "no_focal_length": "Neither the survey nor the photo's tags give the focal length.",
    "panorama": "A panorama has no pinhole geometry.",
    "too_steep": "The tree would stand nearly overhead. Check distance, pitch and focal length.",
    "top_cut": "No height: the frame cuts the top.",
    "base_cut": "No height: the frame cuts the base.",
    "crown_cut": "No crown width: the frame cuts the crown.",
    "no_crown": "No crown width: the photo shows the trunk alone.",
    "tilt_unknown": "No crown width: with no base in view, it needs pitch_deg.",
    "breast_height_out_of_frame": "No DBH: 1.3 m above the base is outside the frame.",
    "breast_height_unknown": "No DBH: the base is out of frame, and this is no close view.",
    "trunk_hidden": "No DBH: no trunk shows at that height.",
    "trunk_forked": "No DBH: there are several stems at that height.",
    "trunk_cut": "No DBH: the trunk touches the side of the frame.",
    "trunk_unclear": "No DBH: the trunk's edges are too uneven.",
    "trunk_too_thin": "No DBH: the trunk is only a few pixels wide.",
}


class TreeReport:
    """Accumulates a few numbers for each photo. Overlays are loaded while the page is written."""

    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = classes
        self.photo_count = self.tree_count = self.measured_count = 0
        self.flag_counts: Counter[str] = Counter()
        self._label_counts: Counter[str] = Counter()
        self._subject_label_counts: Counter[str] = Counter()
        self._sizes = {name: array("f") for name in SIZE_STYLES}
        self._points: list[MapPoint] = []
        self._gallery: list[tuple[int, str, str]] = []

    def add_photo(self, index: int, name: str, rows: Sequence[Record]) -> None:
        """Add one photo's rows, with its subject first."""
        self.photo_count += 1
        self.tree_count += len(rows)
        self._label_counts.update(row["label"] for row in rows)
        if len(self._gallery) < MAX_OVERLAYS:
            self._gallery.append(
                (index, name, self._format_summary(rows[0]) if rows else "No tree found")
            )
        if not rows:
            return
        subject = rows[0]
        self._subject_label_counts[subject["label"]] += 1
        self.flag_counts.update(filter(None, subject["flag"].split(";")))
        measured_sizes = [size for size in SIZE_STYLES if subject.get(size) is not None]
        self.measured_count += bool(measured_sizes)
        for size in measured_sizes:
            self._sizes[size].append(subject[size])
        if subject["lon"] is not None and len(self._points) < MAX_POINTS:
            self._points.append(
                MapPoint(subject["lon"], subject["lat"], name, subject.get("height_m"))
            )

    def write(
        self,
        path: Path,
        load_overlay: Callable[[int], bytes],
        register: Iterable[Record],
        warnings: Sequence[str],
        failures: Sequence[str],
    ) -> None:
        """Write the page. `load_overlay` maps a photo's index to its JPEG."""
        colours = {"Subject": OUTLINE, "Other trees": OTHER_TREE_COLOUR}
        colours |= {"Crown": PART_PALETTE[1], "Trunk": PART_PALETTE[2]}
        colours |= {title: colour for title, _, colour in SIZE_STYLES.values()}
        species = [
            (label, number(count), number(self._subject_label_counts[label]))
            for label, count in self._label_counts.most_common()
        ]
        write_page(
            "tree_report.html",
            path,
            report=self,
            warnings=warnings,
            failures=failures,
            histograms={
                title: charts.histogram(self._sizes[size], pattern.split()[1], "Trees")
                for size, (title, pattern, _) in SIZE_STYLES.items()
                if len(self._sizes[size]) >= 5
            },
            species=species if list(self.classes) != ["tree"] else [],
            flags=[
                (flag, FLAGS[flag], number(count)) for flag, count in self.flag_counts.most_common()
            ],
            register=[
                [row["asset_id"], row["flag"], *(row.get(size) for size in SIZE_STYLES)]
                for row in islice(register, MAX_REGISTER_ROWS)
            ],
            max_rows=MAX_REGISTER_ROWS,
            map=render_point_map(self._points, "Height (m)"),
            legend=charts.legend(colours),
            shown=len(self._gallery),
            pictures=(
                (format_jpeg_uri(load_overlay(index)), *texts) for index, *texts in self._gallery
            ),
        )

    def _format_summary(self, subject: Record) -> str:
        labels = [subject["asset_id"], subject["label"] if len(self.classes) > 1 else ""]
        return " · ".join(
            filter(None, [*labels, *format_sizes(subject), *subject["flag"].split(";")])
        )
