"""The boxes in a photo job's table, drawn over their photo."""

from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from phytolens.core.errors import InputError
from phytolens.jobs.photos.photo import PhotoInput, find_photos

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_MAX_DISPLAY_SIDE = 2000
_COLOUR = "#ffe033"


def plot_boxes(
    table: pd.DataFrame,
    image: PhotoInput,
    format_caption: Callable[[pd.Series], str],
    ax: Axes | None,
) -> Axes:
    """Show `image` in its own pixel coordinates, with a box and a caption for each of its rows."""
    from matplotlib import pyplot
    from matplotlib.patches import Rectangle

    photo, *others = find_photos(image)
    names = list(table["image_path"].unique())
    if isinstance(photo.source, Path) and not all(name.isdecimal() for name in names):
        # The longest `image_path` that the file's path ends with.
        parts = photo.source.absolute().parts
        endings = (str(PurePosixPath(*parts[start:])) for start in range(1, len(parts)))
        names = [ending for ending in endings if ending in names][:1]
    if others or len(names) > 1:
        raise InputError("Pass one image and, for an array, only its rows of the table.")
    metadata = photo.read_metadata()
    pixels = photo.read_pixels(min(max(metadata.width, metadata.height), _MAX_DISPLAY_SIDE))
    axes = ax or pyplot.subplots()[1]
    axes.imshow(pixels, extent=(0, metadata.width, metadata.height, 0))
    axes.set_axis_off()
    background = {"facecolor": _COLOUR, "linewidth": 0, "pad": 1}
    for _, row in table[table["image_path"].isin(names)].dropna(subset="xmin").iterrows():
        size = row.xmax - row.xmin, row.ymax - row.ymin
        axes.add_patch(Rectangle((row.xmin, row.ymin), *size, fill=False, edgecolor=_COLOUR))
        caption = format_caption(row)
        axes.text(row.xmin, row.ymin, caption, size=8, va="top", bbox=background, parse_math=False)
    return axes
