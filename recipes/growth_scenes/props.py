"""Distractor objects, many of them green."""

import string

import cv2
import numpy as np

from .canvas import (
    SIDE,
    build_curve,
    build_rectangle,
    build_ribbon,
    build_superellipse,
    convert_hsv,
    draw_colour,
    draw_log_uniform,
    rotate_points,
    shade_colour,
)

WHITE, BLACK = convert_hsv(0, 0, 0.93), convert_hsv(0, 0, 0.08)


def draw_plastic_colour(rng):
    green = convert_hsv(rng.uniform(85, 175), rng.uniform(0.5, 1), rng.uniform(0.25, 0.85))
    vivid = convert_hsv(rng.uniform(0, 360), rng.uniform(0.6, 1), rng.uniform(0.6, 1))
    return [WHITE, BLACK, green, vivid, draw_colour(rng)][rng.integers(5)]


def paint_pots(canvas, filling):
    """One pot or a tray of them. Returns each one's centre and radius."""
    rng = canvas.rng
    radius, squareness = draw_log_uniform(rng, 35, 260), rng.choice([2, 2, 5, 12])
    terracotta = convert_hsv(18, rng.uniform(0.5, 0.7), rng.uniform(0.5, 0.8))
    colour = [BLACK * rng.uniform(0.5, 3), BLACK, terracotta, draw_plastic_colour(rng)][
        rng.integers(4)
    ]
    centres = [SIDE / 2 + rng.normal(0, 45, 2)]
    if rng.random() < 0.45:
        steps = np.arange(-4, 5) * radius * rng.uniform(2, 2.5)
        lattice = centres[0] + np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)
        centres = lattice[(np.abs(lattice - SIDE / 2) < SIDE / 2 + radius).all(axis=1)]
    rim = rng.uniform(0.04, 0.14)
    for centre in centres:
        outlines = [
            build_superellipse(centre, radius * (1 - rim * k), 0, squareness)
            for k in (0, 0.4, 1, 1.5)
        ]
        canvas.paint(outlines[0], colour + 25, relief=0.2, height=radius * 0.06)
        canvas.paint(outlines[1], colour, relief=0.1)
        canvas.paint(outlines[2], colour * 0.6)
        canvas.paint(outlines[3], filling)
    return [(centre, radius) for centre in centres]


def paint_colour_card(canvas):
    rng = canvas.rng
    centre, pitch = canvas.draw_position(), draw_log_uniform(rng, 9, 90)
    angle = rng.normal(0, 0.03) if rng.random() < 0.6 else rng.uniform(0, 3)
    counts, fill = rng.integers((3, 1), (7, 5)), rng.uniform(0.38, 0.5)
    backing = BLACK if rng.random() < 0.65 else WHITE
    canvas.paint(build_rectangle(centre, (counts / 2 + 0.2) * pitch, angle), backing, height=2)
    for cell in np.ndindex(*counts):
        middle = centre + rotate_points((np.array(cell) - (counts - 1) / 2) * pitch, angle)
        foliage = convert_hsv(rng.uniform(60, 135), rng.uniform(0.35, 0.8), rng.uniform(0.35, 0.8))
        colour = foliage if rng.random() < 0.25 else draw_plastic_colour(rng)
        canvas.paint(build_rectangle(middle, pitch * fill, angle), colour)


def paint_colour_ramp(canvas):
    """A printed strip that runs through the hues, in a frame."""
    rng = canvas.rng
    centre, step, angle = (
        canvas.draw_position(),
        draw_log_uniform(rng, 1.5, 8),
        rng.integers(4) * np.pi / 2,
    )
    half_height, first, turn = step * rng.uniform(2, 8), rng.uniform(0, 60), rng.uniform(4, 12)
    canvas.paint(
        build_rectangle(centre, (step * 11, half_height + step * 3), angle),
        draw_plastic_colour(rng),
    )
    for index in range(16):
        middle = centre + rotate_points([(index - 7.5) * step, 0], angle)
        colour = convert_hsv(first + index * turn, 0.75, 0.85)
        canvas.paint(build_rectangle(middle, (step * 0.6, half_height), angle), colour)


def paint_tag(canvas):
    """A tag or a strip of tape, with writing or a ruler's marks."""
    rng = canvas.rng
    centre, height = canvas.draw_position(), draw_log_uniform(rng, 5, 35)
    radii, angle = np.array([height * rng.uniform(1.5, 6), height]), rng.uniform(0, 7)
    colour = draw_plastic_colour(rng)
    ink = np.zeros((SIDE, SIDE), np.uint8)
    text = "".join(rng.choice(list(string.ascii_uppercase + string.digits), 9))
    text = "|" * 40 if rng.random() < 0.2 else text
    origin = (int(SIDE / 2 - radii[0] * 0.8), int(SIDE / 2 + height / 2))
    cv2.putText(ink, text, origin, cv2.FONT_HERSHEY_SIMPLEX, height / 25, 255, int(height / 12) + 1)
    move = cv2.getRotationMatrix2D((SIDE / 2, SIDE / 2), -np.degrees(angle), 1)
    move[:, 2] += centre - SIDE / 2
    written = cv2.warpAffine(ink, move, (SIDE, SIDE))[..., None] > 100
    face = np.where(written, BLACK if colour.mean() > 70 else WHITE, colour)
    canvas.paint(build_rectangle(centre, radii, angle), face, height=3)


def paint_cables(canvas):
    """Drip lines and wires: as thin as grass, but of one width."""
    rng = canvas.rng
    start, width = canvas.draw_position(), draw_log_uniform(rng, 0.8, 7)
    for _ in range(rng.integers(1, 4)):
        colour = draw_plastic_colour(rng)
        is_green = colour.argmax() == 1 and np.ptp(colour) > 30
        length = 900 if is_green else draw_log_uniform(rng, 70, 700)
        path = build_curve(
            start, rng.uniform(0, 7), length, rng.normal(0, 0.4 if is_green else 2.5)
        )
        path += (start - path[20]) * is_green
        canvas.paint(build_ribbon(path, width), colour * 0.75, relief=0.1, height=2)
        canvas.paint(build_ribbon(path, width * 0.4), colour + 25, relief=0.15)


def paint_seeds(canvas):
    """Seeds, clay pellets and fertiliser."""
    rng = canvas.rng
    size = draw_log_uniform(rng, 2, 26)
    colour = convert_hsv(rng.uniform(18, 46), rng.uniform(0.3, 0.8), rng.uniform(0.4, 0.9))
    for _ in range(rng.integers(1, 14)):
        radii = size * rng.uniform(0.5, 1.2) * np.array([1, rng.uniform(0.45, 1)])
        outline = build_superellipse(
            canvas.draw_position(), radii, rng.uniform(0, 3), rng.uniform(1.7, 3)
        )
        canvas.paint(outline, colour * rng.uniform(0.8, 1.1), relief=0.18, height=size * 0.2)


def paint_hardware(canvas):
    """Panels, slots, screws, marker discs and lamps, often in rows."""
    rng = canvas.rng
    for _ in range(rng.integers(2, 9)):
        colour = convert_hsv(rng.uniform(0, 360), rng.uniform(0, 0.18), rng.uniform(0.03, 1))
        if rng.random() < 0.3:
            colour = convert_hsv(rng.uniform(175, 420), rng.uniform(0.4, 1), rng.uniform(0.4, 1))
        radii = np.array([draw_log_uniform(rng, 3, 110), draw_log_uniform(rng, 3, 40)])
        centre, step = canvas.draw_position(), rng.normal(0, 2 * radii.min() + 8, 2)
        angle, squareness = rng.uniform(0, 3) * (rng.random() < 0.5), rng.choice([2, 5, 30])
        for index in range(rng.choice([1, 1, 3, 6])):
            middle = centre + step * index
            canvas.paint(
                build_superellipse(middle, radii, angle, squareness), colour, relief=0.1, height=1.5
            )
            if squareness == 2:
                canvas.paint(build_superellipse(middle, radii * 0.4, angle), colour * 0.4)


def paint_tubes(canvas):
    """Hoses, stakes and caps with a cylinder's shading, which enter from outside the frame."""
    rng = canvas.rng
    width, colour = draw_log_uniform(rng, 5, 40), draw_distractor_colour(rng)
    path = build_curve(canvas.draw_position(), rng.uniform(0, 7), 600, rng.normal(0, 0.5))
    for fraction in np.linspace(1, 0.2, 5):
        canvas.paint(build_ribbon(path, width * fraction), colour * (1.15 - 0.45 * fraction**2))


def draw_distractor_colour(rng):
    hue = rng.uniform(40, 180) if rng.random() < 0.65 else rng.uniform(0, 360)
    return convert_hsv(hue, rng.uniform(0.35, 0.95), rng.uniform(0.15, 0.85))


def paste_objects(canvas, cutouts):
    """Paste photographed objects, most of them recoloured green or yellow."""
    rng = canvas.rng
    for _ in range(rng.integers(1, 4)):
        cutout = cutouts[rng.integers(len(cutouts))]
        pixels, opacity, labels = cutout.warp(
            rng, canvas.draw_position(), draw_log_uniform(rng, 15, 110)
        )
        if rng.random() < 0.75:
            grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY) + 4
            shade = grey / np.float32(cv2.mean(grey, (opacity > 0.5).view(np.uint8))[0] + 4)
            pixels = shade_colour(draw_distractor_colour(rng), shade ** rng.uniform(0.3, 0.8))
        canvas.paste(pixels, opacity, labels * 0, 3)


def add_props(canvas, sources):
    """Add props, and sometimes defocus everything that has been painted."""
    rng = canvas.rng
    probabilities = {
        paint_hardware: 0.4,
        paint_colour_card: 0.22,
        paint_colour_ramp: 0.06,
        paint_tag: 0.25,
        paint_cables: 0.25,
        paint_seeds: 0.25,
        paint_tubes: 0.2,
    }
    for add_prop, probability in probabilities.items():
        if rng.random() < probability:
            add_prop(canvas)
    if rng.random() < 0.35:
        paste_objects(canvas, sources.object_cutouts)
    if rng.random() < 0.25:
        canvas.pixels = cv2.GaussianBlur(canvas.pixels, (0, 0), draw_log_uniform(rng, 1, 4))
