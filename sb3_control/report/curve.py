"""This module draws the learning curve of one run, or of its seeds."""

import contextlib
import io
import warnings

from ..config.tree import Tree, flatten
from ..errors import UserError
from ..runs.directory import Run
from .record import Record
from .series import series_of

_STYLES: dict[str, Tree] = {
    "score": {"color": "C0"},
    "seed": {"color": "C0", "linewidth": 0.6},
    "window": {"color": "C1"},
    "noise-free": {"color": "C2", "marker": "D", "markersize": 4, "linestyle": "none"},
    "solved": {"color": "C3", "marker": "*", "markersize": 13, "linestyle": "none", "clip_on": False},
}


def curve_png(run: Run, threshold: float | None) -> bytes | None:
    """Return None before the first episode."""
    task, algo, backend, features = (
        str(run.summary.get(key)) for key in ("env", "algo", "backend", "features")
    )
    record = Record("", scores=run.scores(), labels=(task, algo, backend, features))
    record.solved = next(
        (row for row in record.scores if row.episode == run.summary.get("solved_episode")), None
    )
    with contextlib.suppress(UserError):
        record.config, record.evaluations = flatten(run.config()), run.evaluations()
    return curve_of([record], threshold)


def curve_of(records: list[Record], threshold: float | None) -> bytes | None:
    if not (lines := series_of(records)):
        return None
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure = Figure(figsize=(7, 4), dpi=150, layout="constrained")
    axes, handles = figure.subplots(), {}
    for kind, label, x, values in lines:
        dots: Tree = {"marker": "."} if len(values) < 30 else {}
        handles[label] = axes.plot(x, values[:, 0], **dots | _STYLES[kind])[0]
        if kind == "score":
            axes.fill_between(x, values[:, 1], values[:, 2], alpha=0.15, linewidth=0)
    if threshold is not None:
        handles["threshold"] = axes.axhline(threshold, color="grey", linestyle="--", linewidth=1)
    axes.set_title("{1} on {0} ({2}, {3} features)".format(*records[0].labels), parse_math=False)
    axes.set(xlabel="episode", ylabel=records[0].measure)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.spines[["top", "right"]].set_visible(False)
    for text in axes.legend(handles.values(), handles, loc="best", frameon=False).get_texts():
        text.set_parse_math(False)
    picture = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The font may lack some glyphs.
        figure.savefig(picture, format="png")
    return picture.getvalue()
