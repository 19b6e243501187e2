"""From public data to the bundled `trees` model.

python -m recipes.trees DATA WORK
"""

import json
import multiprocessing
import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Literal

import cv2
import cyclopts
import numpy as np

from phytolens.core.class_map import UNKNOWN, ClassMap
from phytolens.core.sample import Example
from phytolens.core.spec import ModelSpec
from phytolens.formats.images import resize
from phytolens.inference.model import Model
from phytolens.reports.drawing import draw_overlay
from phytolens.training.recipe import Augmentation, Recipe
from recipes.tree_labels import rules, scenes, sprites
from recipes.tree_labels.labelled import TRUNK, LabelledPhoto
from recipes.tree_labels.sources import Source, read_sources

WEIGHTS = Path(__file__).parents[1] / "src/phytolens/weights"
SIDE = 576
BOX_MARGIN = 0.09
SPEC = ModelSpec(
    "instances",
    "instances",
    ("tree",),
    options={
        "encoder": "vit_small_patch14_reg4_dinov2.lvd142m",
        "mask_side": 96,
        "mask_width": 48,
        "max_objects": 24,
        "part_count": 3,
        "drop_path": 0.1,
    },
    image_side=SIDE,
    nms_iou=0.45,
    part_classes=("background", "crown", "trunk"),
)
RECIPE = Recipe(
    steps=5000,
    batch=16,
    crop=(544, 544),
    learning_rate=2e-3,
    encoder_rate=0.015,
    augmentation=Augmentation(scale=(0.75, 1.2), stretch=0.35, rotation_deg=6, degrade=0.15),
)
LIGHT_SPEC = replace(SPEC, image_side=384, options=SPEC.options | {"mask_side": 64, "drop_path": 0})
LIGHT_RECIPE = replace(
    RECIPE,
    batch=4,
    crop=(320, 320),
    encoder_rate=0.025,
    augmentation=replace(RECIPE.augmentation, scale=(0.48, 0.72)),
)
LIGHT_LEARNING_BLOCKS = 4
SAMPLING_WEIGHTS = {"park": 0.32, "street": 0.08, "trunks": 0.16, "scene": 0.44}
"""The fraction of training crops from each kind of image."""

_task: Callable


def _run_task(item):
    return _task(item)


def map_in_processes(function: Callable, items: Iterable, workers: int) -> list:
    """Forked workers inherit `function` and the photos that it holds, with no copying."""
    global _task
    _task = function
    with multiprocessing.get_context("fork").Pool(workers) as pool:
        return pool.map(_run_task, items)


def label_photos(sources: list[Source], work_directory: Path, workers: int) -> list[LabelledPhoto]:
    def at_scale(index: int) -> LabelledPhoto:
        photo = rules.label(sources[index], work_directory / "teachers")
        height, width = photo.ids.shape
        return photo.resized(*(round(side * SIDE / max(width, height)) for side in (width, height)))

    return map_in_processes(at_scale, range(len(sources)), workers)


def compose_scenes(photos: list[LabelledPhoto], count: int, workers: int) -> list[Example]:
    library = sprites.build_library(photos)
    squares = []
    for photo in photos:
        if (
            0.7 < photo.ids.shape[0] / photo.ids.shape[1] < 1.5
            and np.mean(photo.parts == TRUNK) < 0.2
        ):
            squares.append(photo if photo.ids.shape == (SIDE, SIDE) else photo.resized(SIDE, SIDE))

    def young_tree(seed: int) -> sprites.Sprite:
        build = sprites.draw_sapling if seed % 2 else sprites.draw_pruned_tree
        return build(np.random.default_rng([0, seed]), library)

    def scene(seed: int) -> Example:
        random = np.random.default_rng([1, seed])
        return scenes.compose(random, squares, library, young).example(
            SAMPLING_WEIGHTS["scene"] / count
        )

    young = map_in_processes(young_tree, range(count // 3 + 2), workers)
    return map_in_processes(scene, range(count), workers)


def write_sheets(examples: list[Example], stem: Path, columns: int = 7, rows: int = 5) -> None:
    """Contact sheets: crowns green, trunks red, pixels of no known part grey, outlines yellow."""
    palette = np.zeros((256, 3), np.uint8)
    palette[1:3], palette[3] = [(0, 200, 0), (255, 0, 0)], (128, 128, 128)
    stem.parent.mkdir(exist_ok=True)
    for number, start in enumerate(range(0, len(examples), columns * rows)):
        cells = np.zeros((rows * columns, 240, 240, 3), np.uint8)
        for cell, example in zip(cells, examples[start:], strict=False):
            parts = example.class_map.indices
            shown = ClassMap(np.where(parts == UNKNOWN, 3, parts).astype(np.uint8))
            image = draw_overlay(
                example.pixels, example.objects, shown, palette=palette, clear=[0, 1]
            )
            cell[:] = resize(image, 240, 240)
            cv2.putText(
                cell, example.name[-8:], (2, 16), cv2.FONT_HERSHEY_SIMPLEX, 0.6, (0, 255, 255), 2
            )
        sheet = np.vstack([np.hstack(row) for row in np.split(cells, rows)])
        cv2.imwrite(f"{stem}-{number}.png", sheet[..., ::-1])


def compute_validation_scores(
    model: Model, validation_photos: list[LabelledPhoto]
) -> dict[str, float]:
    """Mask F1 with its threshold, and trunk IoU on the close views, for held-out photos."""
    from phytolens.training.validation import validate

    shrink = model.spec.image_side / SIDE
    validation_photos = [
        p.resized(*(round(side * shrink) for side in p.ids.shape[::-1])) for p in validation_photos
    ]
    intersection = union = 0
    for photo in validation_photos:
        if photo.kind == "trunks":
            predicted, labelled = (
                model.predict_tile_scores(photo.pixels).argmax(2) == TRUNK,
                photo.parts == TRUNK,
            )
            intersection, union = (
                intersection + (predicted & labelled).sum(),
                union + (predicted | labelled).sum(),
            )
    f1, threshold = validate(
        model, [photo.example() for photo in validation_photos if photo.ids.any()]
    )
    return {"mask_f1": f1, "threshold": threshold, "trunk_iou": float(intersection / max(union, 1))}


def main(
    data: Path,
    work_directory: Path,
    *,
    step: Literal["all", "label", "sheets", "train", "export"] = "all",
    scene_count: int = 2400,
    steps: int = RECIPE.steps,
    batch: int | None = None,
    minutes: float | None = None,
    light: bool = False,
    photos_per_set: int | None = None,
    workers: int = os.cpu_count() or 1,
) -> None:
    """Label the photos, train the model and export it with 8-bit weights.

    Parameters
    ----------
    data
        The directory of public data sets.
    work
        A directory for the teachers' outputs, the contact sheets, the weights and their scores.
    minutes
        A limit on the time spent training.
    light
        Use smaller teachers, images and masks, for a machine without a GPU.
    photos_a_set
        The maximum number of photos of each set, for a smoke test.
    """
    from phytolens.training.checkpoint import load_weights, save_weights
    from phytolens.training.torch_model import as_model, choose_device

    cv2.setNumThreads(0)
    sources = read_sources(data, photos_per_set)
    if step in ("all", "label"):
        from recipes.tree_labels.teachers import run_teachers

        run_teachers(sources, work_directory / "teachers", choose_device().type, light)
        if step == "label":
            return
    photos = label_photos(sources, work_directory, workers)
    validation_photos = [
        photo for photo, source in zip(photos, sources, strict=True) if source.held_out
    ]
    training_photos = [
        photo for photo in photos if photo not in validation_photos and photo.ids.any()
    ]
    weights = work_directory / "trees.safetensors"
    if step in ("all", "sheets"):
        write_sheets([photo.example() for photo in photos], work_directory / "sheets/photos")
        write_sheets(compose_scenes(training_photos, 70, workers), work_directory / "sheets/scenes")
        mask_count = sum(len(np.unique(p.ids[p.ids > 0])) for p in photos if p.kind == "park")
        box_count = sum(len(source.boxes) for source in sources if source.kind == "park")
        print(f"{mask_count} of {box_count} boxes have a mask")
    if step in ("all", "train"):
        from phytolens.networks.catalogue import build_network
        from phytolens.training.loop import fit

        kinds = [photo.kind for photo in training_photos]
        examples = [
            p.example(SAMPLING_WEIGHTS[p.kind] / kinds.count(p.kind)) for p in training_photos
        ]
        examples += compose_scenes(training_photos, scene_count, workers)
        spec, recipe = (LIGHT_SPEC, LIGHT_RECIPE) if light else (SPEC, RECIPE)
        network = build_network(spec.network, len(spec.classes), pretrained=True, **spec.options)
        network.head.sides.bias.data.fill_(2.0)  # Trees are far larger than crowns from above.
        if light:
            encoder = network.backbone.encoder.requires_grad_(False)
            encoder.blocks[-LIGHT_LEARNING_BLOCKS:].requires_grad_(True)
        recipe = replace(recipe, steps=steps, batch=batch or recipe.batch)
        history = fit(network, spec, examples, recipe, minutes=minutes, workers=workers).history
        save_weights(weights, network, spec)
        record = {name: getattr(history, name) for name in ("steps", "seconds", "data_seconds")}
        record |= compute_validation_scores(as_model(network, spec), validation_photos)
        (work_directory / "trees.json").write_text(
            json.dumps(record | {"losses": history.losses[::50]})
        )
        print(record)
    if step in ("all", "export"):
        from phytolens.formats.model_file import write_spec
        from phytolens.inference.model import load_model
        from phytolens.training.export import export

        network, spec = load_weights(weights)
        network.box_margin = BOX_MARGIN
        spec = replace(spec, options=spec.options | {"box_margin": BOX_MARGIN})
        spec = replace(spec, card=(WEIGHTS / "trees.md").read_text(encoding="utf-8"))
        spec = export(network, spec, WEIGHTS / "trees.onnx", weights_only=True)
        scores = compute_validation_scores(load_model(WEIGHTS / "trees.onnx"), validation_photos)
        write_spec(WEIGHTS / "trees.onnx", replace(spec, threshold=scores["threshold"]))
        print(scores)


if __name__ == "__main__":
    cyclopts.run(main)
