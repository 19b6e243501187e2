"""The one training loop, for boxes, instances and class maps."""

import copy
import itertools
import logging
import math
import sys
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from phytolens.core.errors import InputError
from phytolens.core.progress import track_progress
from phytolens.core.sample import Example
from phytolens.core.spec import ModelSpec
from phytolens.inference.model import Model
from phytolens.inference.runtime import count_available_cores
from phytolens.networks.base import Network
from phytolens.training.checkpoint import Tensors, load_groups, save_groups
from phytolens.training.colour import jitter_colour
from phytolens.training.crops import Batches, build_targets
from phytolens.training.optimisation import (
    build_optimizer,
    class_weights,
    is_encoder_parameter,
    learning_rate,
)
from phytolens.training.recipe import Recipe
from phytolens.training.torch_model import as_model, choose_device, has_bf16, normalise_images

log = logging.getLogger(__name__)

CHECKPOINT_SECONDS = 60.0
MAX_GRADIENT_NORM = 10.0
MAX_SKIPPED_STEPS = 20
VALIDATION_FRACTION = 0.15  # The maximum fraction of a time budget for intermediate validation.


@dataclass
class History:
    losses: list[float] = field(default_factory=list)
    """One for each step."""
    scores: list[tuple[int, float]] = field(default_factory=list)
    """The step and the score of each validation."""
    seconds: float = 0.0
    data_seconds: float = 0.0
    validation_seconds: float = 0.0

    @property
    def steps(self) -> int:
        return len(self.losses)

    @property
    def best_score(self) -> float | None:
        return max((score for _, score in self.scores), default=None)


@dataclass(frozen=True)
class FitResult:
    network: Network
    """The network that was given, with the best weights, in evaluation mode on its device."""
    spec: ModelSpec
    history: History


def fit(
    network: Network,
    spec: ModelSpec,
    examples: Sequence[Example],
    recipe: Recipe,
    *,
    validate: Callable[[Model], float] | None = None,
    minutes: float | None = None,
    checkpoint: str | Path | None = None,
    device: str = "auto",
    workers: int | None = None,
) -> FitResult:
    """Train until `recipe.steps` or `minutes` run out; the schedule follows whichever is nearer.

    `validate` scores a model, higher being better, and picks the weights that are kept. A
    `checkpoint` of the same data and settings is resumed; the caller deletes it when done.
    """
    if not examples:
        raise InputError("There are no labelled images to train on.")
    run = _TrainingState(network, spec, examples, recipe, choose_device(device))
    run.budget = math.inf if minutes is None else 60 * minutes
    if checkpoint is not None and Path(checkpoint).exists():
        run.resume(Path(checkpoint))
    history = run.history
    start_time = checkpoint_time = time.monotonic() - history.seconds
    batches = run.batches(workers)
    for percent in track_progress(range(1, 101), 100, "Training"):
        while run.progress_fraction < percent / 100 or not history.steps:
            wait_start = time.monotonic()
            step_batches = list(itertools.islice(batches, recipe.accumulate))
            history.data_seconds += time.monotonic() - wait_start
            run.step(step_batches)
            history.seconds = time.monotonic() - start_time
            if validate is not None and run.is_validation_due():
                run.validate(validate)
                checkpoint_time = -math.inf
            if checkpoint is not None and time.monotonic() - checkpoint_time > CHECKPOINT_SECONDS:
                run.save(Path(checkpoint))
                checkpoint_time = time.monotonic()
    if validate is not None and not (history.scores and history.scores[-1][0] == history.steps):
        run.validate(validate)
    history.seconds = time.monotonic() - start_time
    weights = run.best or run.ema_model.state_dict()
    if not _is_finite(weights):
        raise InputError("Training diverged: the weights are not finite, so none are saved.")
    network.load_state_dict(weights)
    return FitResult(network.eval(), spec, history)


class _TrainingState:
    """The mutable state of a training run."""

    def __init__(
        self,
        network: Network,
        spec: ModelSpec,
        examples: Sequence[Example],
        recipe: Recipe,
        device: torch.device,
    ) -> None:
        torch.manual_seed(recipe.seed)
        self.spec, self.examples, self.recipe, self.device = spec, examples, recipe, device
        self.network = network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.ema_model = copy.deepcopy(self.network) if recipe.average_weights else self.network
        self.online_values, self.ema_values = (
            [value for value in model.state_dict().values() if value.is_floating_point()]
            for model in (self.network, self.ema_model)
        )
        self.optimizer = build_optimizer(self.network, recipe)
        self.parameters = list(self.network.parameters())
        self.bf16 = has_bf16(device)
        count = len(spec.part_classes or spec.classes)
        # A detector's class maps are canopy masks, which are not weighted.
        weights = class_weights(
            examples, count, "none" if spec.task == "boxes" else recipe.class_weights
        )
        self.class_weights = None if weights is None else torch.tensor(weights).float().to(device)
        self.best: Tensors = {}
        self.history = History()
        self.budget = math.inf
        self.skipped_steps = 0
        self._enter_training_mode()

    @property
    def progress_fraction(self) -> float:
        """The elapsed fraction of the run, leaving time for the last validation."""
        history = self.history
        usable = max(self.budget - self._validation_cost, 1e-9)
        return min(1.0, max(history.steps / self.recipe.steps, history.seconds / usable))

    def batches(self, workers: int | None) -> Iterator[tuple[Tensor, dict[str, Any]]]:
        source = Batches(self.examples, self.spec, self.recipe)
        steps = itertools.count(self.history.steps * self.recipe.accumulate)
        # Only a GPU needs loader processes, and they are cheap only where they fork.
        if self.device.type != "cuda" or sys.platform != "linux":
            if workers:
                torch.set_num_threads(workers)
            return (source[step] for step in steps)
        cv2.setNumThreads(0)
        loader = DataLoader(
            source,
            batch_size=None,
            sampler=steps,
            num_workers=workers or min(8, count_available_cores()),
            pin_memory=True,
            multiprocessing_context="fork",
        )
        return iter(loader)

    def _compute_loss(self, pixels: Tensor, fields: dict[str, Any]) -> Tensor:
        images = pixels.to(self.device, non_blocking=True).permute(0, 3, 1, 2) / 255
        images = normalise_images(jitter_colour(images, self.recipe.augmentation) * 255, self.spec)
        images = images.contiguous(memory_format=torch.channels_last)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16):
            return self.network.loss(images, build_targets(self.device, fields, self.class_weights))

    def step(self, batches: list[tuple[Tensor, dict[str, Any]]]) -> None:
        self.optimizer.zero_grad()
        losses = []
        for batch in batches:
            losses.append(self._compute_loss(*batch) / len(batches))
            losses[-1].backward()
        if not nn.utils.clip_grad_norm_(self.parameters, MAX_GRADIENT_NORM).isfinite():
            self.skipped_steps += 1
            if self.skipped_steps > MAX_SKIPPED_STEPS:
                raise InputError("Training diverged: the loss is no longer finite.")
            return
        self.skipped_steps = 0
        self.history.losses.append(sum(loss.item() for loss in losses))
        rate = learning_rate(self.recipe, self.progress_fraction)
        for group in self.optimizer.param_groups:
            group["lr"] = rate * group["rate_factor"]
        self.optimizer.step()
        if self.ema_model is not self.network:
            # The average spans about the last tenth of the steps so far.
            ema_weight = max(10 / (self.history.steps + 9), 1e-3)
            torch._foreach_lerp_(self.ema_values, self.online_values, ema_weight)

    def is_validation_due(self) -> bool:
        history = self.history
        projected_seconds = history.validation_seconds + self._validation_cost
        return (
            1
            > self.progress_fraction
            >= (len(history.scores) + 1) / max(self.recipe.validations, 1)
            and projected_seconds <= VALIDATION_FRACTION * self.budget
        )

    def validate(self, compute_score: Callable[[Model], float]) -> None:
        start_time, history = time.monotonic(), self.history
        score = float(compute_score(as_model(self.ema_model, self.spec)))
        score = score if math.isfinite(score) else 0.0
        best, weights = history.best_score, self.ema_model.state_dict()
        if (best is None or score >= best) and _is_finite(weights):
            self.best = {name: value.clone() for name, value in weights.items()}
        history.scores.append((history.steps, score))
        history.validation_seconds += time.monotonic() - start_time
        history.seconds += time.monotonic() - start_time
        loss = np.mean(history.losses[-20:])
        log.info("Step %d: loss %.3f, validation score %.4f", history.steps, loss, score)
        self._enter_training_mode()

    def save(self, path: Path) -> None:
        groups = {"network": self.network.state_dict(), "ema": self.ema_model.state_dict()}
        if all(map(_is_finite, groups.values())):
            for index, state in self.optimizer.state_dict()["state"].items():
                groups[str(index)] = state
            metadata = {"identity": self._compute_checksum(), "history": asdict(self.history)}
            save_groups(path, groups | {"best": self.best}, metadata)

    def resume(self, path: Path) -> None:
        groups, metadata = load_groups(path)
        if metadata["identity"] != self._compute_checksum():
            log.info("The data or settings changed since the checkpoint: restarting.")
            return
        self.network.load_state_dict(groups.pop("network"))
        self.ema_model.load_state_dict(groups.pop("ema"))
        self.best = groups.pop("best", {})
        state = {int(index): tensors for index, tensors in groups.items()}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state})
        self.history = History(**metadata["history"])
        log.info("Resuming from the checkpoint at step %d.", self.history.steps)

    @property
    def _validation_cost(self) -> float:
        return self.history.validation_seconds / max(len(self.history.scores), 1)

    def _compute_checksum(self) -> int:
        checksum = zlib.crc32(repr((self.spec, self.recipe)).encode())
        for example in self.examples:
            objects = example.objects or None
            arrays = [example.pixels, example.valid_mask]
            arrays += [example.class_map.indices] if example.class_map else []
            arrays += [objects.boxes, objects.classes] if objects else []
            for array in arrays:
                if array is not None:
                    checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
        return checksum

    def _enter_training_mode(self) -> None:
        self.network.train()
        if self.recipe.freeze_norm:
            for name, module in self.network.named_modules():
                if isinstance(module, nn.BatchNorm2d) and is_encoder_parameter(name):
                    module.eval()


def _is_finite(weights: Tensors) -> bool:
    return bool(torch.stack([value.isfinite().all() for value in weights.values()]).all())
