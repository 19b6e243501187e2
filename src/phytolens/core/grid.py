"""Pixel windows, and the georeference of a pixel grid."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import ArrayLike
from pyproj import CRS, Geod, Transformer

LON_LAT = "OGC:CRS84"
IDENTITY = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0)
_WGS84 = Geod(ellps="WGS84")


class Window(NamedTuple):
    """A rectangle of whole pixels, in the order of a box. Right and bottom are exclusive."""

    left: int
    top: int
    right: int
    bottom: int

    @classmethod
    def from_points(cls, points: ArrayLike) -> Window:
        """The smallest window that contains the (N, 2) `points`."""
        array = np.asarray(points)
        low, high = np.floor(array.min(axis=0)), np.ceil(array.max(axis=0))
        return cls(int(low[0]), int(low[1]), int(high[0]), int(high[1]))

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def height(self) -> int:
        return self.bottom - self.top

    @property
    def is_empty(self) -> bool:
        return self.width <= 0 or self.height <= 0

    @property
    def corners(self) -> np.ndarray:
        return np.array(self, float)[[[0, 1], [2, 1], [2, 3], [0, 3]]]

    def buffer(self, margin: int) -> Window:
        left, top, right, bottom = self
        return Window(left - margin, top - margin, right + margin, bottom + margin)

    def intersection(self, other: Window) -> Window:
        left, top = max(self.left, other.left), max(self.top, other.top)
        return Window(left, top, min(self.right, other.right), min(self.bottom, other.bottom))

    def intersects(self, other: Window) -> bool:
        return not self.intersection(other).is_empty

    def shifted(self, x: int, y: int) -> Window:
        return Window(self.left + x, self.top + y, self.right + x, self.bottom + y)

    def slices_in(self, outer: Window) -> tuple[slice, slice]:
        """This window's rows and columns in an array that spans `outer`."""
        rows = slice(self.top - outer.top, self.bottom - outer.top)
        return rows, slice(self.left - outer.left, self.right - outer.left)


@dataclass(frozen=True)
class Grid:
    """A raster's size and georeference. Pixel (0, 0) is the first pixel's outer corner, y down."""

    width: int
    height: int
    transform: tuple[float, ...] = IDENTITY
    """(a, b, c, d, e, f), with x = a column + b row + c and y = d column + e row + f."""
    crs: str | None = None
    """As WKT."""
    stated_gsd: float | None = None
    """The user's GSD in m/pixel; used only without a CRS."""

    @property
    def window(self) -> Window:
        return Window(0, 0, self.width, self.height)

    @property
    def is_georeferenced(self) -> bool:
        return self.transform != IDENTITY

    @property
    def is_on_earth(self) -> bool:
        """Whether the CRS has a geodetic datum, which a local CRS lacks."""
        return self.crs is not None and parse_crs(self.crs).geodetic_crs is not None

    @cached_property
    def pixel_size(self) -> tuple[float, float] | None:
        """A central pixel's width and height in ground metres, if known."""
        metres = self.compute_metric_jacobian((self.width / 2, self.height / 2))
        if metres is None:
            return None
        width, height = np.hypot(*metres)
        return float(width), float(height)

    @property
    def gsd(self) -> float | None:
        """Ground sample distance in m/pixel, if known."""
        return None if self.pixel_size is None else float(np.sqrt(np.prod(self.pixel_size)))

    def to_map(self, pixels: ArrayLike) -> np.ndarray:
        """Map coordinates of (..., 2) pixel coordinates."""
        return apply_affine(np.reshape(self.transform, (2, 3)), pixels)

    def to_pixels(self, points: ArrayLike) -> np.ndarray:
        """Pixel coordinates of (..., 2) map coordinates."""
        matrix = np.reshape(self.transform, (2, 3))
        inverse = np.column_stack([np.linalg.inv(matrix[:, :2]), np.zeros(2)])
        return apply_affine(inverse, np.asarray(points) - matrix[:, 2])

    def to_lon_lat(self, pixels: ArrayLike) -> np.ndarray:
        """WGS 84 longitudes and latitudes of pixel coordinates; NaN where they are unknown."""
        if not self.is_on_earth:
            return np.full(np.shape(pixels), np.nan)
        return reproject(self.to_map(pixels), self.crs, LON_LAT)

    def to_grid(self, other: Grid, pixels: ArrayLike) -> np.ndarray:
        """Convert pixel coordinates to another grid's."""
        return other.to_pixels(reproject(self.to_map(pixels), self.crs, other.crs))

    def shapes_to_map(self, shapes: np.ndarray) -> np.ndarray:
        return shapely.transform(shapes, self.to_map)

    def shapes_to_pixels(self, shapes: np.ndarray) -> np.ndarray:
        return shapely.transform(shapes, self.to_pixels)

    def compute_metric_jacobian(self, pixel: ArrayLike) -> np.ndarray | None:
        """The 2×2 matrix from steps in pixels near `pixel` to true ground metres, if known."""
        if self.crs is None:
            return None if self.stated_gsd is None else np.eye(2) * self.stated_gsd
        if not self.is_on_earth:
            unit = parse_crs(self.crs).axis_info[0].unit_conversion_factor
            return np.reshape(self.transform, (2, 3))[:, :2] * unit
        step = 8.0
        lon, lat = self.to_lon_lat(
            np.asarray(pixel) + step * np.array([[0, 0], [0, 0], [1, 0], [0, 1]])
        ).T
        azimuth, _, distance = _WGS84.inv(lon[:2], lat[:2], lon[2:], lat[2:])
        angle = np.radians(azimuth)
        return np.stack([np.sin(angle), np.cos(angle)]) * distance / step

    def pixel_area_at(self, pixel: ArrayLike) -> float:
        """True square metres of a pixel near `pixel`; NaN if unknown."""
        metres = self.compute_metric_jacobian(pixel)
        return np.nan if metres is None else float(abs(np.linalg.det(metres)))

    def scaled(self, x_scale: float, y_scale: float) -> Grid:
        """The same extent with `x_scale` and `y_scale` times as many pixels."""
        a, b, c, d, e, f = self.transform
        return Grid(
            max(1, round(self.width * x_scale)),
            max(1, round(self.height * y_scale)),
            (a / x_scale, b / y_scale, c, d / x_scale, e / y_scale, f),
            self.crs,
            None if self.stated_gsd is None else self.stated_gsd / (x_scale * y_scale) ** 0.5,
        )


def apply_affine(matrix: np.ndarray, points: ArrayLike) -> np.ndarray:
    """A 2×3 matrix applied to (..., 2) points; without BLAS, whose sums vary with its threads."""
    array = np.asarray(points, dtype=np.float64)
    return array[..., :1] * matrix[:, 0] + array[..., 1:] * matrix[:, 1] + matrix[:, 2]


def reproject(points: ArrayLike, source: str | None, target: str | None) -> np.ndarray:
    """(..., 2) points as x and y in another CRS; unchanged if either CRS is unknown."""
    points = np.asarray(points, dtype=np.float64)
    if source is None or target is None or source == target:
        return points
    x, y = points.reshape(-1, 2).T
    return np.column_stack(_get_transformer(source, target).transform(x, y)).reshape(points.shape)


@lru_cache(maxsize=256)
def parse_crs(text: str) -> CRS:
    return CRS.from_user_input(text)


@lru_cache(maxsize=256)
def _get_transformer(source: str, target: str) -> Transformer:
    return Transformer.from_crs(parse_crs(source).to_2d(), parse_crs(target).to_2d(), True)
