"""A drawn tray of plants whose areas are known. It shares no code with the training scenes."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
import shapely
from PIL import Image
from shapely import affinity

from phytolens.core.masks import rasterize

START = datetime(2024, 5, 1, 9)


def logistic(day, capacity, rate, midpoint):
    return capacity / (1 + np.exp(-np.multiply(rate, day - np.asarray(midpoint))))


def build_plant_outline(habit: str, area: float, turn: float):
    """A `rosette`, a `disc`, or `leaves` whose stalks cannot be seen, around the origin."""
    shape = shapely.Point(0, 0).buffer(1)
    if habit != "disc":
        blade = affinity.translate(affinity.scale(shape, 0.36, 0.2), 0.66)
        if habit == "rosette":
            blade = blade | shapely.box(-0.04, -0.045, 0.5, 0.045)
        sizes = (1, 0.8, 0.95, 0.75, 0.9)
        shape = shapely.union_all(
            [
                affinity.rotate(affinity.scale(blade, size, size, origin=(0, 0)), 72 * k, (0, 0))
                for k, size in enumerate(sizes)
            ]
        )
    scale = np.sqrt(area / shape.area)
    return affinity.rotate(affinity.scale(shape, scale, scale, origin=(0, 0)), turn, (0, 0))


@dataclass
class Tray:
    rows: int = 2
    columns: int = 3
    pitch: int = 100
    margin: int = 20
    habit: str = "rosette"
    has_pots: bool = True
    seed: int = 0

    @property
    def size(self) -> tuple[int, int]:
        return tuple(count * self.pitch + 2 * self.margin for count in (self.columns, self.rows))

    @cached_property
    def pot_centres(self) -> np.ndarray:
        cells = np.array(list(np.ndindex(self.rows, self.columns)))[:, ::-1]
        return self.margin + (cells + 0.5) * self.pitch

    @cached_property
    def plant_centres(self) -> np.ndarray:
        offsets = np.random.default_rng(self.seed).uniform(-0.07, 0.07, self.pot_centres.shape)
        return self.pot_centres + offsets * self.pitch

    @cached_property
    def ground(self) -> np.ndarray:
        rng = np.random.default_rng(self.seed)
        soil_noise = cv2.GaussianBlur(rng.normal(0, 0.7, self.size[::-1]), (0, 0), 1.3)
        soil = (1 + soil_noise[..., None]) * (84, 60, 44)
        if not self.has_pots:
            return soil
        pixels = np.full_like(soil, (170, 172, 178))
        for centre in self.pot_centres:
            for radius_fraction, fill in ((0.47, np.full_like(soil, (38, 38, 42))), (0.42, soil)):
                inside = rasterize(
                    shapely.Point(centre).buffer(radius_fraction * self.pitch), *self.size
                )
                pixels[inside] = fill[inside]
        return pixels

    def frame(self, areas, shift=(0, 0), turn=0.0, zoom=1.0) -> tuple[np.ndarray, np.ndarray]:
        """The pixels and each pot's id on its plant, as a camera moved so would see them."""
        pixels, ids = self.ground.copy(), np.zeros(self.size[::-1], np.uint16)
        rows, columns = np.indices(ids.shape)
        shading = 1 + 0.08 * np.sin(rows / 9) * np.cos(columns / 13)
        for index, area in enumerate(np.broadcast_to(areas, len(self.pot_centres))):
            if area:
                outline = build_plant_outline(self.habit, area, 37 * index)
                inside = rasterize(
                    affinity.translate(outline, *self.plant_centres[index]), *self.size
                )
                pixels[inside] = shading[inside, None] * (62 + index % 3 * 8, 142, 52)
                ids[inside] = index + 1
        transform = cv2.getRotationMatrix2D(tuple(np.divide(self.size, 2)), turn, zoom)
        transform[:, 2] += shift
        pixels = cv2.warpAffine(pixels, transform, self.size, borderMode=cv2.BORDER_REPLICATE)
        ids = cv2.warpAffine(ids, transform, self.size, flags=cv2.INTER_NEAREST)
        return cv2.GaussianBlur(pixels, (0, 0), 0.5).clip(0, 255).astype(np.uint8), ids


def frame_name(day: float, suffix: str = ".jpg") -> str:
    return f"{START + timedelta(days=day):%Y-%m-%d_%H-%M}{suffix}"


def write_series(directory: Path, tray: Tray, areas_by_day: dict, suffix: str = ".jpg") -> Path:
    directory.mkdir(parents=True, exist_ok=True)
    for day, areas in areas_by_day.items():
        Image.fromarray(tray.frame(areas)[0]).save(directory / frame_name(day, suffix), quality=92)
    return directory
