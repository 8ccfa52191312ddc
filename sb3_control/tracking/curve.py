"""A run's learning curve."""

from ..files import replacing
from ..runs import RunWriter


def plot_curve(run: RunWriter, threshold: float | None) -> None:
    if not (rows := run.scores()):
        return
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
    title = "{algo} on {env} ({backend}, {features} features)".format(**run.summary)
    axes.set_title(title, parse_math=False)
    axes.set(xlabel="episode", ylabel="score")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    with replacing(run.curve_path, durable=False) as path:
        figure.savefig(path, format="png")
