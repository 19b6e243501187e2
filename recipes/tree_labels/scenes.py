"""Scenes that the photos lack: young trees before other trees, rows, and trunks in new places."""

import math

import cv2
import numpy as np
from numpy.random import Generator

from phytolens.formats.images import resize
from recipes.tree_labels.labelled import CROWN, LabelledPhoto
from recipes.tree_labels.sprites import Sprite, SpriteLibrary, pick

MIN_VISIBLE = 0.55
"""A tree with less of it left in view becomes unknown."""


def compose(
    random: Generator, photos: list[LabelledPhoto], library: SpriteLibrary, young: list[Sprite]
) -> LabelledPhoto:
    """`photos` are squares of one size, and so is the scene."""
    layout = random.choice(["young", "row", "trunk"], p=[0.5, 0.22, 0.28])
    scene = _draw_background(random, photos, with_trunks=layout == "trunk")
    side = len(scene.ids)
    areas = list(np.bincount(scene.ids.ravel()))

    def paste(
        sprite: Sprite, x: float, base: float, height: float, widen: float, lean: float
    ) -> None:
        place = (x * side, base * side)
        areas.append(_paste(random, scene, sprite, len(areas), place, height * side, widen, lean))

    def choose_tree() -> Sprite:
        return pick(random, young if random.random() < 0.75 else library.trees)

    if layout == "trunk":
        x, widen = random.normal(0.5, 0.12), math.exp(random.uniform(-0.8, 0.5))
        base = random.uniform(0.8, 1.0) if random.random() < 0.25 else 1.1
        paste(pick(random, library.trunks), x, base, base + 0.15, widen, random.normal(0, 0.08))
    else:
        count = random.integers(3, 6) if layout == "row" else random.integers(1, 4)
        base, height = random.uniform(0.78, 1.02), random.uniform(0.45, 1.0)
        height = min(height, base + 0.03)
        x, step = (
            random.normal(0.5, 0.12),
            random.uniform(0.3, 0.6) * height * random.choice([-1, 1]),
        )
        shrink = random.uniform(0.75, 1.0) if layout == "row" else random.uniform(0.4, 0.75)
        same = choose_tree() if layout == "row" and random.random() < 0.4 else None
        for rank in reversed(range(count)):  # From the farthest to the nearest.
            near = shrink ** math.ceil(rank / 2) * (random.uniform(0.85, 1.0) if rank else 1)
            offset = step * math.ceil(rank / 2) * (-1) ** rank * random.uniform(0.8, 1.3)
            widen, lean = math.exp(random.normal(-0.05, 0.15)), random.normal(0, 0.03)
            paste(
                same or choose_tree(),
                x + offset,
                0.7 + (base - 0.7) * near,
                height * near,
                widen,
                lean,
            )
    visible = np.bincount(scene.ids.ravel(), minlength=len(areas))
    for tree in np.flatnonzero(visible[1:] < MIN_VISIBLE * np.array(areas[1:])) + 1:
        scene.valid_mask[scene.ids == tree] = 0
        scene.ids[scene.ids == tree] = 0
    return scene


def _draw_background(
    random: Generator, photos: list[LabelledPhoto], with_trunks: bool
) -> LabelledPhoto:
    """A photo, a part of one, or two far ones side by side above another's ground."""
    parks = [photo for photo in photos if photo.kind == "park"]
    style = random.random()
    photo = pick(random, photos if with_trunks or style < 0.25 else parks)
    side = len(photo.ids)
    if style < 0.6:
        part = round(side * random.uniform(0.6, 1))
        left, top = random.integers(side - part + 1), side - part
        return _crop(photo, np.s_[top:, left : left + part], side, side)
    lawns = [photo for photo in photos if not photo.parts[-side // 5 :].any()] or photos
    horizon, seam = (round(side * random.uniform(*span)) for span in ((0.55, 0.8), (0.3, 0.7)))
    scene = _crop(pick(random, lawns), np.s_[-side // 5 :], side, side)
    ground = _crop(scene, np.s_[:], side, side - horizon + 16)
    far = [_crop(pick(random, parks), np.s_[:], width, horizon) for width in (seam, side - seam)]
    far[1].ids[far[1].ids > 0] += far[0].ids.max()
    for layer in ("pixels", "ids", "parts", "valid_mask"):
        getattr(scene, layer)[horizon - 16 :] = getattr(ground, layer)
        getattr(scene, layer)[:horizon] = np.hstack([getattr(each, layer) for each in far])
    fade = np.linspace(0, 1, 16)[:, None, None]
    band = scene.pixels[horizon - 16 : horizon]
    band[:] = band * (1 - fade) + ground.pixels[:16] * fade
    scene.ids[horizon:] = 0
    return scene


def _crop(photo: LabelledPhoto, window, width: int, height: int) -> LabelledPhoto:
    maps = (
        cv2.resize(layer[window], (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
        for layer in (photo.ids, photo.parts, photo.valid_mask)
    )
    return LabelledPhoto("scene", resize(photo.pixels[window], width, height).copy(), *maps)


def _paste(
    random: Generator,
    scene: LabelledPhoto,
    sprite: Sprite,
    tree: int,
    base: tuple[float, float],
    height: float,
    widen: float,
    lean: float,
) -> int:
    """Stand a sprite on `base`, and return the area that it covers in the frame."""
    rows, columns = sprite.parts.shape
    size = (max(2, round(columns * widen * height / rows)), max(2, round(height)))
    layers = [resize(layer, *size) for layer in (sprite.pixels, sprite.alpha)]
    layers.append(cv2.resize(sprite.parts, size, interpolation=cv2.INTER_NEAREST_EXACT))
    mirror = random.choice([-1, 1])
    matrix = np.array([[mirror, -lean, 0], [0, 1, round(base[1] - size[1])]])
    matrix[0, 2] = base[0] - mirror * size[0] / 2 + lean * size[1]
    frame = scene.ids.shape[::-1]
    pixels = cv2.warpAffine(layers[0], matrix, frame, borderMode=cv2.BORDER_REPLICATE)
    alpha = cv2.warpAffine(layers[1], matrix, frame)
    parts = cv2.warpAffine(layers[2], matrix, frame, flags=cv2.INTER_NEAREST)
    covered = parts > 0
    if not covered.any():
        return 0
    gain = np.exp(random.normal(0, 0.2) + random.normal(0, 0.06, 3))
    behind = (covered & (scene.parts == CROWN)).view(np.uint8)
    if behind.any() and (parts == CROWN).any() and random.random() < 0.5:
        # Green on the same green is the hard case.
        theirs, its = cv2.mean(scene.pixels, behind)[:3], cv2.mean(pixels, alpha)[:3]
        gain = (np.add(theirs, 8) / np.add(its, 8)) ** random.uniform(0.3, 0.8)
    pixels = cv2.transform(pixels, np.diag(gain))
    if random.random() < 0.5:  # So that a sharp edge does not give pasted trees away.
        pixels = cv2.GaussianBlur(pixels, (0, 0), random.uniform(0.4, 0.9))
    cover = cv2.GaussianBlur(alpha, (0, 0), random.uniform(0.4, 0.9)) / np.float32(255)
    scene.pixels = cv2.blendLinear(pixels, scene.pixels, cover, 1 - cover)
    scene.ids[covered], scene.parts[covered], scene.valid_mask[covered] = tree, parts[covered], 1
    return int(covered.sum())
