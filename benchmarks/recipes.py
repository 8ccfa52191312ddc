"""Published recipes on the built-in Reacher: ``python -m benchmarks.recipes [NAME ...] [KEY=VALUE ...]``.

The options try other values for what a report leaves out.
"""

import argparse
from statistics import fmean

from .common import table, trained

ENDS_AT_30 = {  # those that take too long to go on to the solve
    "ddpg_paper": True,
    "ddpg_big_batch": True,
    "ddpg_sparse_updates": False,
    "ddpg_sparse_updates_no_norm": False,
}


def measure(name, options, seed, given):
    preset = name.removesuffix("_no_norm")
    no_norm = [] if preset == name else ["net.norm=none"]
    overrides = [f"experiment={preset}", *no_norm, *options, f"episodes={given.episodes}", f"seed={seed}"]
    run = trained(
        "recipes/" + "_".join(overrides),
        *overrides,
        until=lambda row: ENDS_AT_30.get(name, False) and row.score >= 30,
        cpu_seconds=60 * given.cap,
    )
    cells = [run.summary[key] for key in ("episodes", "first_episode_at_threshold", "solved_episode")]
    last = fmean(row.score for row in run.scores()[-5:])
    return name, seed, *cells, f"{last:.1f}", f"{run.meta['cpu_seconds'] / 60:.0f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", metavar="NAME|KEY=VALUE")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--episodes", type=int, default=1000)
    parser.add_argument("--cap", type=float, default=120, help="CPU minutes for each run")
    given = parser.parse_args()
    options = [word for word in given.words if "=" in word]
    names = [word for word in given.words if "=" not in word] or ENDS_AT_30
    header = ["Recipe", "Seed", "Episodes", "First 30", "Solved", "Mean of the last 5", "CPU minutes"]
    table(header, (measure(name, options, seed, given) for name in names for seed in given.seeds))
