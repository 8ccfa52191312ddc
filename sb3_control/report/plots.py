"""This module draws the learning curves of the groups of one task."""

import io
import warnings

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogFormatter, MaxNLocator

from ..runs.curve import Axis, Series, series_of
from .groups import Group
from .tables import brief, printable

MOST_CURVES, MOST_PICTURED = 10, 30
"""A picture has the first number of groups, and a task's chart or all its pictures the second."""
_PANELS: dict[Axis, str] = {"episodes": "episode", "seconds": "wall time (s)"}


def _draw(axes: Axes, series: list[Series], colour: str, with_band: bool) -> None:
    for kind, _, x, values in series:
        dots = "." if len(x) < 4 else None
        if kind == "score":
            axes.plot(x, values[:, 0], color=colour, marker=dots)
            if with_band:
                axes.fill_between(x, values[:, 1], values[:, 2], color=colour, alpha=0.18, linewidth=0)
        elif kind == "seed":
            axes.plot(x, values[:, 0], color=colour, linewidth=0.6, alpha=0.6, marker=dots)
        elif kind == "noise-free":
            axes.plot(x, values[:, 0], "D", color=colour, markersize=3)


def _set_scale(axes: Axes, scale: str, whole: bool) -> None:
    axes.set_xscale(scale)
    if scale == "log":  # Its own labels are formulas, and those are off so that users' names stay text.
        axes.xaxis.set_major_formatter(LogFormatter())
        axes.xaxis.set_minor_formatter(LogFormatter())
    elif whole:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def legend(groups: list[Group]) -> list[str]:
    varying = [1, *(index for index in (2, 3) if len({group.labels[index] for group in groups}) > 1)]
    names = ([f"#{g.number}", *(g.labels[index] for index in varying), brief(g.settings)] for g in groups)
    return [printable(" ".join(name)) for name in names]


def curves(groups: list[Group], scale: str = "linear") -> bytes:
    """Return a PNG of up to ``MOST_CURVES`` groups: the mean of the seeds and their range."""
    shown = groups[:MOST_CURVES]
    with matplotlib.rc_context({"text.parse_math": False, "text.usetex": False}), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The font may lack some glyphs.
        figure = Figure(figsize=(11, 4.2 + 0.22 * len(shown)), dpi=120, layout="constrained")
        panels = figure.subplots(1, 2, sharey=True)
        for axes, (axis, unit) in zip(panels, _PANELS.items(), strict=True):
            for index, group in enumerate(shown):
                _draw(axes, series_of(group.drawn, axis), f"C{index}", with_band=len(group.finals) > 1)
            for threshold in {group.records[0].threshold for group in shown} - {None}:
                axes.axhline(threshold, color="grey", linestyle="--", linewidth=1)
            axes.set_xlabel(unit)
            _set_scale(axes, scale, whole=unit == "episode")
            axes.grid(alpha=0.25)
            axes.spines[["top", "right"]].set_visible(False)
        panels[0].set_ylabel(shown[0].records[0].measure)
        lines = [Line2D([], [], color=f"C{index}") for index in range(len(shown))]
        figure.legend(lines, legend(shown), loc="outside lower left", frameon=False)
        picture = io.BytesIO()
        figure.savefig(picture, format="png")
    return picture.getvalue()
