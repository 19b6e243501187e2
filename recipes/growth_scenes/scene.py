"""Composed training scenes. Each function returns the pixels and the leaf labels."""

import cv2
import numpy as np

from . import grounds, light, plants, props
from .canvas import SIDE, Canvas, convert_hsv, draw_log_uniform


def compose_pots(rng, sources):
    """Plants in pots and trays, or on open ground."""

    def add_moss_sometimes(pixels, probability):
        return grounds.add_moss(rng, pixels) if rng.random() < probability else pixels

    canvas = Canvas(rng, add_moss_sometimes(grounds.render_ground(rng, sources.soils), 0.15))
    if rng.random() < 0.55:
        pots = props.paint_pots(
            canvas, add_moss_sometimes(grounds.render_soil(rng, sources.soils), 0.35)
        )
        size = rng.uniform(0.15, 1.3)
        positions = [
            (centre + rng.normal(0, radius * 0.12, 2), radius * size * rng.uniform(0.7, 1.2))
            for centre, radius in pots[:: len(pots) // 10 + 1]
            if rng.random() < 0.9
        ]
    else:
        size = draw_log_uniform(rng, 10, 150) if rng.random() < 0.8 else rng.uniform(150, 600)
        count = rng.integers(1, 3 if size > 100 else 7) * (rng.random() < 0.93)
        if size > 50 and rng.random() < 0.12:  # A closed canopy.
            count = int(1200 / size)
        positions = [(canvas.draw_position(), size * rng.uniform(0.6, 1.3)) for _ in range(count)]
    props.add_props(canvas, sources)
    plants.add_plants(canvas, sources, positions)
    if rng.random() < 0.08:
        props.paint_tag(canvas)
    if rng.random() < 0.25:
        light.add_reflection(canvas)
    return light.simulate_camera(rng, canvas.pixels, canvas.plant), canvas.labels


def compose_chamber(rng, sources):
    """Pale, glossy seedlings among metal parts, and often out of focus."""
    canvas = Canvas(
        rng,
        (grounds.render_bench if rng.random() < 0.7 else grounds.render_soil)(rng, sources.soils),
    )
    canvas.pixels *= rng.uniform(0.35, 1)
    props.paint_hardware(canvas)
    props.add_props(canvas, sources)
    for _ in range(rng.integers(2, 7)):
        centre, radius = canvas.draw_position(), draw_log_uniform(rng, 20, 140)
        species = plants.Species.random(rng)
        species.colour = convert_hsv(
            rng.uniform(72, 115), rng.uniform(0.3, 0.7), rng.uniform(0.4, 0.85)
        )
        habit = rng.choice(
            [plants.paint_sprout, plants.paint_shoot, plants.paint_palmate], p=[0.55, 0.3, 0.15]
        )
        habit(canvas, species, centre, radius)
    light.add_glare(canvas)
    if rng.random() < 0.3:
        props.paint_seeds(canvas)
    if rng.random() < 0.3:
        light.add_reflection(canvas)
    pixels = cv2.GaussianBlur(canvas.pixels, (0, 0), draw_log_uniform(rng, 0.5, 2.5))
    return light.simulate_camera(rng, pixels, canvas.plant), canvas.labels


def compose_plain(rng, sources):
    """Flat leaves that may fill their pots, on even ground and with no camera's faults."""
    canvas = Canvas(rng, grounds.render_bench(rng, sources.soils))
    canvas.shadow_depth = 0
    for centre, radius in props.paint_pots(canvas, grounds.draw_soil_colour(rng))[:30]:
        habit = plants.paint_flat_plant if rng.random() < 0.75 else plants.paint_rosette
        habit(canvas, plants.Species.random(rng), centre, radius * rng.uniform(0.15, 1.4))
    if rng.random() < 0.4:
        props.paint_colour_card(canvas)
    pixels = canvas.pixels + rng.normal(0, rng.choice([0, 3, 8]), canvas.pixels.shape)
    return light.to_uint8(cv2.GaussianBlur(pixels, (0, 0), rng.uniform(0.3, 1.2))), canvas.labels


def compose_foliage(rng, sources):
    """All the foliage of a field photo, over a bench or another soil, with props."""
    canvas = Canvas(rng, grounds.render_ground(rng, sources.soils))
    props.add_props(canvas, sources)
    cutout = sources.foliage_cutouts[rng.integers(len(sources.foliage_cutouts))]
    plants.paste_plant(canvas, cutout, canvas.draw_position(), rng.uniform(200, 420))
    return light.simulate_camera(rng, canvas.pixels, canvas.plant), canvas.labels


def compose_photo(rng, sources):
    """A labelled photo with props behind its plants, often under a coloured lamp."""
    photos = sources.photos[rng.integers(len(sources.photos))]
    photo = photos[rng.integers(len(photos))]
    pixels = cv2.resize(photo.pixels, (SIDE, SIDE)).astype(np.float32)
    labels = cv2.resize(photo.labels, (SIDE, SIDE), interpolation=cv2.INTER_NEAREST_EXACT)
    canvas = Canvas(rng, pixels.copy())
    props.add_props(canvas, sources)
    canvas.blend(pixels, cv2.blur((labels > 0).astype(np.float32), (3, 3)))
    return light.simulate_camera(rng, canvas.pixels, labels > 0), labels


def compose_scene(seed, sources):
    rng = np.random.default_rng(seed)
    fractions = {
        compose_pots: 0.6,
        compose_chamber: 0.13,
        compose_plain: 0.07,
        compose_foliage: 0.08,
        compose_photo: 0.12,
    }
    return rng.choice(list(fractions), p=list(fractions.values()))(rng, sources)
