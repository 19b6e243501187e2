"""Detect the blank border around a photo's content.

Colour alone cannot do that: a burnt-out sky is as white as paper and a shadow as black as a
letterbox. So a border must also have a border's shape.
"""

import cv2
import numpy as np

_BLACK = 16
"""Up to this level, a flat colour counts as black."""
_BAR_NOISE = 6
_LENS_NOISE = 14
"""The dark surround of a fisheye view is recorded by the sensor, so it is noisier than a bar."""


def find_valid_area(pixels: np.ndarray) -> np.ndarray:
    """Return a mask that is False on letterbox bars, around a fisheye view and on a black frame."""
    valid = np.zeros(pixels.shape[:2], bool)
    if _mask_different(pixels, np.zeros(3), _BAR_NOISE).mean() < 0.001:
        return valid
    top, bottom = _find_content_rows(pixels)
    left, right = _find_content_rows(pixels[top:bottom].swapaxes(0, 1))
    content = np.ascontiguousarray(pixels[top:bottom, left:right])
    inside = _find_fisheye_ellipse(content)
    valid[top:bottom, left:right] = ~_find_black_margins(content) if inside is None else inside
    return valid


def _mask_different(pixels: np.ndarray, colour: np.ndarray, noise: int) -> np.ndarray:
    return cv2.inRange(pixels, colour - float(noise), colour + float(noise)) == 0


def _find_content_rows(pixels: np.ndarray) -> tuple[int, int]:
    """Return the range of rows between the uniform bars at the top and the bottom."""
    ends = [pixels, pixels[::-1]]
    colours = [np.median(end[0], axis=0) for end in ends]
    depths = [_measure_bar_depth(end, colour) for end, colour in zip(ends, colours, strict=True)]
    have_same_colour = np.abs(colours[0] - colours[1]).max() <= _BAR_NOISE
    if have_same_colour and colours[0].max() > _BLACK and not depths[0] and depths[1]:
        # A burnt-out sky hides the edge of a white bar above it, but bars come in equal pairs.
        mirrored = _mask_different(pixels[: depths[1]], colours[0], _BAR_NOISE).mean() < 0.02
        depths[0] = depths[1] if mirrored else 0
    # One flat band may be a clear sky. Only black, or the same colour at both ends, is a bar.
    if not (have_same_colour and all(depths)):
        depths = [
            depth if colour.max() <= _BLACK else 0
            for depth, colour in zip(depths, colours, strict=True)
        ]
    return (depths[0], len(pixels) - depths[1]) if sum(depths) < len(pixels) else (0, len(pixels))


def _measure_bar_depth(pixels: np.ndarray, colour: np.ndarray) -> int:
    """Return the number of leading rows that form a bar with a straight edge."""
    if _mask_different(pixels[:1], colour, _BAR_NOISE).mean() > 0.02:
        return 0
    filled = _mask_different(pixels, colour, _BAR_NOISE).mean(axis=1)
    first = int(np.argmax(filled > 0.02))
    # JPEG ringing spills into the bar, so the content may start a few rows later.
    edge = filled[first : first + max(4, max(pixels.shape) // 50)]
    if edge.max() < 0.5:
        return 0
    return first + int(np.argmax(edge >= 0.8 * edge.max()))


def _find_fisheye_ellipse(pixels: np.ndarray) -> np.ndarray | None:
    """Return the mask of the ellipse that bounds the content, if all four corners are blank."""
    height, width = pixels.shape[:2]
    patch = max(1, min(height, width) // 100)
    corners = [pixels[::down, ::right][:patch, :patch] for down in (1, -1) for right in (1, -1)]
    colours = np.median(corners, axis=(1, 2))
    colour = np.median(colours, axis=0)
    if np.abs(colours - colour).max() > _LENS_NOISE:
        return None
    filled = cv2.medianBlur(_mask_different(pixels, colour, _LENS_NOISE).view(np.uint8), 5)
    outlines, _ = cv2.findContours(filled, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    # Small pieces are captions and time stamps.
    components = [outline for outline in outlines if cv2.contourArea(outline) > 0.02 * filled.size]
    if not components:
        return None
    # Dark trees at the rim indent the contour, but its hull's vertices stay on the rim.
    hull = cv2.convexHull(np.concatenate(components))[:, 0]
    rim = hull[((hull > 0) & (hull < (width - 1, height - 1))).all(axis=1)]
    if len(rim) < 16:
        return None
    ellipse = cv2.fitEllipse(rim.astype(np.float32))
    inside = cv2.ellipse(np.zeros_like(filled), ellipse, 1, cv2.FILLED)
    edge = inside - cv2.erode(inside, np.ones((3, 3), np.uint8))
    kernel = np.ones((2 * patch + 1, 2 * patch + 1), np.uint8)
    on_ellipse = cv2.dilate(edge, kernel)[rim[:, 1], rim[:, 0]].mean()
    if on_ellipse < 0.9 or cv2.dilate(filled, kernel)[edge > 0].mean() < 0.35:
        return None
    return inside > 0


def _find_black_margins(pixels: np.ndarray) -> np.ndarray:
    """Return the sharp-edged black regions along the frame, as left by stitching or rotation."""
    margins = np.zeros(pixels.shape[:2], bool)
    black = ~_mask_different(pixels, np.zeros(3), _BAR_NOISE)
    frame = np.ones_like(black)
    frame[1:-1, 1:-1] = False
    min_contact_length = max(black.shape) // 10
    if black[frame].sum() <= min_contact_length:
        return margins
    brightness = cv2.max(cv2.max(pixels[..., 0], pixels[..., 1]), pixels[..., 2])
    _, components = cv2.connectedComponents(black.view(np.uint8), connectivity=4)
    contacts = np.bincount(components[frame])
    for label in np.flatnonzero(contacts[1:] > min_contact_length) + 1:
        component = components == label
        near, far = (
            cv2.dilate(component.view(np.uint8), np.ones((side, side), np.uint8)) > 0
            for side in (5, 9)
        )
        beyond = brightness[far & ~near]
        follows_frame = 0 < beyond.size / 2 <= 2 * contacts[label]
        if follows_frame and brightness[component].mean() < 1 and np.median(beyond) > 2 * _BLACK:
            margins |= component
    return margins
