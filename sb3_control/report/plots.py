"""Learning curves of the groups of one env, as images."""

import io
import warnings

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from ..runs.curve import Axis, get_series
from .groups import Group
from .tables import make_printable, shorten

MAX_CURVES_PER_IMAGE, MAX_CURVES_PER_ENV = 10, 30
"""Limits on the groups in one image, and in an env's interactive chart or all its images together."""
_PANELS: dict[Axis, str] = {"episodes": "episode", "steps": "env steps", "seconds": "wall time (s)"}


def _draw_group(axes: Axes, group: Group, axis: Axis, color: str) -> None:
    for kind, _, x, values, _ in get_series(group.plotted, axis):
        marker = "." if len(x) < 4 else None
        if kind == "score":
            axes.plot(x, values[:, 0], color=color, marker=marker)
            if len(group.final_scores) > 1:
                axes.fill_between(x, values[:, 1], values[:, 2], color=color, alpha=0.1, linewidth=0)
        elif kind == "seed":
            axes.plot(x, values[:, 0], color=color, linewidth=0.6, alpha=0.6, marker=marker)
        elif kind == "deterministic":
            axes.plot(x, values[:, 0], "D", color=color, markersize=3)


def get_legend_labels(groups: list[Group]) -> list[str]:
    """Label each group with its number, algorithm and settings, and its backend and features if they vary."""
    varying = [1, *(index for index in (2, 3) if len({group.labels[index] for group in groups}) > 1)]
    names = ([f"#{g.number}", *(g.labels[index] for index in varying), shorten(g.settings)] for g in groups)
    return [make_printable(" ".join(name)) for name in names]


def plot_groups(groups: list[Group]) -> bytes:
    """Return a PNG with the mean and range over the seeds of up to ``MAX_CURVES_PER_IMAGE`` groups."""
    shown = groups[:MAX_CURVES_PER_IMAGE]
    plain_text = matplotlib.rc_context({"text.parse_math": False, "text.usetex": False})
    with plain_text, warnings.catch_warnings(action="ignore"):  # The font may lack some glyphs.
        figure = Figure(figsize=(13, 4.2 + 0.22 * len(shown)), dpi=120, layout="constrained")
        panels = figure.subplots(1, len(_PANELS), sharey=True)
        for axes, (axis, unit) in zip(panels, _PANELS.items(), strict=True):
            for index, group in reversed(list(enumerate(shown))):  # The best is drawn last.
                _draw_group(axes, group, axis, f"C{index}")
            for threshold in {group.records[0].threshold for group in shown} - {None}:
                axes.axhline(threshold, color="gray", linestyle="--", linewidth=1)
            axes.set_xlabel(unit)
            axes.grid(alpha=0.25)
            axes.spines[["top", "right"]].set_visible(False)
        panels[0].xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        panels[0].set_ylabel(shown[0].records[0].metric)
        lines = [Line2D([], [], color=f"C{index}") for index in range(len(shown))]
        figure.legend(lines, get_legend_labels(shown), loc="outside lower left", frameon=False)
        image = io.BytesIO()
        figure.savefig(image, format="png")
    return image.getvalue()
