"""Train one variant of a comparison, and score it on the test set."""

import json
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from benchmarks.published import scores
from benchmarks.published.comparisons import Comparison, Variant
from phytolens.core.class_map import UNKNOWN, ClassMap
from phytolens.core.sample import Example
from phytolens.core.spec import ModelSpec
from phytolens.formats.labels import read_labels
from phytolens.formats.output_files import atomic_write
from phytolens.inference.model import Model
from phytolens.inference.whole_image import compute_class_map
from phytolens.networks.base import SCORE_FLOOR
from phytolens.networks.catalogue import NETWORKS, build_network
from phytolens.training import validation
from phytolens.training.examples import load_examples
from phytolens.training.paper_recipes import PAPERS, derive_network_options
from phytolens.training.plan import FROM_IMAGENET
from phytolens.training.recipe import Augmentation
from phytolens.training.torch_model import as_model, choose_device, has_bf16

VALIDATION_STEP = 10
"""Where a set has no validation part, every tenth training image is one."""


def read_splits(
    comparison: Comparison, data: Path, spec: ModelSpec
) -> tuple[ModelSpec, list[Example], list[Example], list[Example]]:
    """The spec with its classes, and the training, validation and test examples."""
    labels = read_labels(data / comparison.directory)
    spec = replace(spec, classes=labels.classes)
    parts = [
        load_examples([sample for sample in labels.samples if sample.split == split], spec)
        for split in ("train", "val", "test")
    ]
    if comparison.name == "komatsuna":  # Its labels are leaves.
        spec = replace(spec, classes=("background", "plant"))
        parts = [[binarise_leaves(example) for example in part] for part in parts]
    train, held_out, test = parts
    if not held_out:
        held_out = train[VALIDATION_STEP // 2 :: VALIDATION_STEP]
        train = [example for example in train if example not in held_out]
    return spec, train, held_out, test


def binarise_leaves(example: Example) -> Example:
    leaves = example.class_map.indices
    return replace(example, class_map=ClassMap(np.where(leaves == UNKNOWN, leaves, leaves > 0)))


def predict_example(model: Model, example: Example) -> scores.ModelOutput:
    if model.spec.task == "class_map":
        return compute_class_map(model.predict_tile_scores(example.pixels))
    return model.predict_tile_objects(example.pixels, SCORE_FLOOR)


def run_missing(comparisons: list[Comparison], data: Path, results: Path, extras: bool) -> None:
    """Variants that have a result are not run again, so a second call finishes the rest."""
    for comparison in comparisons:
        for variant in comparison.variants:
            result = results / comparison.get_file_name(variant)
            if not result.exists() and (extras or not variant.extra):
                run(comparison, variant, data, result)


def run(comparison: Comparison, variant: Variant, data: Path, result: Path) -> None:
    start_time, paper, device = time.time(), PAPERS[comparison.paper], choose_device()
    spec = ModelSpec(
        variant.network, NETWORKS[variant.network].task, (), image_side=comparison.short_side
    )
    spec, train, held_out, test = read_splits(comparison, data, spec)
    options = variant.options | derive_network_options(variant.network, train)
    torch.manual_seed(variant.seed)
    network = build_network(variant.network, len(spec.classes), variant.pretrained, **options)
    spec = replace(spec, options=options, stride=network.stride, fixed_side=network.fixed_side)
    spec = replace(spec, nms_iou=network.nms_iou)

    recipe = paper.get_recipe(len(train))
    paper_steps = recipe.steps
    if variant.is_default:
        overhead = comparison.directory.startswith(("crowns", "plants"))
        recipe = replace(FROM_IMAGENET, augmentation=Augmentation(overhead=overhead))
    recipe = replace(recipe, steps=comparison.steps or paper_steps, seed=variant.seed)
    if comparison.steps:  # A short schedule has one batch a step, and keeps its last weights.
        changes = {} if variant.is_default else comparison.short_recipe
        recipe = replace(recipe, accumulate=1, validations=0, **changes)
    if comparison.crop:
        recipe = replace(recipe, crop=(comparison.crop, comparison.crop))
    if not variant.first_stage:
        paper = replace(paper, first_stage=None)
    history = paper.fit(
        network,
        spec,
        train,
        recipe,
        validate=(lambda model: validation.validate(model, held_out).score)
        if recipe.validations
        else None,
    ).history

    if spec.task != "class_map":
        spec = replace(
            spec, threshold=validation.validate(as_model(network, spec), held_out).threshold
        )
    model = as_model(network, spec)
    # In 32 bits, scoring class maps on a CPU would take longer than training.
    with torch.autocast(device.type, torch.bfloat16, spec.task == "class_map" and has_bf16(device)):
        compared = [
            scores.compare(predict_example(model, example), example, spec) for example in test
        ]
    record = {
        "steps": history.steps,
        "paper_steps": paper_steps,
        "batch": recipe.batch * recipe.accumulate,
        "crop": recipe.crop,
        "images": {"train": len(train), "validation": len(held_out), "test": len(test)},
        "device": torch.cuda.get_device_name() if device.type == "cuda" else device.type,
        "training_seconds": round(history.seconds, 1),
        "seconds": round(time.time() - start_time, 1),
        "losses": [
            round(float(part.mean()), 4)
            for part in np.array_split(history.losses, min(10, history.steps))
        ],
        "validation": history.scores,
        "options": options,
        "threshold": spec.threshold,
        "scores": scores.compute_metrics(compared, spec.threshold),
        "constant_guess": scores.score_constant_baseline(train, test, spec),
        "resampled": scores.bootstrap_metric(compared, spec.threshold, comparison.metrics[0]),
    }
    with atomic_write(result) as temporary:
        temporary.write_text(json.dumps(record) + "\n")
    print(
        result.name, history.steps, "steps,", record["seconds"], "s", record["scores"], flush=True
    )
