"""Measured trees over their photo, in matplotlib."""

from typing import TYPE_CHECKING

from phytolens.jobs.photos.photo import PhotoInput
from phytolens.jobs.photos.plot import plot_boxes
from phytolens.jobs.trees.overlay import format_sizes

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


def plot_trees(table: pd.DataFrame, image: PhotoInput, *, ax: Axes | None = None) -> Axes:
    """Draw each tree's box, label and sizes over its photo.

    Parameters
    ----------
    table : pandas.DataFrame
        From `measure_trees`, or the `table` of `trees`.
    image : path, numpy.ndarray or PIL.Image.Image
        One photo. A path selects its own rows of `table`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        In the photo's pixel coordinates.
    """

    def format_caption(row: pd.Series) -> str:
        return "\n".join([f"{row.tree_id} {row.label}", *format_sizes(row.dropna().to_dict())])

    return plot_boxes(table, image, format_caption, ax)
