"""What plants stand on: soil, gravel, benches, mesh, and the moss that grows there."""

import cv2
import numpy as np

from .canvas import (
    SIDE,
    convert_hsv,
    draw_colour,
    draw_fractal_noise,
    draw_log_uniform,
    draw_noise,
    shade_colour,
)


def draw_soil_colour(rng):
    return convert_hsv(
        rng.uniform(10, 45), rng.uniform(0.05, 0.55), draw_log_uniform(rng, 0.1, 0.6)
    )


def scatter_grains(rng, pixels, colour, count, size, slenderness):
    """Grains of perlite, gravel or bark, each with its shadow."""
    corners = np.linspace(0, 2 * np.pi, 6, endpoint=False) + rng.uniform(0, 0.9, (count, 6))
    sizes = size * rng.lognormal(0, 0.45, (count, 1))
    grains = sizes * (np.cos(corners) * slenderness + 1j * np.sin(corners))
    grains *= np.exp(1j * rng.uniform(0, 7, (count, 1)))
    points = np.stack([grains.real, grains.imag], axis=-1) + rng.uniform(0, SIDE, (count, 1, 2))
    shadows = (points + rng.normal(0, size * 0.3, 2)).astype(np.int32)
    colours = colour * rng.uniform(0.5, 1.3, (count, 1)) * rng.normal(1, 0.03, (count, 3))
    dark = (colour * rng.uniform(0.15, 0.6)).tolist()
    for grain, shadow, fill in zip(points.astype(np.int32), shadows, colours.tolist(), strict=True):
        cv2.fillConvexPoly(pixels, shadow, dark)
        cv2.fillConvexPoly(pixels, grain, fill)


def render_soil(rng, photos):
    if rng.random() < 0.6:
        photo = np.rot90(photos[rng.integers(len(photos))], rng.integers(4))
        side = int(len(photo) * rng.uniform(0.6, 1))
        top, left = rng.integers(0, len(photo) - side + 1, 2)
        pixels = cv2.resize(photo[top : top + side, left : left + side], (SIDE, SIDE))
        pixels = pixels.astype(np.float32)
        if rng.random() < 0.6:
            pixels *= draw_soil_colour(rng) / np.float32(cv2.mean(pixels)[:3])
    else:
        rough = draw_fractal_noise(rng, draw_log_uniform(rng, 1.3, 6)) * rng.uniform(0.03, 0.45)
        pixels = shade_colour(draw_soil_colour(rng), np.exp(rough))
    if rng.random() < 0.35:
        bark = convert_hsv(rng.uniform(15, 45), rng.uniform(0.15, 0.55), rng.uniform(0.2, 0.65))
        scatter_grains(rng, pixels, bark, rng.integers(30, 600), draw_log_uniform(rng, 1.2, 6), 3)
    if rng.random() < 0.55:
        perlite = convert_hsv(rng.uniform(25, 65), rng.uniform(0, 0.5), rng.uniform(0.5, 0.9))
        scatter_grains(
            rng, pixels, perlite, rng.integers(20, 500), draw_log_uniform(rng, 0.8, 5), 1.2
        )
    return pixels * shade_colour((1, 1, 1), 1 + draw_noise(rng, 2.5) * rng.uniform(0, 0.12))


def render_gravel(rng, photos):
    colour = convert_hsv(rng.uniform(15, 70), rng.uniform(0, 0.3), rng.uniform(0.45, 0.95))
    pixels = shade_colour(
        colour, 1 + draw_fractal_noise(rng, draw_log_uniform(rng, 1.5, 5)) * rng.uniform(0.03, 0.2)
    )
    scatter_grains(rng, pixels, colour, rng.integers(100, 1000), draw_log_uniform(rng, 1.5, 9), 1.3)
    return pixels


def render_bench(rng, photos):
    """Paper, cloth, plastic or brushed metal, which often has a green tinge."""
    metal = convert_hsv(rng.uniform(50, 190), rng.uniform(0, 0.2), rng.uniform(0.15, 0.85))
    choices = [
        draw_colour(rng),
        metal,
        metal,
        convert_hsv(0, 0, 1),
        convert_hsv(0, 0, 0.03),
        draw_soil_colour(rng),
    ]
    streaks = cv2.resize(draw_noise(rng, 4, (SIDE, rng.integers(8, 200))), (SIDE, SIDE))
    shade = draw_noise(rng, 200) * rng.uniform(0, 0.2) + streaks * rng.uniform(0, 0.05)
    shade += draw_fractal_noise(rng, 5) * rng.uniform(0, 0.06)
    return shade_colour(choices[rng.integers(6)], 1 + shade * (rng.random() < 0.85))


def render_mesh(rng, photos):
    """Netting, perforated sheet or slats, over soil."""
    rows, columns = np.ogrid[:SIDE, :SIDE]
    pitch, angle = (
        draw_log_uniform(rng, 5, 50) / (2 * np.pi),
        rng.uniform(0, 3) * (rng.random() < 0.5),
    )
    first = np.cos(np.float32((columns * np.cos(angle) + rows * np.sin(angle)) / pitch))
    second = np.cos(np.float32((rows * np.cos(angle) - columns * np.sin(angle)) / pitch))
    holes = first + second * (rng.random() < 0.75) > rng.uniform(-0.5, 0.8)
    return np.where(holes[..., None], render_soil(rng, photos) * 0.6, render_bench(rng, photos))


def render_ground(rng, photos):
    return rng.choice(
        [render_soil, render_gravel, render_bench, render_mesh], p=[0.36, 0.18, 0.38, 0.08]
    )(rng, photos)


def add_moss(rng, pixels):
    """Patches of moss, which is grainy and ragged, or of algae, which the soil shows through."""
    patches = draw_noise(rng, draw_log_uniform(rng, 25, 160)) + 0.4 * draw_fractal_noise(
        rng, draw_log_uniform(rng, 2, 5)
    )
    cover = np.clip((patches - rng.uniform(-0.3, 1.2)) * rng.uniform(0.8, 4), 0, 1)
    colour = convert_hsv(rng.uniform(62, 125), rng.uniform(0.4, 0.85), rng.uniform(0.18, 0.55))
    if rng.random() < 0.5:
        shade = np.exp(
            draw_fractal_noise(rng, draw_log_uniform(rng, 1.2, 3.5), 2) * rng.uniform(0.15, 0.4)
        )
    else:
        shade = (pixels[..., 1] + 5) / (pixels[..., 1].mean() + 5)
        cover *= rng.uniform(0.4, 0.9)
    return cv2.blendLinear(shade_colour(colour, shade), pixels, cover, 1 - cover)
