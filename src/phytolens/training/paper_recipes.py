"""Each paper's training settings. docs/networks.md lists what the papers leave open."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from phytolens.core.errors import InputError
from phytolens.core.sample import Example
from phytolens.core.spec import ModelSpec
from phytolens.networks.base import Network
from phytolens.networks.multiscale_fcn import PATCH_SIDE, MultiscaleFcn, PatchClassifier
from phytolens.training import loop
from phytolens.training.anchors import cluster_anchors
from phytolens.training.recipe import Augmentation, Recipe

FIRST_STAGE_FRACTION = 0.25
"""The first stage's steps as a fraction of the second's, and its fraction of a time budget."""


@dataclass(frozen=True)
class Paper:
    recipe: Recipe
    baselines: tuple[str, ...] = ()
    epochs: int | None = None
    """Given where the paper counts passes over the data, not steps."""
    image_side: int | None = None
    first_stage: Recipe | None = None
    """Trains multiscale-fcn's blocks as a classifier of patches."""

    def get_recipe(self, example_count: int) -> Recipe:
        if self.epochs is None:
            return self.recipe
        steps = math.ceil(self.epochs * example_count / self.recipe.batch)
        return replace(self.recipe, steps=steps)

    def fit(
        self,
        network: Network,
        spec: ModelSpec,
        examples: Sequence[Example],
        recipe: Recipe,
        *,
        minutes: float | None = None,
        device: str = "auto",
        workers: int | None = None,
        **options: Any,
    ) -> loop.FitResult:
        """`loop.fit`, after the first stage if the paper and the network have one."""
        if self.first_stage and isinstance(network, MultiscaleFcn):
            start_time = time.monotonic()
            steps = math.ceil(recipe.steps * FIRST_STAGE_FRACTION)
            loop.fit(
                PatchClassifier(network),
                spec,
                examples,
                replace(self.first_stage, steps=steps, seed=recipe.seed),
                minutes=minutes and minutes * FIRST_STAGE_FRACTION,
                device=device,
                workers=workers,
            )
            minutes = minutes and max(minutes - (time.monotonic() - start_time) / 60, 0)
        return loop.fit(
            network,
            spec,
            examples,
            recipe,
            minutes=minutes,
            device=device,
            workers=workers,
            **options,
        )


FLIPS = Augmentation(scale=(1, 1), stretch=0, brightness=0, colour=0)
PLAIN = Recipe(
    crop=(512, 512),
    optimizer="sgd",
    weight_decay=0,
    schedule="steps",
    warmup=0,
    average_weights=False,
    augmentation=FLIPS,
)
"""Only the techniques that a paper names."""

PAPERS = {
    "dense-deeplab": Paper(
        replace(
            PLAIN,
            steps=200 * 516,
            batch=4,
            learning_rate=0.01,
            weight_decay=4e-5,
            schedule="poly",
            augmentation=replace(FLIPS, scale=(0.5, 2)),
        ),
        baselines=("deeplabv3plus", "unet", "fcn"),
        image_side=512,
    ),
    "fusion-fcn": Paper(
        replace(
            PLAIN,
            batch=5,
            crop=(320, 256),
            optimizer="adam",
            learning_rate=0.001,
            weight_decay=5e-4,
            decay_only="classifier",
            class_weights="median-frequency",
            validations=10,
        ),
        epochs=50,
        image_side=480,
    ),
    "attention-mask-rcnn": Paper(
        replace(
            PLAIN,
            steps=32160,
            batch=1,
            learning_rate=0.001,
            weight_decay=1e-4,
            drops=(0.5,),
            freeze_norm=True,
            augmentation=replace(FLIPS, brightness=0.25),
        ),
        baselines=("mask-rcnn",),
        image_side=512,
    ),
    "multiscale-fcn": Paper(
        # The paper's rate is for a loss summed over the batch's pixels, and ours is their mean.
        replace(PLAIN, steps=4000, batch=4, crop=(256, 256), learning_rate=1e-8 * 4 * 256 * 256),
        first_stage=replace(
            PLAIN, batch=100, crop=(PATCH_SIDE, PATCH_SIDE), learning_rate=4e-5, momentum=0.99
        ),
    ),
    "resnext-yolo": Paper(
        replace(
            PLAIN,
            steps=5000,
            batch=8,
            accumulate=8,
            optimizer="adam",
            learning_rate=0.001,
            drops=(0.8, 0.9),
            warmup=0.2,
            augmentation=Augmentation(),
        ),
        baselines=("yolov3",),
        image_side=512,
    ),
}


def get_paper(name: str) -> Paper:
    """The paper of a network, or the one that compares with it."""
    papers = {n: paper for own, paper in PAPERS.items() for n in (own, *paper.baselines)}
    if name not in papers:
        raise InputError(f"{name!r} has no paper's recipe. Choose from: {', '.join(PAPERS)}.")
    return papers[name]


def derive_network_options(network: str, examples: Sequence[Example]) -> dict[str, Any]:
    """The options that a new network takes from its training set."""
    sizes = [example.objects.sizes for example in examples if example.objects]
    if network not in ("resnext-yolo", "yolov3") or not sizes:
        return {}
    anchors = cluster_anchors(np.maximum(np.concatenate(sizes), 1))
    return {"anchors": anchors.round(1).tolist()}
