"""The `phytolens` command: each subcommand is the Python function of the same name."""

import logging
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from cyclopts import App, Parameter

from phytolens import __version__
from phytolens.core.errors import PhytolensError, PhytolensWarning, use_flag_names

# The summaries are repeated here so that `--help` imports no job.
COMMANDS = {
    "demo": "Draw a scene and take its crown inventory.",
    "crowns": "Map every tree crown in orthomosaics.",
    "review": "Correct a crown inventory in the browser.",
    "trees": "Outline and measure trees in photos from the ground.",
    "streets": "Measure greenery and sky in street photos.",
    "growth": "Follow plants through series of photos.",
    "check": "Report the classes, sizes and faults of a labelled set.",
    "train": "Train or fine-tune a model on your own labels.",
    "evaluate": "Score a model, or a file of predictions, against labels.",
    "predict": "Write a model's predictions in a label format.",
    "convert": "Write labels in another format.",
    "models": "List bundled models and networks, or show a model's card.",
}


class _PandasImportBlocker:
    """Fails pyogrio's eager, optional import of pandas and geopandas, which slows start-up.

    The commands use only pyogrio's array interface. Imports from anywhere else succeed.
    """

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        importer = getattr(sys.modules.get("pyogrio._compat"), "__spec__", None)
        if name in ("pandas", "geopandas") and getattr(importer, "_initializing", False):
            raise ModuleNotFoundError(name)


def build_app() -> App:
    """Return the cyclopts application, whose commands are imported on first use."""
    app = App(
        name="phytolens",
        help="Turn images of trees and plants into measurements.",
        version=__version__,
        help_format="plaintext",  # A Markdown renderer takes a quarter of `--help` to import.
        default_parameter=Parameter(negative_iterable=(), negative_none=()),
        result_action="return_value",
    )
    for order, (name, summary) in enumerate(COMMANDS.items()):
        target = f"phytolens.cli.commands:{name}"
        app.command(target, name=name, help=summary, sort_key=order, help_format="markdown")
    return app


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit code. See docs/outputs.md."""
    if arguments is None:  # In a caller's process, geopandas must keep working with pyogrio.
        sys.meta_path.insert(0, _PandasImportBlocker())
    try:
        with use_flag_names(), _print_messages():
            result = build_app()(arguments)
            if result is not None:
                print(result, flush=True)
    except BrokenPipeError:
        # The reader closed the pipe, as `head` does. This avoids a second error at shutdown.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (PhytolensError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 1 if getattr(result, "failures", None) else 0


@contextmanager
def _print_messages() -> Iterator[None]:
    """Print log records and warnings to stderr, without source locations."""
    logger, handler = logging.getLogger("phytolens"), logging.StreamHandler()
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings(action="once", category=PhytolensWarning):
            warnings.showwarning = lambda message, *_: logger.warning("Warning: %s", message)
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
