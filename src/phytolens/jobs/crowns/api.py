"""Crowns as a GeoDataFrame, and their plot. Nothing is written."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import geopandas as gpd
import numpy as np

from phytolens.core.errors import InputError
from phytolens.core.grid import parse_crs
from phytolens.inference.engine import RasterPredictor
from phytolens.inference.model import Model, load_model
from phytolens.inference.sources import ImageSource, open_source
from phytolens.jobs.crowns.heights import Heights
from phytolens.jobs.crowns.measure import measure_crowns, separate_crowns
from phytolens.jobs.crowns.result import COLUMNS
from phytolens.jobs.crowns.settings import Settings
from phytolens.jobs.options import FiniteNumber, Fraction, PositiveNumber, validate_options

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_PLOT_SIDE = 2000


@validate_options
def detect_crowns(
    image: ImageSource,
    *,
    model: str | Path | Model = "crowns",
    gsd: PositiveNumber | None = None,
    bands: str | Sequence[int] | None = None,
    threshold: Fraction | None = None,
    chm: str | Path | None = None,
    dsm: str | Path | None = None,
    dtm: str | Path | None = None,
    height_unit: Literal["m", "ft", "cm"] | None = None,
    min_height: FiniteNumber | None = None,
    tta: bool = False,
) -> gpd.GeoDataFrame:
    """Detect and measure the tree crowns in one image of any size.

    Parameters
    ----------
    image : path, rasterio dataset, numpy.ndarray or PIL.Image.Image
        Overhead imagery. An array has the shape (height, width, 3).
    model : str, pathlib.Path or Model
        A bundled model's name, a model file, or the result of `load_model`. In a loop, load the
        model once.
    gsd : float, optional
        Ground sample distance in m/pixel, for an image without a CRS.
    bands : sequence of int, optional
        The numbers of the red, green and blue bands, from 1, where the image has no tags.
    threshold : float, optional
        The minimum score of a crown. Defaults to the model's.
    chm : path, optional
        A canopy height model, in any CRS and resolution. Fills ``height_m``.
    dsm, dtm : path, optional
        A surface model and a terrain model, in place of `chm`.
    height_unit : {"m", "ft", "cm"}, optional
        The unit of the height rasters. Defaults to their own, or else metres.
    min_height : float, optional
        Drop crowns lower than this many metres.
    tta : bool
        Average the predictions for four flips, which takes four times as long.

    Returns
    -------
    geopandas.GeoDataFrame
        The columns of crowns.csv, and polygons in the image's CRS. Without a georeference, the
        polygons are in pixels with y down.
    """
    settings = Settings.from_options(**locals())
    loaded = load_model(model).with_tta(tta)
    spec, raster = loaded.spec, open_source(image, settings.bands, gsd)
    if spec.task == "class_map":
        raise InputError(f"{loaded.path} predicts a class map, and crowns need boxes or outlines.")
    predictor, grid = RasterPredictor.from_raster(loaded, raster), raster.grid
    source, tables = predictor.source, []
    with ExitStack() as stack:
        if heights := Heights.open(settings.chm, settings.dsm, settings.dtm, height_unit):
            stack.callback(heights.close)
            heights.validate([grid])
        for block, detections, is_own in predictor.merge_blocks(
            predictor.predict_blocks(threshold)
        ):
            crowns = separate_crowns(detections, is_own, spec.threshold)
            pixel_m2 = grid.pixel_area_at(source.to_raster(block.core.corners.mean(axis=0)))
            tables.append(
                measure_crowns(crowns, source, spec.classes, pixel_m2, heights, min_height)
            )
    outlines = np.concatenate([table.get_map_outlines(grid) for table in tables])
    columns = {
        name: np.arange(1, len(outlines) + 1)
        if name == "crown_id"
        else np.concatenate([table.columns[name] for table in tables])
        for name in COLUMNS
    }
    geometry = gpd.array.GeometryArray(outlines, crs=grid.crs and parse_crs(grid.crs))
    # The constructor validates a column named "geometry" several times, which takes 2 ms.
    frame = gpd.GeoDataFrame(columns | {"outline": geometry}, copy=False)
    frame.columns = [*columns, "geometry"]
    frame.set_geometry("geometry", inplace=True)
    return frame


def plot_crowns(
    crowns: gpd.GeoDataFrame,
    image: ImageSource | None = None,
    *,
    column: str | None = None,
    bands: str | Sequence[int] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot crown outlines over their image.

    Parameters
    ----------
    crowns : geopandas.GeoDataFrame
        The result of `detect_crowns`, or a layer of crowns.gpkg.
    image : path, rasterio dataset, numpy.ndarray or PIL.Image.Image, optional
        The background, reduced to at most 2,000 pixels a side.
    column : str, optional
        The column to colour the outlines by, such as ``"height_m"`` or ``"label"``.
    bands : sequence of int, optional
        The numbers of the image's red, green and blue bands, from 1.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. Defaults to those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        In the image's coordinates: its CRS, or pixels.
    """
    from matplotlib import pyplot
    from matplotlib.transforms import Affine2D

    from phytolens.reports.drawing import OUTLINE

    ax = ax or pyplot.subplots(figsize=(8, 8), layout="constrained")[1]
    corners = None
    if image is not None:
        with open_source(image, bands) as raster:
            grid = raster.grid
            pixels, valid_mask = raster.read(scale=min(1, _MAX_PLOT_SIDE / max(grid.window)))
        if crowns.crs and not grid.is_georeferenced:
            raise InputError("The crowns have a CRS and the image has none. Pass the raster file.")
        crowns = crowns.to_crs(grid.crs) if crowns.crs and grid.crs else crowns
        to_map = Affine2D(np.reshape([*grid.transform, 0, 0, 1], (3, 3))) + ax.transData
        rgba = np.dstack([pixels, valid_mask * np.uint8(255)])
        ax.imshow(rgba, extent=(0, grid.width, grid.height, 0), transform=to_map)
        corners = grid.to_map(grid.window.corners)
    if len(crowns) and column:
        outlines = crowns.set_geometry(crowns.boundary)
        is_numeric = crowns[column].dtype.kind in "fiu"
        legend = {"label": column, "shrink": 0.7} if is_numeric else {"title": column}
        colours = "autumn_r" if is_numeric else "tab10"
        outlines.plot(column, ax=ax, cmap=colours, linewidth=1.2, legend=True, legend_kwds=legend)
    elif len(crowns):
        colour = "black" if image is None else np.divide(OUTLINE, 255)
        crowns.boundary.plot(ax=ax, color=colour, linewidth=1)
    if corners is not None:
        (left, bottom), (right, top) = corners.min(axis=0), corners.max(axis=0)
        ax.set(xlim=(left, right), ylim=(bottom, top) if grid.is_georeferenced else (top, bottom))
    elif crowns.crs is None:
        ax.yaxis.set_inverted(True)
    ax.ticklabel_format(style="plain", useOffset=False)
    return ax
