"""The published DDPG recipes on the built-in Reacher: ``python -m benchmarks.recipes [NAME ...]``."""

import sys
import time

from .common import table, trained

CAP_SECONDS = 2 * 3600
RECIPES = {  # overrides, and whether to stop at the first 30
    "ddpg_paper": (["experiment=ddpg_paper"], True),
    "ddpg_big_batch": (["experiment=ddpg_big_batch"], True),
    "ddpg_sparse_updates": (["experiment=ddpg_sparse_updates"], False),
    "ddpg_sparse_updates_no_norm": (["experiment=ddpg_sparse_updates", "net.norm=none"], False),
}


def measure(name):
    (overrides, until_30), began = RECIPES[name], time.process_time()

    def enough(row):
        return (until_30 and row.score >= 30) or time.process_time() - began > CAP_SECONDS

    run = trained(f"recipes/{name}", *overrides, "seed=1", "episodes=1000", watch=enough)
    summary = run.summary
    figures = [summary[key] for key in ("episodes", "first_episode_at_threshold", "solved_episode")]
    return name, *figures, f"{summary['window_mean']:.1f}", f"{run.meta['cpu_seconds'] / 60:.0f}"


if __name__ == "__main__":
    header = ["Recipe", "Episodes", "First 30", "Solved", "Window mean", "CPU minutes"]
    table(header, map(measure, sys.argv[1:] or RECIPES))
