"""Learning curves of the groups of one task."""

import io
import warnings
from collections.abc import Callable

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from ..wrappers import Array
from .groups import Group
from .tables import brief, printable

MOST_CURVES = 10


def _by_episode(group: Group) -> tuple[Array, Array]:
    runs = [record.scores for record in group.records if record.scores]
    scores = np.full((len(runs), max(map(len, runs))), np.nan)
    for line, rows in zip(scores, runs, strict=True):
        line[: len(rows)] = [row.score for row in rows]
    return np.arange(1, scores.shape[1] + 1), scores


def _by_time(group: Group) -> tuple[Array, Array]:
    runs = [
        np.array([(row.wall_seconds, row.score) for row in r.scores]).T for r in group.records if r.scores
    ]
    start, end = min(times[0] for times, _ in runs), max(times[-1] for times, _ in runs)
    seconds = np.linspace(start, end, 400 if end > start else 1)
    return seconds, np.array([np.interp(seconds, times, scores, np.nan, np.nan) for times, scores in runs])


def curves(
    groups: list[Group], middle: Callable[[Array, int], Array] = np.nanmean, scale: str = "linear"
) -> bytes:
    """A PNG of the first groups: the ``middle`` of the seeds that got so far, and their range."""
    shown = groups[:MOST_CURVES]
    varying = [index for index in (2, 3) if len({group.labels[index] for group in shown}) > 1]
    with matplotlib.rc_context({"text.parse_math": False, "text.usetex": False}), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # times that no seed covers, and glyphs that the font lacks
        figure = Figure(figsize=(11, 4.2 + 0.22 * len(shown)), dpi=120, layout="constrained")
        panels = figure.subplots(1, 2, sharey=True)
        for axes, arrange, unit in zip(
            panels, (_by_episode, _by_time), ("episode", "wall time (s)"), strict=True
        ):
            lines: list[Line2D] = []
            for index, group in enumerate(shown):
                (x, scores), colour = arrange(group), f"C{index}"
                axes.fill_between(
                    x, np.nanmin(scores, 0), np.nanmax(scores, 0), color=colour, alpha=0.18, linewidth=0
                )
                lines += axes.plot(x, middle(scores, 0), color=colour, marker="." if len(x) < 4 else None)
            for threshold in {group.records[0].threshold for group in shown} - {None}:
                axes.axhline(threshold, color="grey", linestyle="--", linewidth=1)
            axes.set(xlabel=unit, xscale=scale)
            axes.grid(alpha=0.25)
            axes.spines[["top", "right"]].set_visible(False)
        panels[0].set_ylabel("score")
        if scale == "linear":
            panels[0].xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        names = [
            printable(
                " ".join([f"#{g.number}", g.labels[1], *(g.labels[i] for i in varying), brief(g.settings)])
            )
            for g in shown
        ]
        figure.legend(lines, names, loc="outside lower left", frameon=False)
        picture = io.BytesIO()
        figure.savefig(picture, format="png")
    return picture.getvalue()
