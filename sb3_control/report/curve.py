"""One run's learning curve."""

import io

from ..runs.directory import Run


def curve_png(run: Run, threshold: float | None) -> bytes | None:
    """None before the first episode."""
    if not (rows := run.scores()):
        return None
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    episodes, scores, lows, highs, window, *_ = zip(*rows, strict=True)
    figure = Figure(figsize=(7, 4), dpi=110)
    axes = figure.subplots()
    if lows != highs:
        axes.fill_between(episodes, lows, highs, alpha=0.15, linewidth=0, label="worst to best agent")
    axes.plot(episodes, scores, marker="." if len(rows) < 30 else None, label="score")
    axes.plot(episodes, window, label="window mean")
    if threshold is not None:
        axes.axhline(threshold, color="grey", linestyle="--", linewidth=1, label="threshold")
    title = "{} on {} ({}, {} features)".format(*map(run.summary.get, ("algo", "env", "backend", "features")))
    axes.set_title(title, parse_math=False)
    axes.set(xlabel="episode", ylabel="score")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    picture = io.BytesIO()
    figure.savefig(picture, format="png")
    return picture.getvalue()
