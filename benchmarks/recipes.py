"""The published DDPG recipes on the built-in Reacher: ``python -m benchmarks.recipes [NAME ...]``."""

import argparse

from .common import table, trained

RECIPES = {  # overrides, and whether to stop at the first 30
    "ddpg_paper": (["experiment=ddpg_paper"], True),
    "ddpg_big_batch": (["experiment=ddpg_big_batch"], True),
    "ddpg_sparse_updates": (["experiment=ddpg_sparse_updates"], False),
    "ddpg_sparse_updates_no_norm": (["experiment=ddpg_sparse_updates", "net.norm=none"], False),
}


def measure(name, cap_minutes):
    overrides, until_30 = RECIPES[name]
    run = trained(
        f"recipes/{name}",
        *overrides,
        "seed=1",
        "episodes=1000",
        until=lambda row: until_30 and row.score >= 30,
        cpu_seconds=60 * cap_minutes,
    )
    summary = run.summary
    figures = [summary[key] for key in ("episodes", "first_episode_at_threshold", "solved_episode")]
    return name, *figures, f"{summary['window_mean']:.1f}", f"{run.meta['cpu_seconds'] / 60:.0f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(RECIPES))
    parser.add_argument("--cap", type=float, default=120, help="CPU minutes for each recipe")
    arguments = parser.parse_args()
    header = ["Recipe", "Episodes", "First 30", "Solved", "Window mean", "CPU minutes"]
    table(header, (measure(name, arguments.cap) for name in arguments.names))
