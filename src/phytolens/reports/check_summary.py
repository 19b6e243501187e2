"""Statistics of a labelled dataset: classes, counts, object sizes and GSD."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from phytolens.core.class_map import UNKNOWN
from phytolens.core.sample import LabelSet, Sample
from phytolens.formats.labels.masks import MaskFile
from phytolens.reports.pages import number, percent

_TASKS = {"boxes": "boxes", "instances": "outlines", "class_map": "class maps"}


@dataclass(frozen=True, eq=False)
class Summary:
    labels: LabelSet
    counts: np.ndarray
    """Rows of image index, class index, and the number of objects or pixels."""
    sizes_px: np.ndarray
    """Each object's size: the mean of its box's width and height."""
    sizes_m: np.ndarray
    """The same in metres; NaN without a georeference."""
    classes: np.ndarray
    ignored_fraction: float

    @property
    def class_counts(self) -> dict[str, int]:
        totals = np.bincount(self.counts[:, 1], self.counts[:, 2], len(self.labels.classes))
        return dict(zip(self.labels.classes, map(int, totals), strict=True))

    @property
    def image_counts(self) -> np.ndarray:
        """The number of images in which each class occurs."""
        return np.bincount(self.counts[:, 1], minlength=len(self.labels.classes))

    def format_overview(self) -> dict[str, str]:
        samples, task = self.labels.samples, self.labels.task
        overview = {
            "Labels": f"{_TASKS[task]} ({self.labels.format})",
            "Images": f"{len(samples):,}",
        }
        if not samples:
            return overview
        splits = Counter(sample.split or "unassigned" for sample in samples)
        if set(splits) != {"unassigned"}:
            overview["Split"] = ", ".join(
                f"{count:,} {name}" for name, count in splits.most_common()
            )
        by_area = sorted(samples, key=lambda sample: sample.width * sample.height)
        extremes = [f"{sample.width:,}×{sample.height:,}" for sample in (by_area[0], by_area[-1])]
        overview["Image size"] = " to ".join(dict.fromkeys(extremes)) + " px"
        overview["GSD"] = _format_gsd(samples)
        if task != "class_map":
            empty = sum(not sample.objects for sample in samples)
            overview["Objects"] = f"{len(self.classes):,}"
            overview["Images without objects"] = f"{empty:,}"
        if self.ignored_fraction:
            overview["Ignore regions"] = (
                f"{self.ignored_fraction:.1%}, which training and evaluation skip"
            )
        return overview

    def format_class_table(self) -> tuple[list[str], list[list[str]]]:
        """Return the column titles and a formatted row for each class."""
        counts = self.class_counts
        rows = [[name, f"{count:,}"] for name, count in zip(counts, self.image_counts, strict=True)]
        if self.labels.task == "class_map":
            total = max(1, sum(counts.values()))
            for row, count in zip(rows, counts.values(), strict=True):
                row += [f"{count:,}", percent(count / total, 1)]
            return ["Class", "Images", "Pixels", "Fraction"], rows
        units = {"px": (self.sizes_px, 0)}
        if np.isfinite(self.sizes_m).any():
            units["m"] = (self.sizes_m, 1)
        for index, (row, count) in enumerate(zip(rows, counts.values(), strict=True)):
            row.append(f"{count:,}")
            row += [_format_range(sizes[self.classes == index], n) for sizes, n in units.values()]
        sizes = [f"Size, {unit}: median (range)" for unit in units]
        return ["Class", "Images", "Objects", *sizes], rows


def summarise_labels(labels: LabelSet) -> Summary:
    counts, sizes, gsds, classes = [], [np.zeros((0, 2))], [], [np.zeros(0, int)]
    ignored_area = 0.0
    for index, sample in enumerate(labels.samples):
        class_counts: dict[int, int] = {}
        if isinstance(sample.read_class_map, MaskFile):
            class_counts = dict(sample.read_class_map.pixel_counts)
            total = sum(class_counts.values())
            ignored_area += class_counts.pop(UNKNOWN, 0) / total * sample.width * sample.height
        elif sample.objects is not None:
            class_counts = Counter(sample.objects.classes.tolist())
            sizes.append(sample.objects.sizes)
            classes.append(sample.objects.classes)
            gsds += [sample.gsd or np.nan] * len(sample.objects)
            ignored_area += sample.ignored.area if sample.ignored else 0
        counts += [(index, *item) for item in class_counts.items()]
    sizes_px = np.concatenate(sizes).mean(axis=1)
    area = sum(sample.width * sample.height for sample in labels.samples)
    table = np.array(counts, np.int64).reshape(-1, 3)
    return Summary(
        labels,
        table,
        sizes_px,
        sizes_px * gsds,
        np.concatenate(classes),
        ignored_area / max(1, area),
    )


def _format_range(values: np.ndarray, digits: int) -> str:
    values = values[np.isfinite(values)]
    if not len(values):
        return number(None)
    low, median, high = (number(value, digits) for value in np.percentile(values, [0, 50, 100]))
    return f"{median} ({low} to {high})"


def _format_gsd(samples: Sequence[Sample]) -> str:
    gsds = [sample.gsd for sample in samples if sample.gsd]
    if not gsds:
        return "unknown (no georeference)"
    text = " to ".join(dict.fromkeys(f"{gsd:.2g}" for gsd in (min(gsds), max(gsds))))
    missing = len(samples) - len(gsds)
    return f"{text} m/pixel" + (f"; unknown for {missing:,}" if missing else "")
