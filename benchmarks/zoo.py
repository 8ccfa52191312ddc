"""Race against RL Zoo and SBX, each with the Zoo's settings for the env: ``python -m benchmarks.zoo``.

It needs ``pip install rl-zoo3 sbx-rl "gymnasium[mujoco]"``. Each peer trains for 50,000 steps on one core,
in a fresh process. Our CPU time runs to the first training episode, exploration included, that reaches the
higher of their deterministic scores.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time

from .common import OUTPUTS, table
from .general import ROWS, run_of

RACES = ("car_ddpg", "lander_ddpg", "cheetah_sac")
STEPS, SEED = 50_000, 191


def train_peer(library, name):
    """Train with the Zoo's own experiment manager, and return the CPU seconds and the score."""
    import rl_zoo3.exp_manager
    import torch
    from stable_baselines3.common.evaluation import evaluate_policy

    torch.set_num_threads(1)
    algo, env_id, *_ = ROWS[name]
    if library == "sbx":
        import sbx

        rl_zoo3.exp_manager.ALGOS[algo] = getattr(sbx, algo.upper())
    began = time.process_time()
    with tempfile.TemporaryDirectory() as folder:
        settings = {"n_timesteps": STEPS, "eval_freq": -1, "seed": SEED, "verbose": 0, "device": "cpu"}
        manager = rl_zoo3.exp_manager.ExperimentManager(
            argparse.Namespace(), algo, env_id, folder, **settings
        )
        model, _ = manager.setup_experiment()
        model.learn(STEPS)
        return time.process_time() - began, evaluate_policy(model, model.get_env(), 16)[0]


def peer_result(library, name):
    path = OUTPUTS / f"zoo/{library}-{name}.json"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run([sys.executable, "-m", __spec__.name, "--peer", library, name, path], check=True)
    return json.loads(path.read_text())


def race(name, seeds):
    seconds, scores = zip(*(peer_result(library, name) for library in ("sb3", "sbx")), strict=True)
    runs = [run_of(name, seed, goal=max(scores)) for seed in seeds]
    ours = [run.meta["cpu_seconds"] if run.scores()[-1].score >= max(scores) else math.inf for run in runs]
    peers = [f"{score:.0f} in {taken:.0f} s" for score, taken in zip(scores, seconds, strict=True)]
    shares = ", ".join(f"{each / min(seconds):.2f}" for each in ours)
    return (
        f"{ROWS[name][0].upper()}, {ROWS[name][1]}",
        *peers,
        ", ".join(f"{each:.0f}" for each in ours),
        shares,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[191, 192])
    parser.add_argument("--peer", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    if options.peer:
        result = train_peer(*options.peer[:2])
        with open(options.peer[2], "w") as file:  # noqa: PTH123
            json.dump(list(map(float, result)), file)
    else:
        header = [
            "Algorithm, env",
            "RL Zoo",
            "SBX",
            "Our seconds to that score",
            "Share of the quicker's time",
        ]
        table(header, (race(name, options.seeds) for name in RACES))
