"""The picture of docs/trees.md, from a drawn scene: python -m benchmarks.tree_picture"""

import shutil
import tempfile
from pathlib import Path

import cv2
import numpy as np
from cyclopts import run
from PIL import Image

import phytolens
from tests.support.drawn_trees import DrawnTree, Viewpoint, draw_tree

TREE = DrawnTree(height_m=8, crown_width_m=5.5, dbh_cm=42, lean_deg=3, domed=True)
VIEW = Viewpoint(distance_m=11, pitch_deg=11, focal_px=1500, size=(2000, 1500))


def draw_scene() -> np.ndarray:
    random = np.random.default_rng(0)
    width, height = VIEW.size

    def generate_noise(rows: int, columns: int) -> np.ndarray:
        return cv2.resize(random.normal(size=(rows, columns, 1)), VIEW.size)[..., None]

    down = np.linspace(0, 1, height)[:, None, None]
    pixels = np.broadcast_to((110, 160, 230) + down * (130, 90, 25), (height, width, 3)).copy()
    horizon = round(height / 2 + VIEW.focal_px * np.tan(np.radians(VIEW.pitch_deg)))
    pixels[horizon:] = (
        (104, 140, 62) * (1 + 0.1 * generate_noise(200, 900) + 0.05 * generate_noise(60, 9))
    )[horizon:]
    crown, trunk = draw_tree(TREE, VIEW)
    pixels[trunk] = (
        (92, 74, 58) * (1 + 0.2 * generate_noise(50, 500) + 0.1 * generate_noise(300, 700))
    )[trunk]
    pixels = pixels.clip(0, 255).astype(np.uint8)
    pixels[cv2.erode(crown.view(np.uint8), np.ones((31, 31))) > 0] = (24, 44, 20)
    light, clumps = 1.5 - 1.3 * down[:, 0, 0], generate_noise(22, 30)[..., 0]
    positions = random.permutation(np.argwhere(crown & (clumps > -0.9)))[:16000]
    for (y, x), angle, shade in zip(
        positions.tolist(), *random.random((2, len(positions))), strict=True
    ):
        colour = np.array([62, 108, 40]) * light[y] * (0.6 + 0.7 * shade + 0.25 * clumps[y, x])
        cv2.ellipse(pixels, (x, y), (7, 3), angle * 180, 0, 360, colour.tolist(), -1, cv2.LINE_AA)
    return pixels


def main(*, output: Path = Path("docs/images/trees.jpg"), model: str = "trees") -> None:
    with tempfile.TemporaryDirectory() as scratch:
        photo, survey, results = (Path(scratch, name) for name in ("a.png", "survey.csv", "out"))
        Image.fromarray(draw_scene()).save(photo)
        survey.write_text(f"image,distance_m,focal_px\na.png,{VIEW.distance_m},{VIEW.focal_px}\n")
        phytolens.trees(photo, output=results, survey=survey, model=model)
        shutil.copyfile(results / "pictures/a.jpg", output)


if __name__ == "__main__":
    run(main)
