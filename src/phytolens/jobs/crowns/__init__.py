"""The crown inventory: orthomosaics in, a map and a table of every tree out."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from phytolens.jobs.crowns.result import CrownsResult
from phytolens.jobs.options import (
    FiniteNumber,
    Fraction,
    PositiveInteger,
    PositiveNumber,
    flatten_inputs,
    validate_options,
)

if TYPE_CHECKING:
    from phytolens.inference.model import Model


@validate_options
def crowns(
    *inputs: str | Path,
    output: str | Path,
    gsd: PositiveNumber | None = None,
    bands: str | Sequence[int] | None = None,
    threshold: Fraction | None = None,
    chm: str | Path | None = None,
    dsm: str | Path | None = None,
    dtm: str | Path | None = None,
    height_unit: Literal["m", "ft", "cm"] | None = None,
    min_height: FiniteNumber | None = None,
    stands: str | Path | None = None,
    stands_layer: str | None = None,
    model: str | Path | Model = "crowns",
    tta: bool = False,
    device: Literal["cpu", "cuda"] = "cpu",
    workers: PositiveInteger | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
) -> CrownsResult:
    """Map every tree crown, and the canopy, in orthomosaics.

    Writes crowns.gpkg, crowns.csv, canopy/, report.html, run.json and, with stands, stands.csv.
    An interrupted run resumes.

    Parameters
    ----------
    inputs
        Rasters, or directories to search for them.
    output
        The directory to write into.
    gsd
        Ground sample distance in m/pixel, for images without a CRS.
    bands
        The numbers of the red, green and blue bands, such as 3,2,1, where the file has no tags.
    threshold
        The minimum score of a crown, from 0 to 1. Defaults to the model's.
    chm
        A canopy height model, in any CRS and resolution. Fills height_m, and removes ground
        under 2 m from the canopy mask.
    dsm
        A digital surface model. With dtm, replaces chm.
    dtm
        The digital terrain model to subtract from dsm.
    height_unit
        The unit of the height rasters. Defaults to their own, or else metres.
    min_height
        Drop crowns lower than this many metres.
    stands
        A polygon layer. Crowns are mapped only within it, and summarised for each polygon.
    stands_layer
        The layer's name, if the stands file has several.
    model
        A model file, or a bundled model's name.
    tta
        Average the predictions for four flips. The network takes four times as long.
    device
        Where the network runs.
    workers
        How many cores to use. Defaults to all.
    scheduler
        The address of a Dask scheduler whose workers run the model.
    overwrite
        Replace the results for other inputs, and edited files, in the output directory.

    Returns
    -------
    CrownsResult
    """
    options = dict(locals())
    from phytolens.inference.model import load_model
    from phytolens.runner.run_record import RunRecord

    paths = flatten_inputs(inputs)
    with RunRecord("crowns", paths, {"device": device, "scheduler": scheduler}) as record:
        # The model compiles on one core while the GIS libraries load on another. The thread
        # exits before the workers start, so that they reuse its malloc arena.
        with ThreadPoolExecutor(1) as pool:
            loading = pool.submit(load_model, model, "cpu" if scheduler else device, workers)
            from phytolens.jobs.crowns.run import run_inventory
            from phytolens.jobs.crowns.settings import Settings

        settings, loaded = Settings.from_options(**options), loading.result().with_tta(tta)
        return run_inventory(record, paths, output, loaded, settings, overwrite)
