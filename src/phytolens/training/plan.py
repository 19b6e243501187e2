"""Every setting of a run, derived from the data and the user's options."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from phytolens.core.errors import InputError, emit_warning, format_option
from phytolens.core.sample import LabelSet, Task
from phytolens.core.spec import ModelSpec
from phytolens.inference.samples import compute_sample_scale, describe_assumed_gsd, describe_scale
from phytolens.metrics.class_matching import match_classes
from phytolens.networks.catalogue import NETWORKS
from phytolens.training.examples import SampleRegion
from phytolens.training.options import TrainingOptions
from phytolens.training.paper_recipes import Paper, get_paper
from phytolens.training.recipe import Augmentation, Recipe
from phytolens.training.split import Split, split_samples
from phytolens.training.statistics import DatasetStatistics

DEFAULT_NETWORKS: dict[Task, str] = {
    "boxes": "detector",
    "instances": "instances",
    "class_map": "segmenter",
}
DEFAULT_MINUTES = 15.0
EPOCHS = 200
STEP_LIMITS = (500, 20_000)
UNLIMITED_STEPS = 10**9
BATCH_PIXELS = 8 * 256 * 256
FROM_IMAGENET = Recipe(
    learning_rate=1.5e-3, encoder_rate=0.5, class_weights="sqrt-median-frequency"
)
FROM_MODEL = replace(FROM_IMAGENET, learning_rate=1e-3, weight_decay=0.01)
WITH_NEW_HEAD = replace(FROM_MODEL, learning_rate=4e-3, encoder_rate=0.125)
TRANSFORMER_RATE = 3e-5
"""A pretrained vision transformer forgets all it knew at the rate that suits a CNN."""
_BACKBONE_OPTIONS = ("encoder", "width")
_LABELS = {"boxes": "boxes", "instances": "polygons", "class_map": "class maps"}


@dataclass(frozen=True)
class Plan:
    spec: ModelSpec
    recipe: Recipe
    split: Split
    minutes: float | None
    origin: str
    """Where the first weights come from, in words."""
    paper: Paper | None = None

    def summarise(self) -> dict[str, str]:
        spec, recipe = self.spec, self.recipe
        options = ", ".join(f"{key}={value}" for key, value in spec.options.items())
        limits = [f"{self.minutes:g} minutes"] if self.minutes else []
        limits += [f"{recipe.steps:,} steps"] * (recipe.steps < UNLIMITED_STEPS)
        view = "overhead: any rotation" if recipe.augmentation.overhead else "upright"
        entries = {
            "Task": _LABELS[spec.task],
            "Classes": ", ".join(spec.classes),
            "Network": f"{spec.network} ({options})" if options else spec.network,
            "Starts from": self.origin,
            "Scale": describe_scale(spec),
            "Training": _describe_regions(self.split.training),
            "Validation": f"{_describe_regions(self.split.validation)}, {self.split.method}",
            "Batch": "{} tiles of {}×{} px".format(recipe.batch, *recipe.crop),
            "Augmentation": view,
            "Optimiser": f"{recipe.optimizer} at {recipe.learning_rate:g}, {recipe.schedule}",
            "Length": " or ".join(limits) + ", whichever ends first" * (len(limits) > 1),
        }
        return entries | (
            {"Class weights": recipe.class_weights} if spec.task == "class_map" else {}
        )

    def describe(self, device: str) -> str:
        entries = self.summarise() | {"Device": device}
        return "\n".join([*(f"{name:<14}{value}" for name, value in entries.items())])


def make_plan(
    labels: LabelSet,
    settings: TrainingOptions,
    start: ModelSpec | None = None,
    start_name: str = "",
) -> Plan:
    """`start` describes the model that is fine-tuned, if any."""
    network = settings.net or _choose_network(labels.task, start)
    task = _get_task(network, labels)
    paper = None
    if settings.recipe != "default":
        paper = get_paper(network if settings.recipe == "paper" else settings.recipe)
    split = split_samples(labels, settings.split_by)
    statistics = DatasetStatistics([region.sample for region in split.training])
    seen_from_above = bool(start and start.gsd) or statistics.is_overhead_view()
    overhead = settings.view == "overhead" if settings.view else seen_from_above

    classes = ("background",) * (task == "class_map" != labels.task) + labels.classes
    spec = ModelSpec(network, task, classes)
    if start:
        inherited = replace(statistics.inherit_scale(start, overhead), part_classes=(), card="")
        spec = replace(inherited, network=network, task=task, classes=classes, precision="f32")
    elif paper and paper.image_side and not statistics.gsd:
        spec = replace(spec, image_side=paper.image_side)
    else:
        spec = statistics.choose_scale(spec, overhead)
    spec = replace(spec, options=_derive_options(network, labels.task, start) | settings.options)

    recipe = _derive_recipe(spec, split, statistics, settings, paper, overhead, start)
    minutes = settings.minutes or (None if paper or settings.steps else DEFAULT_MINUTES)
    is_pretrained = settings.pretrained and NETWORKS[network].has_pretrained_encoder
    origin = start_name or ("ImageNet weights" if is_pretrained else "random weights")
    if note := describe_assumed_gsd([s for s in labels.samples if s.split != "test"], spec):
        emit_warning(note)
    if start and start.gsd != spec.gsd:
        emit_warning(f"These images need another scale than {start_name}'s {start.gsd:g} m.")
    if held_out := sum(sample.split == "test" for sample in labels.samples):
        emit_warning(f"The set's {held_out:,} test images are left out, for `phytolens evaluate`.")
    return Plan(spec, recipe, split, minutes, origin, paper)


def needs_new_head(start: ModelSpec, spec: ModelSpec) -> bool:
    return start.network != spec.network or None in match_classes(spec.classes, start.classes)


def _choose_network(task: Task, start: ModelSpec | None) -> str:
    """A model stays what it is if these labels can teach it; polygons can teach boxes."""
    if start and (start.task == task or task == "instances"):
        return start.network
    return DEFAULT_NETWORKS[task]


def _get_task(network: str, labels: LabelSet) -> Task:
    """Polygons can teach any network; boxes and class maps only their own kind."""
    task = NETWORKS[network].task if network in NETWORKS else None
    if task is None or labels.task not in ("instances", task):
        compatible = [
            name for name, net in NETWORKS.items() if labels.task in ("instances", net.task)
        ]
        problem = (
            f"{network} learns {_LABELS[task]}" if task else f"There is no network {network!r}"
        )
        raise InputError(
            f"{problem}. These labels are {_LABELS[labels.task]}, for which "
            f"{format_option('net')} takes: {', '.join(compatible)}."
        )
    return task


def _derive_options(network: str, label_task: Task, start: ModelSpec | None) -> dict[str, Any]:
    options = {}
    if start and start.network == network:
        # Nothing here would teach a head for parts, so it would go stale.
        options = {key: value for key, value in start.options.items() if key != "part_count"}
    elif start and {network, start.network} <= set(DEFAULT_NETWORKS.values()):
        options = {key: start.options[key] for key in _BACKBONE_OPTIONS if key in start.options}
    if network == "detector" and label_task == "instances" and not options.get("canopy"):
        options["outlines"] = True
    if network == "segmenter" and not (start and start.network == network):
        options["detail"] = True
    return options


def _derive_recipe(
    spec: ModelSpec,
    split: Split,
    statistics: DatasetStatistics,
    settings: TrainingOptions,
    paper: Paper | None,
    overhead: bool,
    start: ModelSpec | None,
) -> Recipe:
    if paper:
        recipe = paper.get_recipe(len(split.training))
    else:
        crop = (
            (settings.tile,) * 2 if settings.tile else statistics.choose_tile_size(spec, overhead)
        )
        batch = settings.batch or int(np.clip(round(BATCH_PIXELS / math.prod(crop)), 2, 16))
        area = sum(
            p.get_labelled_area().area * compute_sample_scale(p.sample, spec) ** 2
            for p in split.training
        )
        steps = int(np.clip(EPOCHS * area / (batch * math.prod(crop)), *STEP_LIMITS))
        recipe = replace(
            _choose_base_recipe(spec, start),
            steps=UNLIMITED_STEPS if settings.minutes else steps,
            batch=batch,
            crop=crop,
            augmentation=Augmentation(
                overhead=overhead, rotation_deg=45 if overhead else 5, degrade=0.1
            ),
        )
    return replace(
        recipe,
        steps=settings.steps or recipe.steps,
        batch=settings.batch or recipe.batch,
        crop=(settings.tile, settings.tile) if settings.tile else recipe.crop,
        seed=settings.seed,
    )


def _choose_base_recipe(spec: ModelSpec, start: ModelSpec | None) -> Recipe:
    recipe = FROM_IMAGENET
    if start:
        recipe = WITH_NEW_HEAD if needs_new_head(start, spec) else FROM_MODEL
    if str(spec.options.get("encoder")).startswith("vit_"):
        return replace(recipe, encoder_rate=TRANSFORMER_RATE / recipe.learning_rate)
    return recipe


def _describe_regions(regions: list[SampleRegion]) -> str:
    whole = all(region == SampleRegion.whole(region.sample) for region in regions)
    images = f"{'' if whole else 'part of '}{len(regions):,} image{'s' * (len(regions) != 1)}"
    if regions[0].sample.read_class_map:
        return images
    return f"{sum(len(region.get_centred_objects()) for region in regions):,} objects in {images}"
