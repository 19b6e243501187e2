from dataclasses import replace

import numpy as np
import pytest
import torch

from phytolens.core.class_map import UNKNOWN, ClassMap
from phytolens.core.errors import InputError
from phytolens.core.sample import Example
from phytolens.core.spec import ModelSpec
from phytolens.networks.base import Network
from phytolens.networks.blocks import compute_class_map_loss
from phytolens.training.loop import fit
from phytolens.training.optimisation import class_weights, learning_rate
from phytolens.training.recipe import Recipe
from phytolens.training.torch_model import as_model

SPEC = ModelSpec("any", "class_map", ("dark", "light"))
LIGHT = np.add.outer(np.arange(32) // 16, np.arange(32) // 16).astype(np.uint8) % 2
EXAMPLES = [Example(np.repeat(LIGHT[..., None], 3, 2) * np.uint8(250), class_map=ClassMap(LIGHT))]
RECIPE = Recipe(steps=40, batch=2, crop=(32, 32), learning_rate=0.1, validations=4)


class PerPixel(Network):
    task = "class_map"

    def __init__(self):
        super().__init__()
        torch.manual_seed(1)
        self.layer = torch.nn.Conv2d(3, 2, 1)

    def loss(self, images, targets):
        return compute_class_map_loss(self.layer(images), targets)

    def forward(self, images):
        return {"class_scores": self.layer(images)}


def accuracy(model):
    return (model.predict_tile_scores(EXAMPLES[0].pixels).argmax(2) == LIGHT).mean()


def test_loss_decreases_and_score_rises():
    history = fit(PerPixel(), SPEC, EXAMPLES, RECIPE, validate=accuracy).history
    assert history.steps == 40
    assert history.losses[-1] < history.losses[0] / 3
    assert history.scores[-1] == (40, 1.0)


def killed_after_scoring(scores, checkpoint, observed):
    def validate(model):
        if not scores:
            raise KeyboardInterrupt
        observed.append(model.predict_tile_scores(EXAMPLES[0].pixels))
        return scores.pop(0)

    with pytest.raises(KeyboardInterrupt):
        fit(PerPixel(), SPEC, EXAMPLES, RECIPE, validate=validate, checkpoint=checkpoint)


def test_resumed_run_keeps_best_weights(tmp_path):
    observed, checkpoint = [], tmp_path / "checkpoint"
    killed_after_scoring([0.9, 0.2], checkpoint, observed)
    fitted = fit(PerPixel(), SPEC, EXAMPLES, RECIPE, validate=lambda _: 0.1, checkpoint=checkpoint)
    assert [score for _, score in fitted.history.scores] == [0.9, 0.2, 0.1, 0.1]
    assert (
        as_model(fitted.network, SPEC).predict_tile_scores(EXAMPLES[0].pixels) == observed[0]
    ).all()


def test_changed_labels_do_not_resume(tmp_path):
    checkpoint = tmp_path / "checkpoint"
    killed_after_scoring([0.9], checkpoint, [])
    changed = [replace(EXAMPLES[0], class_map=ClassMap(1 - LIGHT))]
    fitted = fit(PerPixel(), SPEC, changed, RECIPE, validate=lambda _: 0.1, checkpoint=checkpoint)
    assert fitted.history.best_score == 0.1


def test_divergence_is_an_error_and_saves_nothing(tmp_path):
    network = PerPixel()
    network.layer.weight.data.fill_(np.nan)
    with pytest.raises(InputError, match="diverged"):
        fit(network, SPEC, EXAMPLES, RECIPE, checkpoint=tmp_path / "checkpoint")
    assert not list(tmp_path.iterdir())


def test_median_frequency_counts_only_images_that_hold_the_class():
    maps = [[[0, 0, 0, 1]], [[0, 0, 2, 2, UNKNOWN]]]
    examples = [Example(None, class_map=ClassMap(np.array(m, np.uint8))) for m in maps]
    weights = class_weights(examples, 4, "median-frequency")
    assert weights == pytest.approx([0.5 / (5 / 8), 0.5 / 0.25, 1, 0])


def test_step_schedule_drops_learning_rate():
    recipe = Recipe(learning_rate=1, schedule="steps", drops=(0.8, 0.9), warmup=0)
    assert [learning_rate(recipe, done) for done in (0, 0.85, 1)] == pytest.approx([1, 0.1, 0.01])
