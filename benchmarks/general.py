"""The general recipe beside SB3's defaults, for equal CPU time: ``python -m benchmarks.general``.

It needs ``pip install "gymnasium[mujoco]"``. Start it twice to share the runs between two cores.
"""

import argparse
import json
import re
import tempfile
import time
from itertools import product

import filelock
import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

import sb3_control

from .common import OUTPUTS, configure, table

TASKS = ["Walker2d-v5", "Ant-v5", "InvertedDoublePendulum-v5", "Reacher-v5"]
"""None of those on which the recipe was chosen: HalfCheetah, Hopper and LunarLander."""
COPIES = {"sac": 8, "ppo": 16, "ddpg": 8, "td3": 8}
WINDOW = 1 / 6
"""A score is the mean of the training lives that ended within this share of the time."""


class Lives(BaseCallback):
    """Each life's return and the CPU second at which it ended, until the time is up."""

    def __init__(self, seconds):
        super().__init__()
        self.seconds, self.ended = seconds, []

    def _on_training_start(self):
        self.began = time.process_time()

    def _on_step(self):
        now = time.process_time() - self.began
        if now > self.seconds:
            raise TimeoutError  # a stop would first finish the rollout
        self.ended += [(now, info["episode"]["r"]) for info in self.locals["infos"] if "episode" in info]
        return True


def lives(seconds, *overrides, wait):
    """Of this run, measured now unless it was before. None if another process is at it, and not ``wait``."""
    path = OUTPUTS / "general" / re.sub("[=/:]", "-", f"{'_'.join(overrides)}_{seconds:g}s.json")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with filelock.FileLock(path.with_suffix(".lock"), timeout=-1 if wait else 0):
            if not path.exists():
                path.write_text(json.dumps(train(seconds, overrides)))
    except filelock.Timeout:
        return None
    return json.loads(path.read_text())


def train(seconds, overrides):
    config = configure(*overrides, "episodes=100000000", "stop_on_solve=false", "checkpoint.seconds=100000")
    callback = Lives(seconds)
    with tempfile.TemporaryDirectory() as folder:
        try:
            sb3_control.fit(config, run_dir=folder, callback=callback)
        except TimeoutError:
            return callback.ended


def curve(ended, seconds):
    """The score after each hundredth of the time. It stands while no life ends."""
    times, returns = np.array(ended).T
    scores = [np.nan]
    for now in np.linspace(0, seconds, 101)[1:]:
        recent = returns[(now - WINDOW * seconds < times) & (times <= now)]
        scores.append(recent.mean() if len(recent) else scores[-1])
    return np.array(scores[1:])


def settings(algo, task, copies, seed):
    shared = [f"algo={algo}", f"env={task}", f"seed={seed}"]
    many = f"env.num_agents={copies or COPIES[algo]}"
    return (
        [*shared, many],
        [*shared, "experiment=none", "env.num_agents=1"],
        [*shared, "experiment=none", many],
    )


def row(algo, task, options):
    by_seed = [settings(algo, task, options.copies, seed) for seed in options.seeds]
    curves = np.array(
        [
            [curve(lives(options.seconds, *run, wait=True), options.seconds) for run in runs]
            for runs in by_seed
        ]
    )
    finals = curves[:, :, -1].T
    cells = [f"{each.mean():.4g} ({each.min():.4g} to {each.max():.4g})" for each in finals]
    below = np.flatnonzero(~(curves[:, 0].mean(axis=0) >= finals[1:].mean(axis=1).max()))
    share = below[-1] + 2 if len(below) else 1  # from which it stays at or above the better default
    return algo.upper(), task, *cells, f"{share}%" if share <= 100 else "never"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algos", nargs="+", default=["sac", "ppo"], choices=COPIES)
    parser.add_argument("--tasks", nargs="+", default=TASKS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--seconds", type=float, default=60, help="CPU seconds for each run")
    parser.add_argument("--copies", type=int, help="by default 8, and 16 for PPO")
    options = parser.parse_args()
    for seed, algo, task in product(options.seeds, options.algos, options.tasks):
        for run in settings(algo, task, options.copies, seed):
            lives(options.seconds, *run, wait=False)
    header = ["Algorithm", "Task", "Recipe", "Defaults, one copy", "Defaults, as many", "Time to their score"]
    table(header, (row(algo, task, options) for algo, task in product(options.algos, options.tasks)))
