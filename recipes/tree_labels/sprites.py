"""Trees to paste: whole ones and trunks cut from photos, and young ones built from their parts."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from phytolens.formats.images import resize
from recipes.tree_labels.labelled import (
    CROWN,
    TRUNK,
    LabelledPhoto,
    compute_envelope,
    get_bounds,
    morph,
)

SIDE = 448
"""Of the square in which a young tree is built."""


@dataclass(frozen=True, eq=False)
class Sprite:
    pixels: np.ndarray
    alpha: np.ndarray
    parts: np.ndarray
    """0 outside the tree's outline, which takes in the gaps between its leaves."""

    def trimmed(self) -> Sprite:
        left, top, right, bottom = get_bounds(self.parts > 0)
        layers = (self.pixels, self.alpha, self.parts)
        return Sprite(*(layer[top:bottom, left:right].copy() for layer in layers))


@dataclass(frozen=True)
class SpriteLibrary:
    """What photos offer for pasting and for building."""

    trees: list[Sprite]
    trunks: list[Sprite]
    barks: list[np.ndarray]
    foliages: list[np.ndarray]


def build_library(photos: list[LabelledPhoto]) -> SpriteLibrary:
    library = SpriteLibrary([], [], [], [])
    for photo in photos:
        for tree in range(1, photo.ids.max() + 1):
            mask = photo.ids == tree
            left, top, right, bottom = get_bounds(mask)
            if photo.kind == "trunks" and bottom - top > 0.9 * len(mask):
                parts = mask * np.uint8(TRUNK)
                if min(left, mask.shape[1] - right) > 2:  # No limb is cut off by the frame.
                    library.trunks.append(
                        Sprite(photo.pixels, mask * np.uint8(255), parts).trimmed()
                    )
                library.barks.extend(_find_inner_square(photo.pixels, mask, 40))
            elif photo.kind == "park" and bottom - top > 150:
                solid = mask & ~_is_sky(photo.pixels)
                if solid.sum() > 0.85 * mask.sum() and photo.pixels[mask].mean() > 45:
                    library.foliages.extend(_find_inner_square(photo.pixels, mask, 110))
                if min(left, top, mask.shape[1] - right) > 2 and solid.sum() > 0.6 * mask.sum():
                    parts = mask * np.where(photo.parts == TRUNK, TRUNK, CROWN).astype(np.uint8)
                    alpha = (solid | (parts == TRUNK)) * np.uint8(255)
                    library.trees.append(Sprite(photo.pixels, alpha, parts).trimmed())
    return library


def _is_sky(pixels: np.ndarray) -> np.ndarray:
    blue = pixels[..., 2].astype(int)
    return (blue > 150) & (blue > pixels[..., 1] - 12)


def _find_inner_square(pixels: np.ndarray, mask: np.ndarray, min_side: int) -> list[np.ndarray]:
    """The largest square within a mask, if it has `min_side` pixels a side."""
    depth = cv2.distanceTransform(np.pad(mask, 1).astype(np.uint8), cv2.DIST_C, 3)[1:-1, 1:-1]
    row, column = np.unravel_index(depth.argmax(), depth.shape)
    half = int(depth.max()) - 2
    square = pixels[row - half : row + half, column - half : column + half]
    return [square] if 2 * half >= min_side else []


def pick(random: Generator, items: list):
    return items[random.integers(len(items))]


def _tile_texture(
    random: Generator, squares: list[np.ndarray], width: int, height: int
) -> np.ndarray:
    """One of `squares` at the given size, mirrored over the building square."""
    tile = resize(pick(random, squares), width, height)[:SIDE, :SIDE]
    below, right = SIDE - tile.shape[0], SIDE - tile.shape[1]
    return cv2.copyMakeBorder(tile, 0, below, 0, right, cv2.BORDER_REFLECT)


def _draw_bark(
    random: Generator, library: SpriteLibrary, drawn: np.ndarray, girth: float
) -> np.ndarray:
    """Bark over the wood in `drawn`, lit from one side."""
    side = round(max(12, girth * random.uniform(1, 2)))
    bark = _tile_texture(random, library.barks, side, round(side * 1.5))
    slope = cv2.Sobel(cv2.GaussianBlur(drawn, (0, 0), girth / 4), cv2.CV_32F, 1, 0)
    light = 1 + slope / np.abs(slope).max() * random.uniform(-0.6, 0.6)
    return bark * (light * random.uniform(0.45, 1.1))[..., None]


def _draw_limb(
    random: Generator, canvas: np.ndarray, start, angle: float, length: float, girths
) -> np.ndarray:
    """Draw a wavering, tapering limb, and return the points along it."""
    angles = angle + np.cumsum(random.normal(0, 0.035, 8))
    steps = np.column_stack([np.sin(angles), -np.cos(angles)]) * length / 8
    points = np.vstack([start, start + np.cumsum(steps, 0)])
    whole = points.round().astype(int).tolist()
    for index, girth in enumerate(np.linspace(*girths, 8)):
        cv2.line(canvas, whole[index], whole[index + 1], 255, max(1, round(girth)), cv2.LINE_AA)
    return points


def _assemble_sprite(wood, bark, leaves, foliage, crown, stem) -> Sprite:
    cover = leaves[..., None] / np.float32(255)
    cover = np.where(wood[..., None] > 0, cover, 1)
    pixels = (foliage * cover + bark * (1 - cover)).clip(0, 255).astype(np.uint8)
    parts = crown * np.uint8(CROWN)
    parts[(stem > 127) & ~morph(leaves > 127, cv2.MORPH_CLOSE, 3)] = TRUNK
    return Sprite(pixels, np.maximum(wood, leaves), parts).trimmed()


def draw_pruned_tree(random: Generator, library: SpriteLibrary) -> Sprite:
    """A real crown on a drawn trunk, as street trees are pruned."""
    tree = pick(random, library.trees)
    width, height = (round(SIDE * random.uniform(*span)) for span in ((0.35, 0.9), (0.5, 0.82)))
    rows = np.flatnonzero((tree.parts == CROWN).mean(1) > 0.2)
    end = rows[-1] if len(rows) else len(tree.parts)
    leafy = (tree.alpha * (tree.parts == CROWN))[:end]
    left = (SIDE - width) // 2
    margins = ((0, SIDE - height), (left, SIDE - width - left))
    leaves = np.pad(resize(leafy, width, height), margins)
    foliage = np.pad(resize(tree.pixels[:end], width, height), (*margins, (0, 0)), "edge")
    if random.random() < 0.6:  # A thin crown, frayed most at its rim.
        depth = cv2.GaussianBlur(leaves, (0, 0), random.uniform(6, 20)) / 255
        grain = [resize(random.normal(size=(n, n)).astype("f4"), SIDE, SIDE) for n in (16, 110)]
        leaves = leaves * (depth + 0.2 * sum(grain) > random.uniform(0.55, 0.9))
    stem = np.zeros((SIDE, SIDE), np.uint8)
    girth = math.exp(random.uniform(math.log(5), math.log(34)))
    foot = np.array([SIDE / 2 + random.normal(0, 10), SIDE + girth])
    _draw_limb(
        random, stem, foot, random.normal(0, 0.04), SIDE - 0.5 * height, (girth, 0.7 * girth)
    )
    bark = _draw_bark(random, library, stem, girth)
    return _assemble_sprite(stem, bark, leaves, foliage, compute_envelope(leaves > 127, 8), stem)


def draw_sapling(random: Generator, library: SpriteLibrary) -> Sprite:
    """A young tree, drawn limb by limb and leaf by leaf, in the colours of real ones."""
    stem, wood, leaves = np.zeros((3, SIDE, SIDE), np.uint8)
    girth, clear = random.uniform(3, 11), random.uniform(0.08, 0.5)
    foot = np.array([SIDE / 2, SIDE + 2])
    axis = _draw_limb(random, stem, foot, random.normal(0, 0.05), 0.9 * SIDE, (girth, girth / 4))
    reach, spread, cone = random.uniform(90, 200), random.uniform(0.6, 1.4), 0.8 * random.random()
    twigs = [axis[6:]]
    for along in random.uniform(clear, 0.95, random.integers(10, 36)):
        start = np.array([np.interp(along * 8, range(9), column) for column in axis.T])
        angle = random.choice([-1, 1]) * spread * random.uniform(0.3, 1.2)
        length = min(reach * (1 - cone * along) * random.uniform(0.6, 1.2), start[1] * 0.9 + 20)
        limb = _draw_limb(random, wood, start, angle, length, (girth / 3, 1))
        twigs.append(limb[2:])
        for fork in limb[random.integers(3, 8, 2)]:
            twigs.append(
                _draw_limb(random, wood, fork, angle + random.normal(0, 0.7), length / 3, (1, 1))
            )
    anchors = np.concatenate(twigs)
    size, slim = math.exp(random.uniform(0.6, 2.0)), random.uniform(0.25, 0.7)
    count = int(min(6000, random.uniform(0.4, 3) * 9000 / (size**2 * slim)))
    places = anchors[random.integers(len(anchors), size=count)] + random.normal(0, 6, (count, 2))
    shade = np.full((SIDE, SIDE), 128, np.uint8)
    axes = (round(size), max(1, round(size * slim)))
    draws = zip(places.astype(int).tolist(), random.random((count, 2)).tolist(), strict=True)
    for place, (turn, light) in draws:
        leaf = cv2.ellipse2Poly(place, axes, int(turn * 180), 0, 360, 45)
        cv2.fillConvexPoly(leaves, leaf, 255)
        cv2.fillConvexPoly(shade, leaf, 80 + 110 * light)
    side = random.integers(200, 450)
    foliage = _tile_texture(random, library.foliages, side, side) * (
        shade[..., None] / np.float32(120)
    )
    crown = compute_envelope((leaves | wood) > 127, 10)
    stem_and_limbs = np.maximum(stem, wood)
    bark = _draw_bark(random, library, stem_and_limbs, girth)
    return _assemble_sprite(stem_and_limbs, bark, leaves, foliage, crown, stem)
