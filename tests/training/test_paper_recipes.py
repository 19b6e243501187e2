from dataclasses import replace

import numpy as np
import pytest

from phytolens.core.errors import InputError
from phytolens.core.spec import ModelSpec
from phytolens.networks import multiscale_fcn
from phytolens.networks.catalogue import NETWORKS, build_network
from phytolens.training import loop
from phytolens.training.anchors import cluster_anchors
from phytolens.training.optimisation import learning_rate
from phytolens.training.paper_recipes import PAPERS, derive_network_options, get_paper
from tests.support.drawn_discs import drawn_discs

EXAMPLES = [drawn_discs(seed) for seed in range(3)]


def test_k_means_recovers_known_sizes():
    planted = 10 * 1.5 ** np.arange(9)[:, None] * [1, 1.2]
    sizes = np.repeat(planted, 50, 0) * np.random.default_rng(0).normal(1, 0.02, (450, 2))
    np.testing.assert_allclose(cluster_anchors(sizes[::-1]), planted, rtol=0.02)


def test_one_box_still_gives_nine_anchors():
    assert cluster_anchors(np.array([[4, 6]])).tolist() == [[4, 6]] * 9


def test_only_yolo_takes_anchors_from_the_data():
    assert np.shape(derive_network_options("yolov3", EXAMPLES)["anchors"]) == (9, 2)
    assert derive_network_options("detector", EXAMPLES) == {}


def test_baseline_uses_its_papers_recipe():
    for name, paper in PAPERS.items():
        for baseline in paper.baselines:
            assert NETWORKS[baseline].task == NETWORKS[name].task
            assert get_paper(baseline) is get_paper(name)
    with pytest.raises(InputError, match="fusion-fcn"):
        get_paper("detector")


@pytest.mark.parametrize(
    ("name", "rates"),
    [
        ("resnext-yolo", {3999: 1e-3, 4000: 1e-4, 4499: 1e-4, 4500: 1e-5}),
        ("attention-mask-rcnn", {0: 1e-3, 16079: 1e-3, 16080: 1e-4}),
    ],
)
def test_learning_rates_drop_at_published_steps(name, rates):
    recipe = PAPERS[name].recipe
    assert {s: learning_rate(recipe, s / recipe.steps) for s in rates} == pytest.approx(rates)


def test_epochs_convert_to_steps():
    assert PAPERS["fusion-fcn"].get_recipe(367).steps == 3670


def test_the_first_stage_trains_conv1_to_conv7_and_starts_the_second(monkeypatch):
    monkeypatch.setattr(multiscale_fcn, "WIDTHS", (4,) * 6)
    network = build_network("multiscale-fcn", 2)
    stages, real_fit = [], loop.fit

    def watched(part, spec, examples, recipe, **options):
        before = {name: value.clone() for name, value in network.named_parameters()}
        fitted = real_fit(part, spec, examples, recipe, **options)
        kept = {name for name, value in network.named_parameters() if value.equal(before[name])}
        stages.append((recipe.crop, recipe.batch, kept))
        return fitted

    monkeypatch.setattr(loop, "fit", watched)
    paper = PAPERS["multiscale-fcn"]
    spec = ModelSpec("multiscale-fcn", "class_map", ("ground", "disc"))
    paper.fit(network, spec, EXAMPLES, replace(paper.recipe, steps=8, crop=(64, 64)), device="cpu")
    (patch, batch, kept), (crop, _, kept_at_last) = stages
    assert (patch, batch, crop) == ((16, 16), 100, (64, 64))
    assert not [name for name in kept if name.startswith(("encoder", "scores.0"))]
    assert {"scores.1.weight", "classifier.weight"} <= kept - kept_at_last
