"""The class shares of street photos, in matplotlib."""

from typing import TYPE_CHECKING

import numpy as np

from phytolens.reports.street_report import build_palette

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_MAX_LABELLED_PHOTOS = 40


def plot_streets(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draw each photo's class shares as a stacked bar, with the greenest photo at the top.

    Parameters
    ----------
    table : pandas.DataFrame
        From `measure_streets`, or the `table` of `streets`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        With shares from 0 to 1 along x, and ranks from 0 along y.
    """
    from matplotlib import pyplot

    ranked = table.sort_values("green_view", ascending=False, kind="stable")
    shares = ranked.filter(regex="^share_").fillna(0)
    classes = [column.removeprefix("share_") for column in shares]
    colours = np.array(build_palette(classes, [])) / 255
    axes = ax or pyplot.subplots(layout="constrained")[1]
    edges, left = np.arange(len(ranked) + 1) - 0.5, np.zeros(len(ranked))
    for name, colour, values in zip(classes, colours, shares.to_numpy().T, strict=True):
        style = {"orientation": "horizontal", "fill": True, "color": colour, "label": name}
        axes.stairs(left + values, edges, baseline=left, **style)
        left = left + values
    axes.set(xlim=(0, 1), ylim=(edges[-1], edges[0]), xlabel="Share of the view")
    if len(ranked) <= _MAX_LABELLED_PHOTOS:
        axes.set_yticks(range(len(ranked)), ranked.image_path, parse_math=False)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return axes
