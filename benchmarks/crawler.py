"""Learning on the built-in Crawler: ``python -m benchmarks.crawler ALGO ENV_STEPS SEED ...``.

ALGO may be ``a2c_gae``. A run ends early once its last 100 lives average 2000.
"""

import sys

from sb3_control.runs.directory import Run

from .common import OUTPUTS, table, trained


def measure(algo, steps, seed):
    name = f"crawler/{algo}-{seed}"
    choice = "experiment=a2c_gae" if algo == "a2c_gae" else f"algo={algo}"

    def enough(_):
        return Run(OUTPUTS / name).summary["recent_mean"] >= 2000

    run = trained(
        name, choice, "env=crawler", f"seed={seed}", f"max_env_steps={steps}", "episodes=99999", until=enough
    )
    summary = run.summary
    return (
        algo,
        seed,
        f"{summary['env_steps']:,}",
        f"{summary['best_score']:.0f}",
        f"{run.meta['cpu_seconds'] / 60:.1f}",
    )


if __name__ == "__main__":
    algo, steps, *seeds = sys.argv[1:]
    header = ["Recipe", "Seed", "Env steps", "Best mean of 100 lives", "CPU minutes"]
    table(header, (measure(algo, steps, seed) for seed in seeds))
