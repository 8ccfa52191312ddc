"""Default recipes until solved: ``python -m benchmarks.reacher algo=ddpg,ppo seed=1,2 [OPTION=VALUE]``."""

import itertools
import sys
from statistics import fmean

from .common import deterministic_score, table, trained


def solved(overrides):
    return trained("reacher/" + "_".join(overrides), *overrides)


def measure(overrides):
    run = solved(overrides)
    summary, mean = run.summary, fmean(row.score for row in run.scores()[:100])
    cells = [summary["solved_episode"], summary["first_episode_at_threshold"], f"{mean:.1f}"]
    cells += [
        f"{deterministic_score(run, 20):.2f}",
        f"{summary['updates']:,}",
        f"{run.meta['cpu_seconds']:.0f}",
    ]
    return " ".join(overrides), *cells


if __name__ == "__main__":
    pairs = [argument.split("=", 1) for argument in sys.argv[1:]]
    jobs = itertools.product(*([f"{key}={value}" for value in values.split(",")] for key, values in pairs))
    header = [
        "Run",
        "Solved",
        "First at threshold",
        "Mean of 1-100",
        "Deterministic",
        "Updates",
        "CPU seconds",
    ]
    table(header, map(measure, jobs))
