"""The HTML report of `check`: statistics, faults and labelled samples."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely

from phytolens.core.errors import InputError
from phytolens.core.grid import Window
from phytolens.core.masks import rasterize
from phytolens.core.sample import Sample
from phytolens.formats.labels.classes import is_background
from phytolens.formats.labels.faults import FatalFault
from phytolens.formats.sample_pixels import read_pixels
from phytolens.reports import charts
from phytolens.reports.check_summary import Summary
from phytolens.reports.drawing import draw_overlay, get_colour, get_outline_colour
from phytolens.reports.pages import encode_data_uri, write_page

MAX_PICTURES = 24
PICTURE_SIDE = 680
MIN_OBJECT_PX = 20
"""An image whose median object would be drawn smaller than this is shown in crops."""


class Picture(NamedTuple):
    uri: str
    caption: str
    detail: str


def write_check_report(
    path: Path,
    data: str | Path,
    summary: Summary,
    pictures: list[Picture],
    faults: list[str],
    errors: list[str],
) -> None:
    labels = summary.labels
    is_map = labels.task == "class_map"
    colour = get_colour if is_map else get_outline_colour
    used = {name for name, count in summary.class_counts.items() if count}
    colours = {
        name: colour(index)
        for index, name in enumerate(labels.classes)
        if name in used and not is_background(name)
    }
    in_metres = len(summary.sizes_m) and np.isfinite(summary.sizes_m).all()
    sizes, unit = (summary.sizes_m, "m") if in_metres else (summary.sizes_px, "px")
    write_page(
        "check.html",
        path,
        data=data,
        overview=summary.format_overview(),
        classes=summary.format_class_table(),
        sizes=charts.histogram(sizes, f"Size, {unit}", "Objects") if len(sizes) else None,
        legend=charts.legend(colours),
        pictures=pictures,
        errors=errors,
        faults=faults,
    )


def render_samples(summary: Summary) -> tuple[list[Picture], list[FatalFault]]:
    """Draw a selection of samples. Also return a fault for each image that cannot be decoded."""
    samples, pictures, faults = _select_samples(summary), list[Picture](), []
    clear = [index for index, name in enumerate(summary.labels.classes) if is_background(name)]
    for sample in samples:
        try:
            pictures += render_sample(sample, MAX_PICTURES // len(samples), clear)
        except InputError as error:
            faults.append(FatalFault.from_error(error, sample.path))
    return pictures, faults


def render_sample(sample: Sample, max_count: int, clear: list[int]) -> Iterator[Picture]:
    """Draw the image, or up to `max_count` crops of a mosaic. `clear` classes get no tint."""
    for window in _select_windows(sample, max_count):
        yield _render_window(sample, window, clear)


def _select_samples(summary: Summary) -> list[Sample]:
    """Select an image of each of the rarest classes, then evenly spaced others."""
    samples = summary.labels.samples
    images, classes, _ = summary.counts.T
    _, first, image_counts = np.unique(classes, return_index=True, return_counts=True)
    rare = images[first[np.argsort(image_counts, kind="stable")]][: MAX_PICTURES // 2]
    evenly_spaced = (
        np.linspace(0, len(samples) - 1, min(len(samples), MAX_PICTURES)).round().astype(int)
    )
    selected = sorted(list(dict.fromkeys([*rare, *evenly_spaced]))[:MAX_PICTURES])
    return [samples[index] for index in selected if samples[index].path.exists()]


def _select_windows(sample: Sample, max_count: int) -> list[Window]:
    full_window = Window(0, 0, sample.width, sample.height)
    if not sample.objects:
        return [full_window]
    median_size = np.median(sample.objects.sizes)
    side = max(PICTURE_SIDE, round(median_size * PICTURE_SIDE / MIN_OBJECT_PX))
    if max(sample.width, sample.height) <= side:
        return [full_window]
    side = max(PICTURE_SIDE, side // 2)
    size = np.minimum(side, (sample.width, sample.height))
    _, cell_indices, counts = np.unique(
        sample.objects.centres // side, axis=0, return_inverse=True, return_counts=True
    )
    windows = []
    for cell in np.argsort(-counts, kind="stable")[:max_count]:
        centre = sample.objects.centres[cell_indices == cell].mean(axis=0)
        corner = np.clip(centre - size / 2, 0, (sample.width, sample.height) - size).astype(int)
        windows.append(Window(*corner.tolist(), *(corner + size).tolist()))
    return windows


def _render_window(sample: Sample, window: Window, clear: list[int]) -> Picture:
    scale = PICTURE_SIDE / max(window.width, window.height)
    pixels = read_pixels(sample, scale, window)
    height, width = pixels.shape[:2]
    corner = np.array([window.left, window.top])
    if sample.ignored:
        ignored = shapely.transform(sample.ignored, lambda points: (points - corner) * scale)
        mask = rasterize(ignored, width, height)
        pixels[mask] = pixels[mask].mean(axis=1, keepdims=True) * 0.45
    details: list[str] = [sample.split] if sample.split else []
    objects = None
    if sample.objects is not None:
        objects = sample.objects.transformed(scale, -corner * scale).clipped(width, height)
        details.append(f"{len(objects):,} object{'s' * (len(objects) != 1)}")
    if (window.width, window.height) != (sample.width, sample.height):
        details.append(f"crop at x {window.left:,}, y {window.top:,}")
    class_map = sample.read_class_map() if sample.read_class_map else None
    overlaid = draw_overlay(pixels, objects, class_map, clear=clear)
    return Picture(encode_data_uri(overlaid, quality=70), sample.name, ", ".join(details))
