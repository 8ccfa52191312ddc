"""This module draws the learning curves of the groups of one task."""

import io
import warnings
from collections.abc import Callable

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogFormatter, MaxNLocator

from ..wrappers import Array
from .groups import Group
from .series import series_of
from .tables import brief, printable

MOST_CURVES = 10
Middle = Callable[[Array, int], Array]


def _by_episode(group: Group) -> tuple[Array, Array]:
    runs = [record.scores for record in group.drawn]
    scores = np.full((len(runs), max(map(len, runs))), np.nan)
    for line, rows in zip(scores, runs, strict=True):
        line[: len(rows)] = [row.score for row in rows]
    return np.arange(1, scores.shape[1] + 1), scores


def _by_time(group: Group) -> tuple[Array, Array]:
    runs = [np.array([(row.wall_seconds, row.score) for row in r.scores]).T for r in group.drawn]
    ends = [times[index] for times, _ in runs for index in (0, -1)]
    seconds = np.union1d(np.linspace(min(ends), max(ends), 400), ends)
    return seconds, np.array([np.interp(seconds, times, scores, np.nan, np.nan) for times, scores in runs])


def _draw(axes: Axes, x: Array, scores: Array, middle: Middle, colour: str) -> Line2D:
    """A mean over whichever seeds are there would jump as they come and go."""
    shared = np.isfinite(scores.sum(axis=0))
    if not shared.all():
        inner = shared & np.r_[True, shared[:-1]] & np.r_[shared[1:], True]
        marker = "." if np.isfinite(scores).sum(axis=1).min() < 2 else None
        axes.plot(x, np.where(inner, np.nan, scores).T, color=colour, linewidth=0.6, alpha=0.6, marker=marker)
    x, scores = x[shared], scores[:, shared]
    axes.fill_between(x, scores.min(axis=0), scores.max(axis=0), color=colour, alpha=0.18, linewidth=0)
    return axes.plot(x, middle(scores, 0), color=colour, marker="." if len(x) < 4 else None)[0]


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


def _mark_evaluations(panels: list[Axes], group: Group, colour: str) -> None:
    for series in (each for each in series_of(group.drawn) if each.kind == "noise-free"):
        for axes, x in zip(panels, series.places.T[::2], strict=True):
            axes.plot(x, series.values[:, 0], "D", color=colour, markersize=3)


def curves(groups: list[Group], middle: Middle = np.nanmean, scale: str = "linear") -> bytes:
    """Return a PNG of the first groups: the ``middle`` of the seeds and their range, where all have data."""
    shown = groups[:MOST_CURVES]
    with matplotlib.rc_context({"text.parse_math": False, "text.usetex": False}), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The font may lack some glyphs.
        figure = Figure(figsize=(11, 4.2 + 0.22 * len(shown)), dpi=120, layout="constrained")
        panels = figure.subplots(1, 2, sharey=True)
        for axes, arrange, unit in zip(
            panels, (_by_episode, _by_time), ("episode", "wall time (s)"), strict=True
        ):
            lines = [_draw(axes, *arrange(group), middle, f"C{index}") for index, group in enumerate(shown)]
            for threshold in {group.records[0].threshold for group in shown} - {None}:
                axes.axhline(threshold, color="grey", linestyle="--", linewidth=1)
            axes.set_xlabel(unit)
            _set_scale(axes, scale, whole=unit == "episode")
            axes.grid(alpha=0.25)
            axes.spines[["top", "right"]].set_visible(False)
        panels[0].set_ylabel("score")
        for index, group in enumerate(shown):
            _mark_evaluations(list(panels), group, f"C{index}")
        figure.legend(lines, legend(shown), loc="outside lower left", frameon=False)
        picture = io.BytesIO()
        figure.savefig(picture, format="png")
    return picture.getvalue()
