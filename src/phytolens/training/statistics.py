"""Statistics of the training images, and the scale and tile size that follow from them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from phytolens.core.sample import Sample
from phytolens.core.spec import ModelSpec
from phytolens.inference.samples import compute_sample_scale
from phytolens.training.grouping import read_thumbnails

SAMPLED_IMAGE_COUNT = 24
OBJECT_SIDES = (16, 48)
"""A new model's scale brings the typical object between these, in pixels."""
INHERITED_OBJECT_SIDES = (10, 160)
"""A starting model keeps its scale unless the typical object would be outside these."""
PHOTO_SIDE = 1024
PORTRAIT_SIDE = 448
"""For photos that a few objects fill."""
MOSAIC_SIDE = 8192
MAX_GSD_RATIO = 4
"""A model accepts pixels this many times the size of its own."""


@dataclass(frozen=True)
class DatasetStatistics:
    samples: Sequence[Sample]

    @property
    def gsd(self) -> float | None:
        values = [sample.gsd for sample in self.samples if sample.gsd]
        return _round_gsd(np.median(values)) if values else None

    def get_object_sizes(self, spec: ModelSpec) -> np.ndarray:
        """The mean of each object's width and height, at the model's scale."""
        sides = [
            s.objects.sizes.mean(axis=1) * compute_sample_scale(s, spec)
            for s in self.samples
            if s.objects
        ]
        return np.concatenate([[], *sides])

    def is_overhead_view(self) -> bool:
        """Seen from above, images are similar at top and bottom, and labels as wide as tall."""
        if self.gsd:
            return True
        subset = self.samples[:: math.ceil(len(self.samples) / SAMPLED_IMAGE_COUNT)]
        top, _, bottom = np.array_split(read_thumbnails(subset), 3, axis=1)
        slopes = top.mean(axis=(1, 2)) - bottom.mean(axis=(1, 2))
        noise = 2 * slopes.std(axis=0) / math.sqrt(len(subset))
        is_upright = (np.abs(slopes.mean(axis=0)) > np.maximum(10, noise)).any()
        width, height = sum(map(_measure_edges, subset), np.ones(2))
        return bool(not is_upright and 0.8 < width / height < 1.25)

    def choose_scale(self, spec: ModelSpec, overhead: bool) -> ModelSpec:
        """`spec` with the scale that suits these images."""
        spec = replace(spec, gsd=None, source_gsd=None, image_side=None, side_limits=None)
        sides = self.get_object_sizes(spec)
        typical = float(np.median(sides)) if len(sides) else None
        scale = min(np.clip(typical, *OBJECT_SIDES) / typical, 4) if typical else 1.0
        if self.gsd:
            gsd = _round_gsd(self.gsd / scale)
            return replace(
                spec, gsd=gsd, source_gsd=self.gsd, max_gsd=MAX_GSD_RATIO * max(gsd, self.gsd)
            )
        longer = round(np.median([max(sample.width, sample.height) for sample in self.samples]))
        if typical and typical > longer / 6:
            return replace(spec, image_side=min(longer, PORTRAIT_SIDE))
        # Tiles of a mosaic must not tie the model to their size: it will see the mosaic too.
        near_enough = scale >= 0.5 if typical else longer <= 2 * PHOTO_SIDE
        if longer > MOSAIC_SIDE or (overhead and near_enough):
            return spec
        side = max(longer * min(scale, 1), PORTRAIT_SIDE) if typical else PHOTO_SIDE
        return replace(spec, image_side=round(min(longer, side)))

    def inherit_scale(self, start: ModelSpec, overhead: bool) -> ModelSpec:
        """The starting model's scale, unless objects are too small or too large to learn there."""
        sides = self.get_object_sizes(start)
        if start.gsd and self.gsd:
            min_size, max_size = INHERITED_OBJECT_SIDES
            is_out_of_range = len(sides) and not min_size <= np.median(sides) <= max_size
            if is_out_of_range or self.gsd > MAX_GSD_RATIO * start.gsd:
                return self.choose_scale(start, overhead)
            coarsest = max(sample.gsd or 0 for sample in self.samples)
            max_gsd = start.max_gsd and max(start.max_gsd, _round_gsd(1.1 * coarsest))
            return replace(start, source_gsd=self.gsd, max_gsd=max_gsd)
        return start

    def choose_tile_size(self, spec: ModelSpec, overhead: bool) -> tuple[int, int]:
        """Room for a large object and its surroundings, but no more than the images have."""
        sides = self.get_object_sizes(spec)
        side_length = np.clip(2 * np.quantile(sides, 0.9), 256, 448) if len(sides) else 256
        sizes = [
            np.multiply((s.width, s.height), compute_sample_scale(s, spec)) for s in self.samples
        ]
        fitted = np.minimum(side_length, np.median(sizes, axis=0))
        width, height = (max(64, round(side / 32) * 32) for side in fitted)
        return (max(width, height),) * 2 if overhead else (width, height)


def _measure_edges(sample: Sample) -> np.ndarray:
    """How far the labels' edges run across and down."""
    if sample.read_class_map is None:
        return sample.objects.sizes.sum(axis=0) if sample.objects else np.zeros(2)
    indices = sample.read_class_map().indices
    return np.array([np.count_nonzero(np.diff(indices, axis=axis)) for axis in (0, 1)])


def _round_gsd(gsd: float) -> float:
    return float(f"{gsd:.3g}")
