"""`phytolens models`: the bundled models and the networks, or one model's card."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from phytolens.core.spec import ModelSpec
from phytolens.formats.model_file import list_bundled_models, read_spec, resolve_model
from phytolens.inference.samples import describe_scale
from phytolens.networks.catalogue import NETWORKS, Entry
from phytolens.reports.text_table import format_text_table
from phytolens.runner.run_result import RunResult

if TYPE_CHECKING:
    import pandas as pd

_OUTPUT_NAMES = {"boxes": "boxes", "instances": "outlines", "class_map": "class map"}
_MAX_LISTED_CLASSES = 4


@dataclass(frozen=True, eq=False)
class ModelCard(RunResult):
    """One model file. `table` has a row of its properties."""

    path: Path
    spec: ModelSpec

    def describe(self) -> dict[str, str]:
        spec = self.spec
        options = ", ".join(f"{key}={value}" for key, value in spec.options.items())
        properties = {
            "Network": f"{spec.network} ({options})" if options else spec.network,
            "Output": _OUTPUT_NAMES[spec.task]
            + " with outlines" * bool(spec.options.get("outlines")),
            "Classes": ", ".join(spec.classes),
            "Scale": describe_scale(spec),
            "Precision": spec.precision,
            "Size": f"{self.path.stat().st_size / 1e6:.1f} MB",
        }
        return properties | (
            {} if spec.task == "class_map" else {"Threshold": f"{spec.threshold:g}"}
        )

    def _load_table(self) -> pd.DataFrame:
        return _build_table({self.path.stem: self})

    def __str__(self) -> str:
        properties = format_text_table(
            ["File", str(self.path)], list(self.describe().items()), text_columns=2
        )
        return f"{properties}\n\n{self.spec.card}".rstrip()


@dataclass(frozen=True, eq=False)
class Catalogue(RunResult):
    """The bundled models and the trainable networks. `table` has a row for each model."""

    models: dict[str, ModelCard]
    networks: dict[str, Entry]

    def _load_table(self) -> pd.DataFrame:
        return _build_table(self.models)

    def __str__(self) -> str:
        models = []
        for name, card in self.models.items():
            properties, classes = card.describe(), card.spec.classes
            listed = (
                properties["Classes"] if len(classes) <= _MAX_LISTED_CLASSES else str(len(classes))
            )
            models.append([name, properties["Output"], listed, properties["Size"]])
        networks = [
            [name, _OUTPUT_NAMES[net.task], net.summary] for name, net in self.networks.items()
        ]
        return "\n\n".join(
            [
                format_text_table(
                    ["Bundled model", "Output", "Classes", "Size"], models, text_columns=3
                ),
                format_text_table(["Network", "Output", "Summary"], networks, text_columns=3),
                "`phytolens models NAME` shows a model's card. `phytolens train --net NAME` "
                "trains a network.",
            ]
        )


def _build_table(cards: dict[str, ModelCard]) -> pd.DataFrame:
    import pandas as pd

    return pd.DataFrame([{"Model": name, **card.describe()} for name, card in cards.items()])


def models(model: str | Path | None = None) -> Catalogue | ModelCard:
    """List bundled models and networks, or show a model's card.

    Parameters
    ----------
    model
        A model file or a bundled model's name.

    Returns
    -------
    Catalogue or ModelCard
        The catalogue, or with `model` its card.
    """
    if model is None:
        cards = {
            name: ModelCard(path, read_spec(path)) for name, path in list_bundled_models().items()
        }
        return Catalogue(cards, NETWORKS)
    path = resolve_model(model)
    return ModelCard(path, read_spec(path))
