"""A synthetic scene and its crown inventory."""

import filecmp
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from phytolens.core.errors import InputError, format_option
from phytolens.core.objects import Objects
from phytolens.formats.output_files import RUN_RECORD, atomic_write
from phytolens.jobs.crowns.result import CrownsResult
from phytolens.jobs.shell import get_command_name, quote_path
from phytolens.runner.overwrite_guard import check_overwrite, find_run_conflict

if TYPE_CHECKING:
    from phytolens.inference.model import Model

_NOTE = (
    "This scene is drawn in code, not photographed. It shows how phytolens works, "
    "not how accurate it is on real imagery."
)


@dataclass(frozen=True, eq=False, kw_only=True)
class DemoResult(CrownsResult):
    """The result of `demo`: that of `crowns`, and a comparison with the drawn trees.

    Attributes
    ----------
    known : int
        The number of trees in the scene.
    found : int
        The number of detected crowns.
    matched : int
        The crowns that match a known tree, as in the NEON score.
    """

    known: int
    found: int
    matched: int

    def __str__(self) -> str:
        return (
            f"{_NOTE}\nThe model found {self.found} crowns, "
            f"and {self.matched} of them match one of the {self.known} known trees.\n\n"
            f"Open the map:     {self.output.absolute() / 'report.html'}\n"
            f"Correct it:       {get_command_name()} review {quote_path(self.output)}\n"
            f"Your own raster:  {get_command_name()} crowns orthomosaic.tif -o inventory"
        )


def demo(
    *,
    output: str | Path = "phytolens-demo",
    model: str | Path | Model = "crowns",
    device: Literal["cpu", "cuda"] = "cpu",
    workers: int | None = None,
    overwrite: bool = False,
) -> DemoResult:
    """Draw a scene and take its crown inventory.

    Writes scene.tif and known-trees.csv, besides all that `crowns` writes.

    Parameters
    ----------
    output
        The directory to write into.
    model
        A model file, or a bundled model's name.
    device
        Where the network runs.
    workers
        How many cores to use. Defaults to all.
    overwrite
        Replace other results, and edited files, in the output directory.

    Returns
    -------
    DemoResult
    """
    from phytolens.formats.inventory_reader import InventoryReader
    from phytolens.inference.model import load_model
    from phytolens.jobs.crowns.run import run_inventory
    from phytolens.jobs.crowns.settings import Settings
    from phytolens.jobs.demo.scene import draw_scene
    from phytolens.metrics.neon import count_matches
    from phytolens.metrics.overlaps import compute_box_overlaps
    from phytolens.runner.run_record import RunRecord

    directory = Path(output)
    if directory.is_file():
        raise InputError(f"{directory} is a file. Pass a directory as {format_option('output')}.")
    raster, trees = directory / "scene.tif", directory / "known-trees.csv"
    conflict = find_run_conflict(directory / RUN_RECORD, "crowns", [raster])
    check_overwrite(directory, conflict, overwrite)
    with RunRecord("crowns", [raster], {"device": device, "scheduler": None}) as record:
        loaded, scene = load_model(model, device, workers), draw_scene()
        _write_input(raster, scene.write, overwrite)
        _write_input(trees, lambda path: scene.write_trees(path, raster.name), overwrite)
        record.warnings.append(f"{_NOTE} It has {len(scene.trees)} trees.")
        result = run_inventory(record, [raster], directory, loaded, Settings(), overwrite)
    crowns = Objects.concatenate(
        [batch.objects for _, batch in InventoryReader(directory).iter_predictions()]
    )
    counts = count_matches(compute_box_overlaps(crowns, scene.trees))
    return DemoResult(
        **{field.name: getattr(result, field.name) for field in fields(result)},
        known=counts.labelled,
        found=counts.predicted,
        matched=counts.true_positives,
    )


def _write_input(path: Path, write: Callable[[Path], None], overwrite: bool) -> None:
    with atomic_write(path) as partial:
        write(partial)
        is_same = path.is_file() and filecmp.cmp(partial, path, shallow=False)
        check_overwrite(path, None if is_same else "is not the demo's", overwrite)
