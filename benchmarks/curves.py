"""Learning curves of the default recipes, with seed bands: ``python -m benchmarks.curves``.

It shares its runs with ``benchmarks.reacher``, and trains those that are missing.
"""

import numpy as np
from matplotlib.figure import Figure

from .reacher import solved

ALGORITHMS = ("ddpg", "td3", "sac", "ppo", "a2c")
SEEDS = range(21, 26)
EPISODES = (1, 2, 3, 5, 10, 30, 100)

if __name__ == "__main__":
    figure = Figure(figsize=(11, 2.6), layout="constrained")
    panels = figure.subplots(1, len(ALGORITHMS), sharey=True)
    for algo, axes in zip(ALGORITHMS, panels, strict=True):
        runs = [solved([f"algo={algo}", f"seed={seed}"]) for seed in SEEDS]
        scores = np.array([[row.score for row in run.scores()[:100]] for run in runs])
        episodes = np.arange(1, 101)
        axes.fill_between(episodes, scores.min(axis=0), scores.max(axis=0), alpha=0.25, linewidth=0)
        axes.plot(episodes, np.median(scores, axis=0))
        axes.axhline(30, color="grey", linestyle=":")
        axes.set(title=algo.upper(), xlabel="Episode", xscale="log", xlim=(1, 100), ylim=(0, 41))
        axes.set_xticks(EPISODES, map(str, EPISODES))
    panels[0].set_ylabel("Score")
    figure.savefig("docs/curves.png", dpi=100)
