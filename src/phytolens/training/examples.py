"""From labelled samples on disk to examples at a model's scale."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, groupby, pairwise, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely

from phytolens.core.class_map import UNKNOWN, ClassMap
from phytolens.core.grid import Window
from phytolens.core.masks import rasterize
from phytolens.core.objects import Objects, make_polygonal
from phytolens.core.sample import Example, Sample
from phytolens.core.spec import ModelSpec
from phytolens.formats.labels.shapes import rasterise_patch
from phytolens.formats.sample_pixels import read_windows
from phytolens.inference.execution import ordered_map
from phytolens.inference.merging import contains_points
from phytolens.inference.runtime import count_available_cores
from phytolens.inference.samples import compute_sample_scale

MAX_SIDE = 2048
"""Larger images are cut into tiles. Like `CONTEXT`, it counts pixels at the model's scale."""
CONTEXT = 48
"""How much is read around a labelled area."""
MEMORY_BYTES = 1 << 30
_TILES_PER_READ = 8
_BYTES_PER_PIXEL = 4  # RGB, and either a class or whether the pixel is known.


class SampleRegion(NamedTuple):
    """A rectangle of a sample, in the sample's own pixels."""

    sample: Sample
    window: Window

    @classmethod
    def whole(cls, sample: Sample) -> SampleRegion:
        return cls(sample, Window(0, 0, sample.width, sample.height))

    def get_labelled_area(self) -> Any:
        frame, ignored = shapely.box(*self.window), self.sample.ignored
        return frame if ignored is None else frame.difference(ignored)

    def get_centred_objects(self) -> Objects:
        """Those centred here. One on a border is a label on one side, and unknown on the other."""
        objects = self.sample.objects or Objects.empty()
        return objects[contains_points(np.array(self.window), objects.centres)]


def load_examples(samples: Iterable[Sample], spec: ModelSpec, weight: float = 1.0) -> list[Example]:
    """One example a sample, of that `weight`, except that a mosaic gives its labelled tiles."""
    tiles = find_labelled_tiles(map(SampleRegion.whole, samples), spec)
    return load_tiles(tiles, spec, lambda _: weight)


def find_labelled_tiles(
    regions: Iterable[SampleRegion], spec: ModelSpec, side: int = MAX_SIDE
) -> list[SampleRegion]:
    """Rectangles that cover what is known, do not overlap, and stay within their parts."""
    tiles = []
    for region in regions:
        scale, valid_mask = compute_sample_scale(region.sample, spec), region.get_labelled_area()
        shapely.prepare(valid_mask)
        for bounds in _find_bounding_windows(valid_mask, CONTEXT / scale):
            tiles += [
                SampleRegion(region.sample, window)
                for window in _split_window(bounds.intersection(region.window), side / scale)
                if valid_mask.intersects(shapely.box(*window).buffer(-0.25))
            ]
    return tiles


def load_tiles(
    tiles: Sequence[SampleRegion],
    spec: ModelSpec,
    get_weight: Callable[[SampleRegion], float] = lambda tile: tile.get_labelled_area().area,
    spill_path: Path | None = None,
) -> list[Example]:
    """Read the tiles. A set too large for memory is mapped from `spill_path`, if given."""
    size = sum(math.prod(get_scaled_size(tile, spec)) for tile in tiles) * _BYTES_PER_PIXEL
    store = (
        _open_memory_map(spill_path, size)
        if spill_path and size > MEMORY_BYTES
        else lambda array: array
    )
    # A mosaic's tiles follow each other, and share its one mask file.
    read_once = lru_cache(1)(lambda read: read())

    examples = []
    for tile, pixels in zip(tiles, _read_tiles(tiles, spec), strict=True):
        sample, window = tile
        height, width = pixels.shape[:2]
        objects, unknown = _crop_labels(tile, width, height)
        class_map = valid_mask = None
        if sample.read_class_map is not None or spec.task == "class_map":
            if sample.read_class_map is None:
                objects, indices = None, _paint_class_map(objects or Objects.empty(), width, height)
            else:
                indices = read_once(sample.read_class_map).indices
                cropped = ClassMap(indices[window.slices_in(SampleRegion.whole(sample).window)])
                indices = cropped.resized(width, height).indices.copy()
            indices[rasterize(unknown, width, height)] = UNKNOWN
            class_map = ClassMap(store(indices))
        elif not unknown.is_empty:
            valid_mask = store(~rasterize(unknown, width, height))
        examples.append(
            Example(store(pixels), objects, class_map, valid_mask, sample.name, get_weight(tile))
        )
    return examples


def get_scaled_size(tile: SampleRegion, spec: ModelSpec) -> tuple[int, int]:
    scale = compute_sample_scale(tile.sample, spec)
    return max(1, round(tile.window.width * scale)), max(1, round(tile.window.height * scale))


def _read_tiles(tiles: Sequence[SampleRegion], spec: ModelSpec) -> Iterator[np.ndarray]:
    def read(batch: list[SampleRegion]) -> list[np.ndarray]:
        sample = batch[0].sample
        return list(
            read_windows(
                sample, [tile.window for tile in batch], compute_sample_scale(sample, spec)
            )
        )

    runs = [list(run) for _, run in groupby(tiles, lambda tile: tile.sample)]
    step = _TILES_PER_READ
    batches = [run[start : start + step] for run in runs for start in range(0, len(run), step)]
    return chain.from_iterable(ordered_map(read, batches, min(4, count_available_cores()), ahead=4))


def _crop_labels(tile: SampleRegion, width: int, height: int) -> tuple[Objects | None, Any]:
    """The tile's objects and its unknown area, in the pixels of its example."""
    sample, window = tile
    frame = shapely.box(*window)
    unknown = [] if sample.ignored is None else [sample.ignored]
    scale = np.array([width / window.width, height / window.height])
    offset = -scale * window[:2]
    objects = None
    if (all_objects := sample.objects) is not None:
        near = (
            (all_objects.boxes[:, :2] < window[2:]) & (all_objects.boxes[:, 2:] > window[:2])
        ).all(axis=1)
        unknown += list(
            all_objects[near & ~contains_points(np.array(window), all_objects.centres)].shapes()
        )
        objects = tile.get_centred_objects().transformed(scale, offset).clipped(width, height)
    area = shapely.union_all(shapely.intersection(make_polygonal(unknown), frame)).buffer(0)
    return objects, shapely.transform(area, lambda points: points * scale + offset)


def _paint_class_map(objects: Objects, width: int, height: int) -> np.ndarray:
    """A class map in which 0 is the background, and each class is one higher than its objects'."""
    indices = np.zeros((height, width), np.uint8)
    for shape, index in zip(objects.shapes(), objects.classes, strict=True):
        patch, left, top = rasterise_patch(shape)
        target = indices[top : top + patch.shape[0], left : left + patch.shape[1]]
        target[patch[: target.shape[0], : target.shape[1]]] = index + 1
    return indices


def _find_bounding_windows(area: Any, margin: float) -> list[Window]:
    """Separate rectangles that hold the area with a margin."""
    if area.is_empty:
        return []
    bounds = shapely.bounds(shapely.get_parts(area)) + np.array([-1, -1, 1, 1]) * margin
    bounds = np.hstack([np.floor(bounds[:, :2]), np.ceil(bounds[:, 2:])])
    while True:
        merged = shapely.bounds(shapely.get_parts(shapely.union_all(shapely.box(*bounds.T))))
        if len(merged) == len(bounds):
            return [Window(*edges) for edges in sorted(merged.astype(int).tolist())]
        bounds = merged


def _split_window(window: Window, side: float) -> Iterator[Window]:
    xs, ys = (
        np.linspace(start, end, math.ceil((end - start) / side) + 1).round().astype(int).tolist()
        for start, end in (window[0::2], window[1::2])
    )
    for (top, bottom), (left, right) in product(pairwise(ys), pairwise(xs)):
        yield Window(left, top, right, bottom)


def _open_memory_map(path: Path, size: int) -> Callable[[np.ndarray], np.ndarray]:
    """A function that moves arrays of bytes into one mapped file."""
    free = np.asarray(np.memmap(path, np.uint8, "w+", shape=size))

    def store(array: np.ndarray) -> np.ndarray:
        nonlocal free
        target, free = free[: array.size].view(array.dtype).reshape(array.shape), free[array.size :]
        target[...] = array
        return target

    return store
