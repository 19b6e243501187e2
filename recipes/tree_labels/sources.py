"""The public photos that the `trees` model learns from."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from phytolens.core.masks import rasterize
from phytolens.formats.labels import read_labels
from phytolens.formats.sample_pixels import read_pixels

FOLDERS = {"park": "park-trees/train", "street": "street-trees", "trunks": "trunks/train"}
HOLD_OUT_EVERY = 9


@dataclass(frozen=True, eq=False)
class Source:
    """A photo with its people's labels: boxes (park), polygons too (street), or trunks."""

    kind: str
    name: str
    pixels: np.ndarray
    held_out: bool
    boxes: np.ndarray
    masks: list[np.ndarray]


def read_sources(data: Path, limit: int | None = None) -> list[Source]:
    sources = []
    for kind, directory in FOLDERS.items():
        samples = sorted(read_labels(data / "trees" / directory).samples, key=lambda s: s.name)
        for index, sample in enumerate(samples[:limit]):
            boxes, masks = np.zeros((0, 4)), []
            if kind == "trunks":
                masks = [sample.read_class_map().indices == 1]
            else:
                boxes = sample.objects.boxes
            if kind == "street":
                masks = [rasterize(s, sample.width, sample.height) for s in sample.objects.shapes()]
            name = f"{kind}-{Path(sample.name).stem}"
            held_out = index % HOLD_OUT_EVERY == 0
            sources.append(Source(kind, name, read_pixels(sample), held_out, boxes, masks))
    return sources
