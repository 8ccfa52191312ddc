"""The first episode of 30, on many seeds: ``python -m benchmarks.first_30 [OPTION=VALUE ...]``."""

import sys
from statistics import median

from .common import table, trained

SEEDS = range(201, 216)


def first_30(seed, overrides):
    name = "_".join([*overrides, f"seed={seed}"])
    run = trained(f"first_30/{name}", *overrides, f"seed={seed}", until=lambda row: row.score >= 30)
    return run.summary["first_episode_at_threshold"]


if __name__ == "__main__":
    episodes = [first_30(seed, sys.argv[1:]) for seed in SEEDS]
    table(["First 30, by seed", "Median"], [(", ".join(map(str, episodes)), median(episodes))])
