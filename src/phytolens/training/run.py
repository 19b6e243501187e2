"""One run of `train`, from a labelled set to the selected model."""

import copy
import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from phytolens.core.errors import InputError, format_option
from phytolens.core.sample import Example, LabelSet
from phytolens.core.spec import ModelSpec
from phytolens.inference.tiling import BLOCK_SIDE
from phytolens.metrics.class_matching import match_classes
from phytolens.networks.base import Network
from phytolens.networks.catalogue import build_network
from phytolens.training import loop
from phytolens.training.budget import fit_time_budget
from phytolens.training.candidates import Candidate, Exporter, remap_classes, select_candidate
from phytolens.training.canopy import add_canopy_targets
from phytolens.training.examples import find_labelled_tiles, load_tiles
from phytolens.training.export import load_network
from phytolens.training.options import TrainingOptions
from phytolens.training.paper_recipes import derive_network_options
from phytolens.training.plan import DEFAULT_NETWORKS, Plan, make_plan, needs_new_head
from phytolens.training.torch_model import as_model, choose_device
from phytolens.training.transfer import transfer
from phytolens.training.validation import compute_selection_metric

log = logging.getLogger(__name__)

MIN_TRANSFERRED_FRACTION = 0.5


@dataclass(frozen=True, eq=False)
class StartingModel:
    """The model that is fine-tuned."""

    name: str
    path: Path
    network: Network
    spec: ModelSpec

    @classmethod
    def load(cls, name: str, path: Path) -> StartingModel:
        return cls(name, path, *load_network(path))


@dataclass(frozen=True, eq=False)
class TrainingOutcome:
    plan: Plan
    history: loop.History
    network: Network
    """As trained, in torch."""
    selected: Candidate
    start_score: float | None
    """What the starting model scores on the same validation data."""
    learned: bool
    """False where training did not beat the starting model, whose weights are then kept."""


def run_training(
    labels: LabelSet, settings: TrainingOptions, start: StartingModel | None, work_directory: Path
) -> TrainingOutcome:
    """`work_directory` holds the checkpoint, from which an interrupted run resumes."""
    device = choose_device(settings.device)
    plan = (
        make_plan(labels, settings, start.spec, start.name)
        if start
        else make_plan(labels, settings)
    )
    training = load_tiles(
        find_labelled_tiles(plan.split.training, plan.spec),
        plan.spec,
        spill_path=work_directory / "training.pixels",
    )
    validation = _load_validation_examples(plan, plan.spec, work_directory / "validation.pixels")
    if not (training and validation):
        raise InputError("Too little of these images is labelled to train on. Label a larger area.")
    network, plan = _initialise_network(plan, settings, start, training)
    if start and start.spec.options.get("canopy") and plan.spec.options.get("canopy"):
        labeller = as_model(start.network.to(device), replace(start.spec, max_gsd=None))
        training = [add_canopy_targets(example, labeller, plan.spec.gsd) for example in training]
    # With a new head the starting file cannot be scored, so the untrained network is the baseline.
    untrained = copy.deepcopy(network) if start and needs_new_head(start.spec, plan.spec) else None

    start_time = time.monotonic()
    probe = as_model(network.to(device), plan.spec)
    free_batch = not (plan.paper or settings.batch)
    batch, count = fit_time_budget(
        probe, plan, validation, free_batch, work_directory / "allowance.json"
    )
    plan = replace(plan, recipe=replace(plan.recipe, batch=batch))
    log.info("%s\n", plan.describe(device.type))
    elapsed_seconds = time.monotonic() - start_time
    validate = partial(compute_selection_metric, examples=validation[:count])
    history = (plan.paper.fit if plan.paper else loop.fit)(
        network,
        plan.spec,
        training,
        plan.recipe,
        validate=validate,
        minutes=plan.minutes and max(plan.minutes - elapsed_seconds / 60, 0),
        checkpoint=work_directory / "checkpoint.safetensors",
        device=device.type,
        workers=settings.workers,
    ).history

    log.info("Exporting, and scoring the exported model.")
    exporter = Exporter(work_directory, training, validation, settings.workers)
    if settings.precision or plan.spec.network not in DEFAULT_NETWORKS.values():
        trained = exporter.export_candidate(network, plan.spec, settings.precision == "int8")
    else:
        trained = exporter.export_int8_if_accurate(network, plan.spec)
    if start is None:
        return TrainingOutcome(plan, history, network, trained, None, learned=True)
    if untrained is None:
        baseline = _evaluate_starting_model(start, plan, exporter)
    else:
        (work_directory / "start").mkdir(exist_ok=True)
        exporter = replace(exporter, directory=work_directory / "start")
        baseline = exporter.export_candidate(untrained, plan.spec, settings.precision == "int8")
    selected = select_candidate(baseline, trained)
    return TrainingOutcome(
        plan, history, network, selected, baseline.score, learned=selected is trained
    )


def _load_validation_examples(plan: Plan, spec: ModelSpec, spill_path: Path) -> list[Example]:
    """Shuffled, so that any prefix is a random subset."""
    examples = load_tiles(
        find_labelled_tiles(plan.split.validation, spec, BLOCK_SIDE), spec, spill_path=spill_path
    )
    return [examples[index] for index in np.random.default_rng(0).permutation(len(examples))]


def _initialise_network(
    plan: Plan, settings: TrainingOptions, start: StartingModel | None, examples: Sequence[Example]
) -> tuple[Network, Plan]:
    """The network with its initial weights, and the plan with the network's stride."""
    spec, recipe = plan.spec, plan.recipe
    if start is None:
        spec = replace(spec, options=derive_network_options(spec.network, examples) | spec.options)
    torch.manual_seed(recipe.seed)
    pretrained = settings.pretrained and start is None
    try:
        network = build_network(spec.network, len(spec.classes), pretrained, **spec.options)
    except (TypeError, ValueError, AttributeError, RuntimeError) as error:
        if not settings.options:
            raise
        raise InputError(
            f"{spec.network} cannot be built with these values of {format_option('option')}: "
            f"{error}. docs/networks.md lists each network's options."
        ) from error
    if start and transfer(start.network, start.spec, network, spec) < MIN_TRANSFERRED_FRACTION:
        raise InputError(
            f"The weights of {start.name} ({start.spec.network}) do not fit the network "
            f"{spec.network}. Omit {format_option('from_')}, or keep its network and options."
        )
    if not (start and start.spec.network == spec.network):
        spec = replace(spec, nms_iou=network.nms_iou)
    spec = replace(spec, stride=network.stride, fixed_side=network.fixed_side)
    width, height = (-(-side // network.stride) * network.stride for side in recipe.crop)
    return network, replace(plan, spec=spec, recipe=replace(recipe, crop=(width, height)))


def _evaluate_starting_model(start: StartingModel, plan: Plan, exporter: Exporter) -> Candidate:
    """The starting model's own file, under the names that these labels give its classes."""
    spec, examples = start.spec, exporter.validation
    if spec.gsd == plan.spec.gsd:
        spec = replace(spec, source_gsd=plan.spec.source_gsd, max_gsd=plan.spec.max_gsd)
    else:
        examples = _load_validation_examples(plan, spec, exporter.directory / "start.pixels")
    indices = [i for i in match_classes(plan.spec.classes, spec.classes) if i is not None]
    names = dict(enumerate(spec.classes)) | dict(zip(indices, plan.spec.classes, strict=True))
    candidate = Candidate.from_file(start.path, remap_classes(examples, indices), exporter.workers)
    return candidate.with_spec(replace(spec, classes=tuple(names.values())))
