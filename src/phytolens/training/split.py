"""The validation split, by source or by area, before anything is cut into tiles."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely

from phytolens.core.class_map import UNKNOWN
from phytolens.core.errors import InputError, format_option
from phytolens.core.grid import Window
from phytolens.core.sample import LabelSet, Sample
from phytolens.training.examples import SampleRegion
from phytolens.training.grouping import iter_groupings, read_grid

VALIDATION_FRACTION = 0.2
MAX_VALIDATION_IMAGES = 200
"""Beyond this many validation images, more would cost time and add no precision."""
MAX_MOSAIC_COUNT = 6
MOSAIC_OBJECTS = 40


@dataclass(frozen=True)
class Split:
    training: list[SampleRegion]
    validation: list[SampleRegion]
    method: str


def split_samples(labels: LabelSet, pattern: str | None = None) -> Split:
    """Samples in the set's own `test` part are on neither side."""
    samples = [sample for sample in labels.samples if sample.split != "test"]
    if not samples:
        raise InputError("All of these images are the set's test part. Train on its other images.")
    counts = np.array([_count_labels(sample, len(labels.classes)) for sample in samples])
    if not counts.any():
        raise InputError("These images have no labels, so there is nothing to learn.")
    is_validation = np.array([sample.split == "val" for sample in samples])
    if pattern is None and counts[is_validation].any() and counts[~is_validation].any():
        return _split_by_mask(samples, is_validation, "the set's own split")
    few_mosaics = len(samples) <= MAX_MOSAIC_COUNT and all(map(_is_mosaic, samples))
    if pattern is not None or not few_mosaics:
        for method, groups, marks_sources in iter_groupings(samples, pattern):
            selected = _choose_groups(groups, counts, 0.6 if marks_sources else 0.4)
            if selected is not None:
                return _split_by_mask(samples, selected, method)
    if pattern is not None:
        raise InputError(
            f"{format_option('split_by', pattern)} gives no source that can be held out. "
            "It needs two or more, and each class must be left with most of its labels."
        )
    return _split_by_area(samples)


def _count_labels(sample: Sample, class_count: int) -> np.ndarray:
    if sample.read_class_map is not None:
        return sample.read_class_map().pixel_counts(class_count)
    return np.bincount(sample.objects.classes if sample.objects else [], minlength=class_count)


def _is_mosaic(sample: Sample) -> bool:
    return sample.gsd is not None and len(sample.objects or ()) >= MOSAIC_OBJECTS


def _split_by_mask(samples: Sequence[Sample], selected: np.ndarray, method: str) -> Split:
    training, validation = (
        [SampleRegion.whole(samples[index]) for index in np.flatnonzero(side).tolist()]
        for side in (~selected, selected)
    )
    return Split(training, validation, method)


def _choose_groups(
    groups: np.ndarray, counts: np.ndarray, max_fraction: float
) -> np.ndarray | None:
    """A mask of groups with about `VALIDATION_FRACTION` of the images and of each class."""
    amounts = np.column_stack([np.ones(len(groups)), counts[:, counts.any(axis=0)]])
    fractions = np.zeros((groups.max() + 1, amounts.shape[1]))
    np.add.at(fractions, groups, amounts / amounts.sum(axis=0))
    # A class that is concentrated in one group, as with a directory per species, is not split.
    eligible = np.flatnonzero(
        (fractions[:, 0] <= max_fraction) & (fractions[:, 1:] <= 0.6).all(axis=1)
    )
    expected = min(VALIDATION_FRACTION, MAX_VALIDATION_IMAGES / len(groups))
    random = np.random.default_rng(0)
    best, min_error = None, np.inf
    for _ in range(100 if len(eligible) else 0):
        order = random.permutation(eligible)
        taken = order[: np.abs(fractions[order, 0].cumsum() - expected).argmin() + 1]
        images, *classes = held_out = fractions[taken].sum(axis=0)
        error = abs(images - expected) + np.abs(held_out[1:] - expected).mean()
        if expected / 3 <= images <= max_fraction and expected / 3 <= max(classes) < 0.99:
            best, min_error = (taken, error) if error < min_error else (best, min_error)
    return None if best is None else np.isin(groups, best)


def _split_by_area(samples: Sequence[Sample]) -> Split:
    """A strip at one end of each image. Images of the same ground lose the same strip."""
    training, validation = [], []
    strips: list[tuple[Sample, Window]] = []
    for sample in samples:
        frame = SampleRegion.whole(sample).window
        strip = _find_matching_strip(strips, sample) or _choose_strip(sample)
        strips.append((sample, strip))
        rest = shapely.box(*frame).difference(shapely.box(*strip))
        if not strip.is_empty:
            validation.append(SampleRegion(sample, strip))
        if not rest.is_empty:
            training.append(SampleRegion(sample, Window(*map(int, rest.bounds))))
    if not (training and validation):
        raise InputError("There are too few labels to hold some out for validation. Label more.")
    return Split(training, validation, "by area")


def _find_matching_strip(strips: list[tuple[Sample, Window]], sample: Sample) -> Window | None:
    """The strip that holds what an earlier image of the same ground has set aside."""
    grid, frame = read_grid(sample), SampleRegion.whole(sample).window
    for other, strip in strips:
        other_grid = read_grid(other) if grid else None
        if grid is None and (other.width, other.height) == (sample.width, sample.height):
            return strip if sample.gsd is None else None
        if grid and other_grid:
            shared = Window.from_points(other_grid.to_grid(grid, strip.corners)).intersection(frame)
            if not shared.is_empty:
                return min(_get_enclosing_strips(shared, frame), key=lambda s: s.width * s.height)
    return None


def _get_enclosing_strips(window: Window, frame: Window) -> list[Window]:
    return [frame._replace(**{edge: getattr(window, edge)}) for edge in Window._fields]


def _choose_strip(sample: Sample) -> Window:
    """The end of the labelled area's longer side that holds `VALIDATION_FRACTION` of the labels."""
    points = _get_label_points(sample)
    frame = SampleRegion.whole(sample).window
    if len(points) < 2:
        return frame._replace(left=frame.right)
    axis = int(np.ptp(points, axis=0).argmax())
    positions = np.sort(points[:, axis])
    first = len(positions) - max(1, round(VALIDATION_FRACTION * len(positions)))
    cut = round((positions[first - 1] + positions[first]) / 2)
    return frame._replace(top=cut) if axis else frame._replace(left=cut)


def _get_label_points(sample: Sample) -> np.ndarray:
    """Objects' centres, or a lattice of a class map's pixels outside its commonest class."""
    if sample.read_class_map is None:
        return sample.objects.centres if sample.objects else np.zeros((0, 2))
    step = max(1, max(sample.width, sample.height) // 512)
    indices = sample.read_class_map().indices[::step, ::step]
    majority_class = np.bincount(indices[indices != UNKNOWN], minlength=1).argmax()
    return np.argwhere((indices != UNKNOWN) & (indices != majority_class))[:, ::-1] * step
