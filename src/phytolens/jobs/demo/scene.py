"""A synthetic orthophoto of open woodland, with the outline of every tree."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import rasterio
import shapely

from phytolens.core.grid import Grid, parse_crs
from phytolens.core.masks import trace_outline
from phytolens.core.objects import Objects
from phytolens.formats.tables import TableWriter

GSD = 0.1
_CRS = "EPSG:32632"
_CORNER = (500_000.0, 5_400_000.0)
_SUN = np.array([-0.36, -0.42, 0.83], np.float32)
"""Towards the sun, with x right, y down and z up."""
_SHADE = np.array([0.36, 0.41, 0.5], np.float32)
_BROADLEAF_COLOURS = ((104, 134, 70), (122, 146, 78), (90, 122, 72), (134, 150, 88))
_CONIFER_COLOURS = ((84, 116, 80), (98, 124, 84))


@dataclass(frozen=True, eq=False)
class Scene:
    pixels: np.ndarray
    trees: Objects
    """Each crown's outline as visible from above."""
    grid: Grid

    def write(self, path: Path) -> None:
        """Save the image as a GeoTIFF."""
        grid = self.grid
        layout = (grid.width, grid.height, 3, grid.crs, rasterio.Affine(*grid.transform), "uint8")
        with rasterio.open(path, "w", "GTiff", *layout, tiled=True, compress="deflate") as raster:
            raster.write(np.moveaxis(self.pixels, 2, 0))

    def write_trees(self, path: Path, image_path: str) -> None:
        """Save the trees' boxes as a DeepForest CSV."""
        columns = ("image_path", "xmin", "ymin", "xmax", "ymax", "label")
        with TableWriter(path, columns) as table:
            for box in self.trees.boxes.tolist():
                table.write(dict(zip(columns, (image_path, *box, "Tree"), strict=True)))


def draw_scene(width: int = 1400, height: int = 800, seed: int = 0) -> Scene:
    """Draw a scene of that many pixels, each of `GSD` metres."""
    random = np.random.default_rng(seed)
    track = _compute_track_distances(random, width, height)
    colours = _draw_ground(random, track)
    heights = np.zeros((height, width), np.float32)
    owners = np.zeros((height, width), np.int32)
    windows = []
    for number, (x, y, radius) in enumerate(_sample_trees(random, track), start=1):
        surface, leaves = _draw_tree(random, radius)
        half_side = len(surface) // 2
        window = np.s_[y - half_side : y + half_side + 1, x - half_side : x + half_side + 1]
        on_top = surface > heights[window]
        heights[window][on_top] = surface[on_top]
        colours[window][on_top] = leaves[on_top]
        owners[window][on_top] = number
        windows.append((window, (x - half_side, y - half_side)))
    outlines = [
        _trace_largest_part(owners[window] == number, corner)
        for number, (window, corner) in enumerate(windows, start=1)
    ]
    transform = (GSD, 0.0, _CORNER[0], 0.0, -GSD, _CORNER[1])
    grid = Grid(width, height, transform, parse_crs(_CRS).to_wkt())
    return Scene(_render(random, colours, heights), Objects.from_outlines(outlines), grid)


def _generate_noise(
    random: np.random.Generator, shape: tuple[int, ...], *sizes: float
) -> np.ndarray:
    """Smooth noise of about unit variance, with features of these sizes in pixels."""
    total = np.zeros(shape, np.float32)
    for size in sizes:
        coarse = random.standard_normal([int(side / size) + 2 for side in shape], np.float32)
        total += cv2.resize(coarse, shape[::-1], interpolation=cv2.INTER_CUBIC)
    return total / np.float32(len(sizes) ** 0.5)


def _compute_track_distances(random: np.random.Generator, width: int, height: int) -> np.ndarray:
    y, x = np.ogrid[:height, :width]
    middle = height * (0.8 - 0.45 * x / width) + 45 * np.sin(x / 190 + random.uniform(0, 6))
    return np.abs(y - middle).astype(np.float32)


def _draw_ground(random: np.random.Generator, track: np.ndarray) -> np.ndarray:
    def blend(base: np.ndarray, colour: tuple[int, int, int], weight: np.ndarray) -> np.ndarray:
        return base + (np.array(colour, np.float32) - base) * np.clip(weight, 0, 1)[..., None]

    shape = track.shape
    dry_grass = np.array([186, 172, 134], np.float32)
    ground = blend(
        dry_grass, (148, 152, 104), 0.45 + 0.3 * _generate_noise(random, shape, 260, 110, 35, 9)
    )
    ground = blend(
        ground, (168, 146, 122), 0.5 * _generate_noise(random, shape, 170, 50, 12) - 0.35
    )
    worn = (17 - track + 2 * _generate_noise(random, shape, 30, 6)) / 5
    ground = blend(ground, (212, 198, 174), np.minimum(worn, 0.45 + track / 9))
    return ground * (1 + 0.04 * _generate_noise(random, shape, 1.5, 3, 7))[..., None]


def _sample_trees(random: np.random.Generator, track: np.ndarray) -> list[tuple[int, int, float]]:
    """Centres and radii: in groves where crowns touch, and clear of the track and the frame."""
    height, width = track.shape
    density = _generate_noise(random, track.shape, 330)
    trees = np.empty((0, 3))
    for _ in range(width * height // 1100):
        x, y = int(random.integers(width)), int(random.integers(height))
        radius = float(np.clip(random.lognormal(np.log(28), 0.3), 15, 54))
        fits = min(x, y, width - 1 - x, height - 1 - y) > _get_half_side(radius)
        is_accepted = random.random() < 0.42 + 0.4 * density[y, x] and track[y, x] > 14 + radius
        spacing = np.hypot(*(trees[:, :2] - (x, y)).T) / (trees[:, 2] + radius)
        if fits and is_accepted and (spacing > 0.93).all():
            trees = np.vstack([trees, (x, y, radius)])
    return [(int(x), int(y), radius) for x, y, radius in trees]


def _get_half_side(radius: float) -> int:
    return int(radius * 1.2) + 2


def _draw_tree(random: np.random.Generator, radius: float) -> tuple[np.ndarray, np.ndarray]:
    """A crown's surface, in pixels above the ground and zero outside it, and its colours."""
    half_side = _get_half_side(radius)
    y, x = np.mgrid[-half_side : half_side + 1, -half_side : half_side + 1].astype(np.float32)
    is_conifer = radius < 28 and random.random() < 0.4
    if is_conifer:
        angle = np.arctan2(y, x)
        boughs = sum(np.sin(n * angle + random.uniform(0, 6)) for n in (3, 7, 11, 16))
        relative_radius = np.hypot(x, y) / (radius * (1 + 0.045 * boughs))
        surface = np.where(relative_radius < 1, radius * (3.4 - 1.7 * relative_radius), 0)
    else:
        surface = _draw_broadleaf_surface(random, radius, x, y)
    ragged = cv2.blur((surface > 0).astype(np.float32), (5, 5)) + 0.14 * _generate_noise(
        random, x.shape, 2
    )
    surface = np.where(
        (surface > 0) & (ragged > 0.6), surface + _generate_noise(random, x.shape, 2, 4), 0
    )
    colour = random.choice(_CONIFER_COLOURS if is_conifer else _BROADLEAF_COLOURS)
    texture = 1 + 0.1 * _generate_noise(random, x.shape, 1.5, 3, 8)
    return surface, (colour + random.normal(0, 3, 3)) * texture[..., None]


def _draw_broadleaf_surface(
    random: np.random.Generator, radius: float, x: np.ndarray, y: np.ndarray
) -> np.ndarray:
    """A dome of round clumps."""
    base = radius * random.uniform(1.1, 1.6) + 12
    surface = np.zeros_like(x)
    clumps = [(0.0, 0.72)]
    clumps += [(0.82 * random.random() ** 0.4, random.uniform(0.16, 0.3)) for _ in range(60)]
    for relative_radius, size in clumps:
        angle = random.uniform(0, 2 * np.pi)
        distance = np.hypot(
            x - relative_radius * radius * np.cos(angle),
            y - relative_radius * radius * np.sin(angle),
        )
        bulge = np.sqrt(np.maximum((size * radius) ** 2 - distance**2, 0))
        lift = radius * (0.85 * np.sqrt(1 - relative_radius**2) - size)
        surface = np.maximum(surface, np.where(bulge > 0, base + lift + bulge, 0))
    return surface


def _render(random: np.random.Generator, colours: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """Shade the surface with sunlight and skylight, and add lens blur and sensor noise."""
    smooth = cv2.GaussianBlur(heights, (0, 0), 0.8)
    y_slope, x_slope = (np.clip(slope, -2.5, 2.5) for slope in np.gradient(smooth))
    facing = (_SUN[2] - x_slope * _SUN[0] - y_slope * _SUN[1]) / np.sqrt(
        1 + x_slope**2 + y_slope**2
    )
    sunlight = np.where(heights > 0, np.clip(facing / _SUN[2], 0, None) * 1.15, 1)
    sunlight *= cv2.GaussianBlur(_compute_sun_visibility(heights), (0, 0), 1.1)
    lit = colours * (_SHADE + (1 - _SHADE) * sunlight[..., None])
    lit = cv2.GaussianBlur(lit, (0, 0), 0.6) + 8 + random.normal(0, 2, (*heights.shape, 1))
    return np.clip(lit, 0, 254).astype(np.uint8)


def _compute_sun_visibility(heights: np.ndarray) -> np.ndarray:
    """1 where the surface is not in shadow."""
    shadow_top = np.zeros_like(heights)
    rows, columns = heights.shape
    for rise in np.arange(4, heights.max(), 3):
        right, down = np.rint(-_SUN[:2] / _SUN[2] * rise).astype(int)
        behind = shadow_top[down:, right:]
        np.maximum(behind, heights[: rows - down, : columns - right] - rise, out=behind)
    return (shadow_top <= heights).astype(np.float32)


def _trace_largest_part(mask: np.ndarray, corner: tuple[int, int]) -> shapely.Polygon:
    largest = max(shapely.get_parts(trace_outline(mask)), key=shapely.area)
    return shapely.transform(shapely.Polygon(largest.exterior), lambda points: points + corner)
