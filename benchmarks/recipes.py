"""A published DDPG recipe on the built-in Reacher: ``python -m benchmarks.recipes NAME [OPTION=VALUE ...]``.

The options give another reading of what its report leaves out.
"""

import argparse
from statistics import fmean

from .common import table, trained


def measure(given, seed):
    overrides = [f"experiment={given.name}", *given.options, f"episodes={given.episodes}", f"seed={seed}"]
    run = trained(
        "recipes/" + "_".join(overrides), *overrides, until=lambda row: given.until_30 and row.score >= 30
    )
    figures = [run.summary[key] for key in ("episodes", "first_episode_at_threshold", "solved_episode")]
    last = fmean(row.score for row in run.scores()[-5:])
    return seed, *figures, f"{last:.1f}", f"{run.meta['cpu_seconds'] / 60:.0f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name")
    parser.add_argument("options", nargs="*")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--episodes", type=int, default=1000)
    parser.add_argument("--until-30", action="store_true", help="stop at the first 30")
    given = parser.parse_args()
    header = ["Seed", "Episodes", "First 30", "Solved", "Mean of the last 5", "CPU minutes"]
    table(header, (measure(given, seed) for seed in given.seeds))
