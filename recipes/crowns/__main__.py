"""Make the `crowns` model on a CPU. Run the commands in the order of docs/crown-model.md."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
from cyclopts import App

from phytolens.core.spec import ModelSpec
from phytolens.formats.model_file import WEIGHTS_DIRECTORY, read_model, write_model
from phytolens.inference.model import load_model
from phytolens.networks.catalogue import build_network
from phytolens.training.checkpoint import load_weights, restore_network, save_weights
from phytolens.training.export import export, load_network
from phytolens.training.loop import fit
from phytolens.training.recipe import Augmentation, Recipe
from recipes.crowns.dataset import MODEL_GSD, load_examples, read_image, read_index
from recipes.crowns.outlines import label_outlines
from recipes.crowns.points import label_point_boxes
from recipes.crowns.sources import prepare_dataset
from recipes.crowns.validation import validate

SPEC = ModelSpec(
    "detector",
    "boxes",
    ("Tree",),
    {"canopy": True, "heat_loss": "quality", "size_gain": 0.25},
    gsd=MODEL_GSD,
    source_gsd=0.1,
    max_gsd=0.65,
)
AUGMENTATION = Augmentation(
    scale=(0.7, 1.45),
    stretch=0.15,
    overhead=True,
    rotation_deg=45,
    brightness=0.3,
    colour=0.7,
    degrade=0.15,
    coarsen=0.2,
    mosaic=True,
)
RECIPE = Recipe(batch=6, crop=(224, 224), warmup=0.04, augmentation=AUGMENTATION)
STAGES = {
    "first": replace(RECIPE, steps=1500, learning_rate=1.2e-3),
    "second": replace(
        RECIPE,
        steps=1974,
        learning_rate=1e-3,
        seed=1,
        augmentation=replace(AUGMENTATION, brightness=0.42),
    ),
}
SET_WEIGHTS = {"first": {}, "second": {"naip-boxes": 2.6, "argentina": 1.3, "larch": 2.4}}
"""The second stage draws more from the sets with the lowest validation scores."""
FIRST_STAGE_WEIGHT = 0.4
CANOPY_LOGIT_OFFSET = 0.6
"""Removes the bias of canopy cover against lidar on the validation plots."""
CALIBRATION_IMAGE_COUNT = 32

type Stage = Literal["first", "second"]

app = App(result_action="return_none")
app.command(prepare_dataset, name="prepare")
app.command(label_outlines, name="outlines")


@app.command
def train(
    work: Path,
    stage: Stage,
    start: Path,
    *,
    minutes: float | None = None,
    workers: int | None = None,
) -> None:
    """Train a stage from `start`, a model file or a stage's weights. An interrupted one resumes."""
    network = build_network(SPEC.network, 1, **SPEC.options)
    source, _ = load_network(start) if start.suffix == ".onnx" else load_weights(start)
    network.load_state_dict(source.state_dict(), strict=False)
    encoder = network.backbone.encoder
    # The first layers have converged, and their gradients cost a quarter of a step.
    for layer in (encoder.conv1, encoder.bn1, encoder.layer1):
        layer.requires_grad_(False)
    checkpoint = work / f"{stage}.checkpoint"
    examples = load_examples(work, SET_WEIGHTS[stage])
    history = fit(
        network,
        SPEC,
        examples,
        STAGES[stage],
        minutes=minutes,
        checkpoint=checkpoint,
        workers=workers,
    ).history
    save_weights(work / f"{stage}.safetensors", network, SPEC)
    print(f"{history.steps} steps in {history.seconds:.0f} s")


@app.command
def average(work: Path) -> None:
    """Average the two stages' weights into `average`. Only the second stage learned outlines."""
    (first, _), (second, _) = (load_weights(work / f"{stage}.safetensors") for stage in STAGES)
    first_weights = first.state_dict()
    for name, value in second.state_dict().items():
        if value.is_floating_point() and not name.startswith(("contours.", "head.surface.")):
            value.lerp_(first_weights[name], FIRST_STAGE_WEIGHT)
    second.head.surface.bias.data[0] -= CANOPY_LOGIT_OFFSET
    save_weights(work / "average.safetensors", second, SPEC)


@app.command
def quantise(work: Path, name: Stage | Literal["average"]) -> None:
    """Export saved weights in int8, as NAME.onnx."""
    network = restore_network(SPEC, load_weights(work / f"{name}.safetensors")[0].state_dict())
    records = [record for record in read_index(work) if record.boxes and not record.validation]
    indices = np.random.default_rng(0).choice(len(records), CALIBRATION_IMAGE_COUNT, replace=False)
    images = [read_image(work, records[index], MODEL_GSD) for index in indices]
    export(network, SPEC, work / f"{name}.onnx", images)


@app.command
def points(work: Path, model: Path, *, image_step: int = 8) -> None:
    """Give boxes to the point labels of every `image_step`-th Californian image."""
    label_point_boxes(load_model(model), work, image_step)


@app.command
def score(work: Path, model: Path) -> None:
    """Score a model file on the validation images."""
    validate(load_model(model), work)


@app.command
def bundle(work: Path, model: Path, output: Path = WEIGHTS_DIRECTORY / "crowns.onnx") -> None:
    """Write `model` with its card and with the threshold that is best on the validation images."""
    threshold = validate(load_model(model), work)
    graph, spec = read_model(model)
    card = (WEIGHTS_DIRECTORY / "crowns.md").read_text("utf-8")
    write_model(output, graph, replace(spec, threshold=threshold, card=card))


if __name__ == "__main__":
    logging.basicConfig(level=logging.WARNING)
    app()
