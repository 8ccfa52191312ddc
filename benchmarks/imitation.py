"""Cloning, GAIL and curiosity: ``python -m benchmarks.imitation PATH/TO/expert_steps.npz``.

That file has a recording of Unity's own Reacher, which is written here as a demonstration.
"""

import sys
from itertools import pairwise

import numpy as np

from tests.players.demo import write_demo

from .common import OUTPUTS, deterministic_score, table, trained

SEEDS = (101, 102, 103)
DEMO = OUTPUTS / "expert.demo"
REACHER = ["algo=ppo", "env=reacher20", "experiment=none", "general=ppo", "features=raw", "task_reward=0"]
IMITATION = {
    "Cloning": ["episodes=2"],
    "GAIL": ["episodes=8", "imitation.cloning=0", "imitation.gail=1"],
}
LOCK = ["algo=ppo", "env=tests.tasks:Lock-v0", "env.num_agents=16", "max_env_steps=60000"]
CURIOSITY = {
    "None": [],
    "ICM": ["curiosity.icm=0.02"],
    "RND": ["curiosity.rnd=0.001"],
    "Strong RND": ["curiosity.rnd=0.01"],
}


def write_expert(source):
    """Write the recording as a demonstration. Where ``done`` is set, the observation follows the reset."""
    steps = np.load(source)
    obs, actions = steps["obs"], steps["act"]
    starts = [0, *np.flatnonzero(steps["done"]), len(obs)]
    parts = [(obs[start:end], actions[start : end - 1]) for start, end in pairwise(starts) if end > start + 1]
    OUTPUTS.mkdir(parents=True, exist_ok=True)
    write_demo(DEMO, parts, continuous=4)


def imitated(name):
    settings = [*REACHER, f"imitation.demos={DEMO}", *IMITATION[name]]
    runs = [trained(f"imitation/{name}-{seed}", *settings, f"seed={seed}") for seed in SEEDS]
    return (
        name,
        f"{runs[0].summary['env_steps']:,}",
        ", ".join(f"{deterministic_score(run, 1):.1f}" for run in runs),
    )


def opened(name):
    runs = [trained(f"imitation/{name}-{seed}", *LOCK, *CURIOSITY[name], f"seed={seed}") for seed in SEEDS]
    return name, ", ".join(f"{np.mean([row.score for row in run.scores()[-10:]]):.0%}" for run in runs)


if __name__ == "__main__":
    write_expert(sys.argv[1])
    table(["Without the task's reward", "Env steps", "Deterministic score"], map(imitated, IMITATION))
    table(["Curiosity", "Lives that open the lock, in the last ten episodes"], map(opened, CURIOSITY))
