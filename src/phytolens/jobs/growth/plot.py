"""Measured plants in matplotlib."""

from typing import TYPE_CHECKING

from phytolens.jobs.photos.photo import PhotoInput
from phytolens.jobs.photos.plot import plot_boxes

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_MAX_LEGEND_ENTRIES = 10


def plot_plants(
    table: pd.DataFrame, image: PhotoInput | None = None, *, ax: Axes | None = None
) -> Axes:
    """Plot each plant's area over time, or its box and id over one photo.

    Parameters
    ----------
    table : pandas.DataFrame
        From `measure_plants`, or the `table` of `growth`.
    image : path, numpy.ndarray or PIL.Image.Image, optional
        The photo to draw on. A path selects its own rows of `table`. Without it, the growth
        curves are plotted, with flagged values as crosses.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    if image is not None:
        return plot_boxes(table, image, lambda row: str(row.plant_id), ax)
    from matplotlib import pyplot

    axes = ax or pyplot.subplots()[1]
    is_timed = table["day"].notna().groupby(table["series"]).any().all()
    has_scale = table["mm_per_px"].notna().all()
    x, y = "day" if is_timed else "frame", "area_mm2" if has_scale else "area_px"
    plants = table.groupby(["series", "plant_id"], sort=False)
    for (series, plant_id), rows in plants:
        label = f"{series} {plant_id}" if table["series"].nunique() > 1 else str(plant_id)
        valid, flagged = rows[rows["flag"].isna()], rows[rows["flag"].notna()]
        (line,) = axes.plot(valid[x], valid[y].astype(float), ".-", label=label.replace("$", r"\$"))
        axes.scatter(flagged[x], flagged[y].astype(float), marker="x", color=line.get_color())
    axes.set(xlabel=x.capitalize(), ylabel="Area, mm²" if has_scale else "Area, px")
    if 1 < len(plants) <= _MAX_LEGEND_ENTRIES:
        axes.legend(title="Plant")
    return axes
