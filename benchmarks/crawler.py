"""Learning on the built-in Crawler: ``python -m benchmarks.crawler ALGO ENV_STEPS SEED ...``.

A run ends early once its last 100 returns average the target. Every return counts, as in published results.
"""

import argparse
import math
from collections import deque
from statistics import fmean

from stable_baselines3.common.callbacks import BaseCallback

from sb3_control.runs.writer import RunWriter

from .common import table, trained


class RecentReturns(BaseCallback):
    def __init__(self):
        super().__init__()
        self.returns, self.best = deque(maxlen=100), -math.inf

    def _on_training_start(self):
        if hasattr(self.model, "shows_values"):  # the plain command spends no CPU time on them
            self.model.shows_values = False

    def _on_step(self):
        ended = [info["episode"]["r"] for info in self.locals["infos"] if "episode" in info]
        self.returns.extend(ended)
        if ended and len(self.returns) == self.returns.maxlen:
            self.best = max(self.best, fmean(self.returns))
        return True


def measure(algo, steps, seed, target):
    name = f"crawler/{algo}-{target}-{seed}"
    choice = "experiment=a2c_gae" if algo == "a2c_gae" else f"algo={algo}"

    last = RecentReturns()

    def enough(_):
        return last.best >= target

    budget = [f"max_env_steps={steps}", "stop_on_solve=false"]
    run = trained(name, choice, "env=crawler", f"seed={seed}", *budget, until=enough, callback=last)
    if last.returns:  # else an earlier call has measured it
        with RunWriter(run.path) as run:
            run.update_meta(best_of_100=last.best)
    summary = run.summary
    return (
        algo,
        seed,
        f"{summary['env_steps']:,}",
        f"{run.meta['best_of_100']:.0f}",
        f"{run.meta['cpu_seconds'] / 60:.1f}",
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("algo", help="an algorithm, or a2c_gae")
    parser.add_argument("steps")
    parser.add_argument("seeds", nargs="+")
    parser.add_argument("--target", type=int, default=2000)
    given = parser.parse_args()
    header = ["Recipe", "Seed", "Env steps", "Best mean of 100 agent episodes", "CPU minutes"]
    table(header, (measure(given.algo, given.steps, seed, given.target) for seed in given.seeds))
