"""Learning curves of the default recipes, with seed bands: ``python -m benchmarks.curves``.

It shares its runs with ``benchmarks.reacher``, and trains those that are missing.
"""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import ScalarFormatter

from .reacher import solved

ALGORITHMS = ("ddpg", "td3", "sac", "d4pg", "tqc", "ppo", "a2c", "trpo")
SEEDS = (61, 62, 63)

if __name__ == "__main__":
    figure = Figure(figsize=(8, 4), dpi=120, layout="constrained")
    axes = figure.subplots()
    for algo in ALGORITHMS:
        runs = [solved([f"algo={algo}", f"seed={seed}"]) for seed in SEEDS]
        scores = np.array([[row.score for row in run.scores()[:100]] for run in runs])
        axes.plot(range(1, 101), scores.mean(axis=0), label=algo.upper())
        axes.fill_between(range(1, 101), scores.min(axis=0), scores.max(axis=0), alpha=0.12, linewidth=0)
    axes.axhline(30, color="gray", linestyle="--", linewidth=1)
    axes.set(
        xscale="log",
        xlabel="episode (20,020 env steps each)",
        ylabel="score",
        xticks=[1, 2, 5, 10, 20, 50, 100],
    )
    axes.xaxis.set_major_formatter(ScalarFormatter())
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, ncols=2)
    figure.savefig("docs/curves.png")
