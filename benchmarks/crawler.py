"""Learning on the built-in Crawler: ``python -m benchmarks.crawler ALGO ENV_STEPS SEED ...``.

A run ends early once its last 100 lives average the target.
"""

import argparse

from sb3_control.runs.directory import Run

from .common import OUTPUTS, table, trained


def measure(algo, steps, seed, target):
    name = f"crawler/{algo}-{target}-{seed}"
    choice = "experiment=a2c_gae" if algo == "a2c_gae" else f"algo={algo}"

    def enough(_):
        return Run(OUTPUTS / name).summary["recent_mean"] >= target

    budget = [f"max_env_steps={steps}", "episodes=99999", "stop_on_solve=false"]
    run = trained(name, choice, "env=crawler", f"seed={seed}", *budget, until=enough)
    summary = run.summary
    return (
        algo,
        seed,
        f"{summary['env_steps']:,}",
        f"{summary['best_score']:.0f}",
        f"{run.meta['cpu_seconds'] / 60:.1f}",
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("algo", help="an algorithm, or a2c_gae")
    parser.add_argument("steps")
    parser.add_argument("seeds", nargs="+")
    parser.add_argument("--target", type=int, default=2000)
    given = parser.parse_args()
    header = ["Recipe", "Seed", "Env steps", "Best mean of 100 lives", "CPU minutes"]
    table(header, (measure(given.algo, given.steps, seed, given.target) for seed in given.seeds))
