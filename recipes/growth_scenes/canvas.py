"""An image and its leaf labels, painted together, and random textures and shapes."""

import colorsys

import cv2
import numpy as np

SIDE = 384
UNCOUNTED = 1
"""The label of plant pixels whose leaf is unknown. 0 is background, and leaves start at 2."""


def draw_log_uniform(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def convert_hsv(hue_deg, saturation, value):
    return np.float32(colorsys.hsv_to_rgb(hue_deg / 360 % 1, saturation, value)) * 255


def draw_colour(rng):
    return convert_hsv(rng.uniform(0, 360), rng.random() ** 1.5, rng.uniform(0.05, 1))


def draw_noise(rng, cell, shape=(SIDE, SIDE)):
    """Smooth noise of about unit spread, whose blobs are `cell` pixels wide."""
    coarse = rng.standard_normal([int(side / cell) + 2 for side in shape], dtype=np.float32)
    return cv2.resize(coarse, shape[::-1], interpolation=cv2.INTER_CUBIC)


def draw_fractal_noise(rng, finest, octaves=3, shape=(SIDE, SIDE)):
    layers = [draw_noise(rng, finest * 2.7**k, shape) * rng.uniform(0.3, 1) for k in range(octaves)]
    return sum(layers) / np.float32(np.sqrt(octaves) * 0.65)


def shade_colour(colour, shade):
    """One colour times a field of brightness."""
    return cv2.merge([shade * float(channel) for channel in colour])


def rotate_points(points, angle):
    cos, sin = np.cos(angle), np.sin(angle)
    return np.asarray(points) @ np.array([[cos, sin], [-sin, cos]])


def build_superellipse(centre, radii, angle=0.0, squareness=2.0):
    """An ellipse, which turns into a rectangle as `squareness` grows."""
    around = np.linspace(0, 2 * np.pi, 56, endpoint=False)
    circle = np.stack([np.cos(around), np.sin(around)], axis=1)
    return (
        rotate_points(np.sign(circle) * np.abs(circle) ** (2 / squareness) * radii, angle) + centre
    )


def build_rectangle(centre, radii, angle=0.0):
    return rotate_points(np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * radii, angle) + centre


def build_curve(start, angle, length, bend, count=40):
    """Points along a path that turns by `bend` radians in all."""
    headings = angle + bend * np.linspace(0, 1, count - 1) ** 1.5
    steps = np.stack([np.cos(headings), np.sin(headings)], axis=1) * length / (count - 1)
    return np.vstack([[0, 0], np.cumsum(steps, axis=0)]) + start


def build_ribbon(path, half_widths):
    """The polygon around a path: out along one side and back along the other."""
    along = np.gradient(path, axis=0)
    across = along[:, ::-1] * (1, -1) / (np.hypot(*along.T)[:, None] + 1e-9)
    offset = across * np.reshape(half_widths, (-1, 1))
    return np.vstack([path + offset, (path - offset)[::-1]])


class Canvas:
    def __init__(self, rng, pixels):
        self.rng = rng
        self.pixels = np.ascontiguousarray(pixels, np.float32)
        self.labels = np.zeros((SIDE, SIDE), np.uint16)
        self.last_label = UNCOUNTED
        self.shadow_offset = rng.normal(0, 1, 2)
        self.shadow_depth = rng.uniform(0, 0.6)

    @property
    def plant(self):
        return (self.labels > 0).view(np.uint8)

    def allocate_label(self):
        self.last_label += 1
        return self.last_label

    def paint(self, polygon, fill, *, label=0, relief=0.0, height=0.0, texture=None):
        """Fill a polygon with a colour or with a full-size image.

        `relief` shades it, `height` in pixels casts a shadow, and `texture(colours, corner)`
        may change its colours before they are laid down.
        """
        reach = int(height * 4) + 2
        left, top = np.clip(polygon.min(axis=0) - reach, 0, SIDE).astype(int)
        right, bottom = np.clip(polygon.max(axis=0) + reach, 0, SIDE).astype(int)
        if right - left < 2 or bottom - top < 2:
            return
        window, corner = np.s_[top:bottom, left:right], np.array([left, top])
        mask = self._rasterise(polygon - corner, (bottom - top, right - left))
        if height >= 0.5:
            cast = self._rasterise(polygon - corner + self.shadow_offset * height, mask.shape)
            cast = cv2.blur(cast.astype(np.float32), (int(height * 2) + 1,) * 2)
            self.pixels[window] *= shade_colour((1, 1, 1), 1 - np.float32(self.shadow_depth) * cast)
        if np.ndim(fill) == 3:
            colours = fill[window]
        else:
            shade = np.ones(mask.shape, np.float32)
            if relief:
                size = np.ptp(polygon, axis=0).max()
                shade += float(relief) * draw_noise(self.rng, max(size / 2, 3), mask.shape)
            colours = shade_colour(fill, shade)
        if texture is not None:
            colours = texture(colours, corner)
        np.copyto(self.pixels[window], colours, where=mask[..., None].view(bool))
        np.copyto(self.labels[window], label, where=mask.view(bool), casting="unsafe")

    def paste(self, pixels, opacity, labels, shadow_height):
        """Composite a full-size layer, which casts a shadow of `shadow_height` pixels."""
        cast = np.roll(opacity, (self.shadow_offset * shadow_height).astype(int), (1, 0))
        shadow = cv2.blur(cast, (7, 7)) * np.float32(self.shadow_depth)
        self.pixels *= shade_colour((1, 1, 1), 1 - shadow)
        self.blend(pixels, opacity)
        inside = opacity > 0.5
        labels = np.where(labels > UNCOUNTED, labels + self.last_label, labels)
        self.labels[inside] = labels[inside]
        self.last_label = max(self.last_label, int(labels.max()))

    def blend(self, colours, opacity):
        opacity = np.ascontiguousarray(opacity, np.float32)
        self.pixels = cv2.blendLinear(colours, self.pixels, opacity, 1 - opacity)

    def draw_position(self):
        return self.rng.uniform(0, SIDE, 2)

    @staticmethod
    def _rasterise(polygon, shape):
        points = np.round(polygon * 8).astype(np.int32)
        return cv2.fillPoly(np.zeros(shape, np.uint8), [points], 1, shift=3)
