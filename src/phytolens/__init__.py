"""Turn images of trees and plants into measurements.

Each command is a function of the same name here. `detect_crowns` and the `measure_*` functions
return tables and write nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from phytolens.core.errors import PhytolensError, PhytolensWarning

if TYPE_CHECKING:
    from phytolens.inference.model import Model, Prediction, load_model
    from phytolens.jobs.check import check
    from phytolens.jobs.convert import convert
    from phytolens.jobs.crowns import crowns
    from phytolens.jobs.crowns.api import detect_crowns, plot_crowns
    from phytolens.jobs.demo import demo
    from phytolens.jobs.evaluate import evaluate
    from phytolens.jobs.growth.command import growth
    from phytolens.jobs.growth.measure import measure_plants
    from phytolens.jobs.growth.plot import plot_plants
    from phytolens.jobs.models import models
    from phytolens.jobs.predict import predict
    from phytolens.jobs.review import review
    from phytolens.jobs.streets.command import streets
    from phytolens.jobs.streets.measure import measure_streets
    from phytolens.jobs.streets.plot import plot_streets
    from phytolens.jobs.train import train
    from phytolens.jobs.trees.command import trees
    from phytolens.jobs.trees.measure import measure_trees
    from phytolens.jobs.trees.plot import plot_trees

__version__ = "0.1.0"

__all__ = [
    "Model",
    "PhytolensError",
    "PhytolensWarning",
    "Prediction",
    "check",
    "convert",
    "crowns",
    "demo",
    "detect_crowns",
    "evaluate",
    "growth",
    "load_model",
    "measure_plants",
    "measure_streets",
    "measure_trees",
    "models",
    "plot_crowns",
    "plot_plants",
    "plot_streets",
    "plot_trees",
    "predict",
    "review",
    "streets",
    "train",
    "trees",
]

_MODULES = {
    **dict.fromkeys(("Model", "Prediction", "load_model"), "inference.model"),
    **dict.fromkeys(("detect_crowns", "plot_crowns"), "jobs.crowns.api"),
    "growth": "jobs.growth.command",
    "measure_plants": "jobs.growth.measure",
    "plot_plants": "jobs.growth.plot",
    "streets": "jobs.streets.command",
    "measure_streets": "jobs.streets.measure",
    "plot_streets": "jobs.streets.plot",
    "trees": "jobs.trees.command",
    "measure_trees": "jobs.trees.measure",
    "plot_trees": "jobs.trees.plot",
}
"""Where each name is defined, if not in the job of that name."""


def __getattr__(name: str) -> object:
    # Importing on first use keeps start-up short.
    if name not in __all__:
        raise AttributeError(f"module 'phytolens' has no attribute {name!r}")
    module = import_module(f"phytolens.{_MODULES.get(name, f'jobs.{name}')}")
    return globals().setdefault(name, getattr(module, name))


def __dir__() -> list[str]:
    return __all__
