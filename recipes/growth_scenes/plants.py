"""Drawn plants of several habits, and photographed ones cut out and pasted."""

from dataclasses import dataclass

import cv2
import numpy as np

from .canvas import (
    UNCOUNTED,
    build_curve,
    build_ribbon,
    build_superellipse,
    convert_hsv,
    draw_log_uniform,
    draw_noise,
    shade_colour,
)

LEAF_AXIS = np.linspace(0, 1, 40)


def draw_leaf_colour(rng):
    kind = rng.random()
    if kind < 0.1:  # Purple or red.
        return convert_hsv(rng.uniform(270, 372), rng.uniform(0.25, 0.7), rng.uniform(0.18, 0.6))
    if kind < 0.17:  # Yellow.
        return convert_hsv(rng.uniform(45, 70), rng.uniform(0.4, 0.85), rng.uniform(0.45, 0.85))
    if kind < 0.24:  # Brown.
        return convert_hsv(rng.uniform(18, 42), rng.uniform(0.4, 0.8), rng.uniform(0.25, 0.65))
    if kind < 0.4:  # Pale, or brightly lit.
        return convert_hsv(rng.uniform(70, 125), rng.uniform(0.22, 0.55), rng.uniform(0.55, 0.95))
    return convert_hsv(
        rng.triangular(68, 100, 155), rng.uniform(0.35, 0.85), rng.uniform(0.22, 0.8)
    )


@dataclass
class Species:
    """What the leaves of one plant have in common."""

    colour: np.ndarray
    breadth: float
    base: float
    tip: float
    stalk: float
    teeth: float
    veins: float
    relief: float
    ageing: float

    @classmethod
    def random(cls, rng):
        return cls(
            colour=draw_leaf_colour(rng),
            breadth=rng.uniform(0.16, 0.52),
            base=rng.uniform(0.4, 1.3),
            tip=rng.triangular(0.35, 0.45, 1.0),
            stalk=rng.uniform(0, 0.5),
            teeth=rng.uniform(0.05, 0.25) * (rng.random() < 0.3),
            veins=rng.uniform(0, 0.4) * (rng.random() < 0.75),
            relief=rng.uniform(0.02, 0.17),
            ageing=rng.random() * (rng.random() < 0.3),
        )


def paint_leaf(canvas, species, start, angle, length, bend, label=None):
    rng = canvas.rng
    path = build_curve(start, angle, length, bend)
    blade = np.clip((LEAF_AXIS - species.stalk) / (1 - species.stalk), 0, 1)
    profile = blade**species.base * (1 - blade) ** species.tip
    widest = species.breadth * length * (1 - species.stalk) * rng.uniform(0.7, 1.1)
    widths = widest * profile / profile.max() * (1 - species.teeth * (np.arange(40) % 3) / 2)
    stalk_width = max(min(length * rng.uniform(0.012, 0.035), widest), 0.4)
    outline = build_ribbon(path, np.maximum(widths, stalk_width * (blade < 0.5)))
    colour = species.colour * rng.uniform(0.8, 1.15) * rng.normal(1, 0.03, 3)
    if rng.random() < species.ageing:
        colour = convert_hsv(rng.uniform(35, 62), rng.uniform(0.45, 0.8), rng.uniform(0.45, 0.8))

    def add_veins(colours, corner):
        shade = np.ones(colours.shape[:2], np.float32)
        rib, rim = (path - corner).astype(np.int32), (outline - corner).astype(np.int32)
        cv2.fillPoly(shade, [np.vstack([rib, rim[40:]])], 1 + rng.normal(0, species.relief))
        sides = [np.array([rib[k], rim[j]]) for k in range(8, 34, 5) for j in (k + 5, 74 - k)]
        cv2.polylines(shade, sides, False, 1 + species.veins / 2, max(int(length / 150), 1))
        cv2.polylines(shade, [rib], False, 1 + species.veins, max(int(stalk_width), 1))
        cv2.polylines(shade, [rim], True, rng.normal(1, species.relief), max(int(length / 50), 1))
        shade = cv2.GaussianBlur(shade, (0, 0), min(0.5 + length / 150, 2))
        shade += draw_noise(rng, max(length / 40, 1.5), shade.shape) * rng.uniform(0, 0.05)
        colours *= shade_colour((1, 1, 1), shade)
        if rng.random() < 0.2:
            gloss = np.maximum(draw_noise(rng, max(length / 4, 2), shade.shape) - 0.4, 0)
            colours += shade_colour((rng.uniform(15, 60),) * 3, gloss)
        return colours

    height = min(length * 0.04, 8)
    label = label or canvas.allocate_label()
    canvas.paint(
        outline, colour, label=label, relief=species.relief, height=height, texture=add_veins
    )


def paint_rosette(canvas, species, centre, radius):
    rng = canvas.rng
    count = rng.integers(2, 5) if radius < 16 or rng.random() < 0.2 else rng.integers(5, 22)
    angle, falloff = rng.uniform(0, 7), rng.uniform(1.2, 3)
    for index in range(count):
        angle += (np.pi if count < 5 and index % 2 else 2.4) + rng.normal(0, 0.15)
        length = radius * (1 - 0.92 * (index / count) ** falloff) * rng.uniform(0.8, 1)
        paint_leaf(canvas, species, centre, angle, length, rng.normal(0, 0.3))


def paint_palmate(canvas, species, centre, radius):
    """Narrow leaflets in fans, as hemp and lupins have."""
    rng = canvas.rng
    species.breadth, species.stalk = rng.uniform(0.09, 0.2), rng.uniform(0, 0.08)
    species.base, species.tip = rng.uniform(0.7, 1.2, 2)
    first, fingers = rng.uniform(0, 7), rng.integers(0, 3)
    for index in range(rng.integers(3, 8)):
        angle = first + index * np.pi + index // 2 * np.pi / 2 + rng.normal(0, 0.2)
        length = radius * 0.9**index
        stalk = build_curve(centre, angle, length * rng.uniform(0.05, 0.35), 0)
        canvas.paint(build_ribbon(stalk, max(radius * 0.012, 0.4)), species.colour, label=UNCOUNTED)
        for finger in sorted(range(-fingers, fingers + 1), key=abs, reverse=True):
            size = length * (0.75 - 0.14 * abs(finger))
            heading, bend = angle + finger * 0.6, rng.normal(0, 0.2)
            paint_leaf(canvas, species, stalk[-1], heading, size, bend, UNCOUNTED)


def paint_shoot(canvas, species, centre, radius):
    """A stem with leaves, from the side."""
    rng = canvas.rng
    stem = build_curve(centre + np.array([0, radius]), -np.pi / 2, radius * 1.5, rng.normal(0, 0.6))
    width = max(radius * draw_log_uniform(rng, 0.012, 0.07), 0.5)
    pale = species.colour * 0.75 + rng.uniform(0, 70)
    canvas.paint(
        build_ribbon(stem, width * (1.2 - 0.4 * LEAF_AXIS)), pale, label=UNCOUNTED, relief=0.12
    )
    species.breadth *= rng.uniform(0.2, 1)
    for index in range(rng.integers(1, 8)):
        node, side = stem[39 if index < 2 else rng.integers(8, 39)], index % 2 * 2 - 1
        angle, length = -np.pi / 2 + side * rng.uniform(0.1, 1.4), radius * rng.uniform(0.4, 1)
        paint_leaf(canvas, species, node, angle, length, side * rng.uniform(0, 1.6))


def paint_sprout(canvas, species, centre, radius):
    """Fleshy seed leaves that arch out of the ground."""
    rng = canvas.rng
    species.breadth, species.teeth = rng.uniform(0.07, 0.3), 0
    species.base, species.tip, species.veins = rng.uniform(0.2, 0.9), rng.uniform(0.2, 0.6), 0
    for _ in range(rng.integers(1, 4)):
        lean = rng.normal(0, 0.5)
        length, bend = radius * rng.uniform(0.6, 1.8), np.sign(lean) * rng.uniform(0, 2)
        paint_leaf(
            canvas, species, centre + np.array([0, radius / 2]), lean - np.pi / 2, length, bend
        )


def paint_flat_plant(canvas, species, centre, radius):
    """Round leaves without any detail: duckweed, overexposed leaves, and diagrams."""
    rng = canvas.rng
    colour = convert_hsv(rng.uniform(85, 135), rng.uniform(0.5, 0.9), rng.uniform(0.4, 0.82))
    if rng.random() < 0.4:
        radii = radius * 0.7 * np.array([1, min(rng.uniform(0.5, 1.5), 1)])
        canvas.paint(build_superellipse(centre, radii, rng.uniform(0, 3)), colour, label=UNCOUNTED)
        return
    count, breadth, first = rng.integers(2, 10), rng.uniform(0.12, 0.35), rng.uniform(0, 7)
    for angle in first + np.arange(count) * 2 * np.pi / count:
        middle = centre + radius / 2 * np.array([np.cos(angle), np.sin(angle)])
        canvas.paint(
            build_superellipse(middle, (radius / 2, radius * breadth), angle),
            colour,
            label=UNCOUNTED,
        )


def paste_plant(canvas, cutout, centre, radius):
    """Paste a photographed plant, rotated, scaled and usually recoloured."""
    rng = canvas.rng
    pixels, opacity, labels = cutout.warp(rng, centre, radius)
    if rng.random() < 0.65:
        mean = np.float32(cv2.mean(pixels, (opacity > 0.5).view(np.uint8))[:3]) + 4
        grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY) + 4
        shade = (grey / np.float32(mean @ (0.299, 0.587, 0.114))) ** rng.uniform(0.4, 1)
        pixels = shade_colour(draw_leaf_colour(rng), shade)
    canvas.paste(pixels, opacity, labels, min(radius * 0.04, 8))


def add_plants(canvas, sources, positions):
    """Add plants of one growth habit at each (centre, radius) of `positions`."""
    rng = canvas.rng
    if rng.random() < 0.45:
        cutouts = sources.plant_cutouts[rng.integers(len(sources.plant_cutouts))]
        for centre, radius in positions:
            paste_plant(canvas, cutouts[rng.integers(len(cutouts))], centre, radius)
        return
    habit = rng.choice(
        [paint_rosette, paint_palmate, paint_shoot, paint_flat_plant], p=[0.62, 0.12, 0.17, 0.09]
    )
    for centre, radius in positions:
        habit(canvas, Species.random(rng), centre, radius)
