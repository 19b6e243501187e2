"""Lamps, glass and cameras."""

import cv2
import numpy as np

from .canvas import SIDE, convert_hsv, draw_log_uniform, draw_noise, shade_colour

GAMMA = 2.2


def draw_lamp_gains(rng):
    """The gains of red, green and blue, as a camera set for daylight sees it."""
    sodium = (1, rng.uniform(0.3, 0.7), draw_log_uniform(rng, 0.03, 0.3))
    red_and_blue = (1, draw_log_uniform(rng, 0.12, 0.6), rng.uniform(0.4, 1.3))
    any_lamp = np.exp(rng.normal(0, 0.5, 3))
    gains = np.float32([sodium, red_and_blue, any_lamp][rng.choice(3, p=[0.36, 0.36, 0.28])])
    return gains / gains.max()


def apply_lamp(rng, pixels, plant):
    """Float pixels as a coloured lamp shows them."""
    if rng.random() < 0.6:  # Leaves are nearer to the lamp, and throw back its far red.
        brighter = pixels * rng.uniform(1, 1.4) + np.float32([1.2, 1, 0.9]) * rng.uniform(0, 55)
        pixels = np.where(plant[..., None], brighter, pixels)
    linear = cv2.pow(np.maximum(pixels, 0) / 255, GAMMA)
    # A sensor's channels overlap and the camera subtracts that again, so under a narrow lamp
    # whole channels fall to zero.
    overlap = rng.uniform(0.05, 0.4)
    sensor = np.eye(3) * (1 - overlap) + overlap / 3
    matrix = np.linalg.inv(sensor) @ np.diag(draw_lamp_gains(rng)) @ sensor
    lit = cv2.transform(linear, matrix)
    lit *= np.clip(draw_log_uniform(rng, 0.15, 1) / (max(cv2.mean(lit)) + 1e-3), 0.8, 5)
    if rng.random() < 0.25:  # Where the lamp is shaded, daylight is left.
        shadow = np.clip((draw_noise(rng, 220, pixels.shape[:2]) - 0.7) * 8, 0, 1)
        lit = cv2.blendLinear(linear * 0.45, lit, shadow, 1 - shadow)
    return cv2.pow(np.clip(lit, 0, 1), 1 / GAMMA) * 255


def add_glare(canvas):
    """A hard lamp on glossy leaves: nearly white on one side, and dark on the other."""
    rng = canvas.rng
    width = draw_log_uniform(rng, 1.5, 7)
    relief = cv2.GaussianBlur(canvas.plant.astype(np.float32), (0, 0), width)
    down, across = np.gradient(relief)
    facing = (down + across * np.float32(rng.normal(0, 0.6))) * width * 3
    facing += draw_noise(rng, 40) * rng.uniform(0, 0.3) + np.float32(rng.uniform(-0.1, 0.45))
    canvas.pixels *= shade_colour((1, 1, 1), 1 + np.clip(facing, -0.6, 0) * canvas.plant * 0.7)
    shine = shade_colour(
        convert_hsv(rng.uniform(70, 130), rng.uniform(0.05, 0.3), 0.93), np.ones_like(relief)
    )
    canvas.blend(shine, np.clip(facing, 0, rng.uniform(0.5, 0.95)) * canvas.plant)


def add_reflection(canvas):
    """A dim mirror image of the plants, as in a glass wall. It is labelled background."""
    rng = canvas.rng
    axis, shift = rng.integers(2), rng.integers(-SIDE // 2, SIDE // 2)
    colours, mask = (
        np.roll(np.flip(part, axis), shift, axis) for part in (canvas.pixels, canvas.plant)
    )
    softness = rng.uniform(0.5, 3)
    opacity = cv2.GaussianBlur(mask.astype(np.float32), (0, 0), softness) * rng.uniform(0.12, 0.4)
    canvas.blend(cv2.GaussianBlur(colours, (0, 0), softness), opacity * (1 - canvas.plant))


def simulate_camera(rng, pixels, plant):
    """8-bit pixels after uneven light, a lamp, a lens, a sensor and JPEG."""
    if rng.random() < 0.6:
        pixels = pixels * shade_colour(
            (1, 1, 1), np.exp(draw_noise(rng, 170) * rng.uniform(0, 0.25))
        )
    if rng.random() < 0.12:
        shadow = np.clip(draw_noise(rng, 130) * 10, 0, 1)
        pixels = pixels * shade_colour((1, 1, 1), 1 - shadow * rng.uniform(0.2, 0.55))
    if rng.random() < 0.25:
        pixels = apply_lamp(rng, pixels, plant)
    elif rng.random() < 0.05:
        pixels = shade_colour((1, 1, 1), cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY))
    pixels = cv2.GaussianBlur(pixels, (0, 0), draw_log_uniform(rng, 0.3, 1.1))
    # Small photos are enlarged before the model sees them.
    side = int(SIDE / rng.choice([1, 1, 1, 1, 1.3, 1.6, 2]))
    pixels = cv2.resize(pixels, (side, side), interpolation=cv2.INTER_AREA)
    pixels += rng.standard_normal(pixels.shape, dtype=np.float32) * draw_log_uniform(rng, 0.4, 8)
    quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(55, 100))]
    _, encoded = cv2.imencode(".jpg", to_uint8(pixels)[..., ::-1], quality)
    return cv2.resize(cv2.imdecode(encoded, cv2.IMREAD_COLOR)[..., ::-1], (SIDE, SIDE))


def to_uint8(pixels):
    return np.clip(pixels, 0, 255).astype(np.uint8)
