"""Charts as inline SVG, coloured by the page's style sheet.

Only `lines` uses matplotlib. Importing it would slow down every `crowns` run, whose report needs
just histograms.
"""

import io
import math
import re
from collections.abc import Mapping, Sequence

import numpy as np
from markupsafe import Markup
from numpy.typing import ArrayLike

from phytolens.reports.drawing import get_colour
from phytolens.reports.pages import render_page

_MAX_LEGEND_ENTRIES = 24
_MAX_MARKERS = 600
_NO_DATA = Markup('<p class="muted">Nothing to plot.</p>')

type Curves = Mapping[str, tuple[Sequence[float] | np.ndarray, ArrayLike]]


def histogram(
    values: ArrayLike,
    x_label: str,
    y_label: str = "Count",
    *,
    weights: ArrayLike | None = None,
    limits: tuple[float, float] | None = None,
) -> Markup:
    """Return a histogram with round bin edges. `weights` are the counts of pre-binned values."""
    data = np.asarray(values, dtype=float)
    counts = np.ones(len(data)) if weights is None else np.asarray(weights, dtype=float)
    is_valid = np.isfinite(data) & (counts > 0)
    if not is_valid.any():
        return _NO_DATA
    data, counts = data[is_valid], counts[is_valid]
    low, high = limits or (data.min(), data.max())
    if math.isclose(low, high):
        low, high = low - 0.5, high + 0.5
    step = _round_step((high - low) / min(30, max(10, 2 * math.sqrt(counts.sum()))))
    last = math.ceil(high / step) if limits else math.floor(high / step) + 1
    edges = np.round(np.arange(math.floor(low / step), last + 1) * step, 12)
    counts = np.histogram(data, edges, weights=counts)[0]
    x_step, y_step = _round_step(np.ptp(edges) / 8), _round_step(max(counts.max(), 4) / 5)
    pieces = render_page(
        "histogram.html",
        edges=edges,
        counts=counts,
        x_ticks=np.arange(math.ceil(edges[0] / x_step), edges[-1] / x_step + 1e-9) * x_step,
        y_ticks=np.arange(math.ceil(max(counts.max(), 4) / y_step) + 1) * y_step,
        x_label=x_label,
        y_label=y_label,
    )
    return Markup(b"".join(pieces).decode())


def lines(
    series: Curves,
    x_label: str,
    y_label: str,
    *,
    colours: Mapping[str, str] | None = None,
    dashed: Curves | None = None,
) -> Markup:
    """Return a line chart with a legend.

    Parameters
    ----------
    series
        The (x, y) of each line, by name. None or NaN leaves a gap.
    x_label, y_label
        The axis labels.
    colours
        A hexadecimal colour for each name.
    dashed
        Less certain lines, each drawn in the colour of the series of its name.
    """
    from matplotlib import style
    from matplotlib.figure import Figure

    curves = [(name, np.array(xy, float), "--") for name, xy in (dashed or {}).items()]
    curves += [(name, np.array(xy, float), "-") for name, xy in series.items()]
    point_count = sum(np.isfinite(xy).all(axis=0).sum() for _, xy, _ in curves)
    if not point_count:
        return _NO_DATA
    palette = {
        name: (colours or {}).get(name, "#{:02x}{:02x}{:02x}".format(*get_colour(index)))
        for index, name in enumerate({**series, **(dashed or {})})
    }
    settings = {"svg.fonttype": "none", "svg.hashsalt": "phytolens", "text.parse_math": False}
    with style.context(["default", settings]):
        figure = Figure((6.4, 2.8))
        axes = figure.add_axes((0.125, 0.17, 0.84, 0.76), xlabel=x_label, ylabel=y_label)
        for index, (name, xy, line_style) in enumerate(curves):
            marker = "." if point_count <= _MAX_MARKERS or xy.shape[1] == 1 else ""
            (line,) = axes.plot(*xy, marker + line_style, color=palette[name], gid=f"curve-{index}")
            line.set(linewidth=1.3 if line_style == "-" else 0.8, markersize=5)
        axes.set_ylim(bottom=min(0, axes.dataLim.ymin))
        axes.ticklabel_format(scilimits=(-4, 6), useOffset=False)
        axes.tick_params(length=0)
        axes.grid(axis="y")
        axes.spines[:].set_visible(False)
        figure.savefig(buffer := io.StringIO(), format="svg", transparent=True)
    # Keep the drawing, without the XML prologue, the metadata and the page-wide <style>.
    drawing = re.sub(
        r'<g id="curve-(\d+)">',
        lambda match: Markup('<g class="line"><title>{}</title>').format(curves[int(match[1])][0]),
        buffer.getvalue().partition("</defs>")[2],
    )
    chart = Markup(
        '<svg class="chart lines" viewBox="0 0 460.8 201.6" role="img" aria-label="{} by {}">'
    ).format(y_label, x_label) + Markup(drawing.replace("xlink:href=", "href="))
    return chart + (legend(palette) if 1 < len(palette) <= _MAX_LEGEND_ENTRIES else "")


def legend(colours: Mapping[str, str | Sequence[int]]) -> Markup:
    """Return a swatch for each name. A colour is CSS text, or 8-bit RGB."""
    entry = Markup('<li><i style="background:{}"></i>{}</li>')
    entries = (
        entry.format(colour if isinstance(colour, str) else "rgb({},{},{})".format(*colour), name)
        for name, colour in colours.items()
    )
    return Markup('<ul class="legend">{}</ul>').format(Markup().join(entries))


def _round_step(min_step: float) -> float:
    """Return the smallest 1, 2 or 5 times a power of ten that is at least `min_step`."""
    power = 10.0 ** math.floor(math.log10(min_step))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= min_step * 0.999)
