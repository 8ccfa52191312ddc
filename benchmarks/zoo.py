"""Race against RL Zoo and SBX, each with the Zoo's settings for the env: ``python -m benchmarks.zoo``.

It needs ``pip install rl-zoo3 sbx-rl "gymnasium[mujoco]" box2d``.

Each peer trains in a fresh process on one core. We then train, and evaluate every few thousand steps, until
the last policy reaches the higher of their deterministic scores.
CPU times leave out imports and evaluation, and ours include saving and resuming around each evaluation.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import sb3_control

from .common import OUTPUTS, table
from .general import ROWS

PEER_STEPS = {"car_sac": 50_000, "lander_ddpg": 100_000, "cheetah_sac": 100_000}
"""Rows of ``benchmarks.general``, and the peers' env steps. The Zoo's own are 50k, 300k and 1M."""
PEER_SEED, EVAL_EVERY, EVAL_EPISODES = 191, 8_000, 16


def train_peer(library, name):
    """Train with the Zoo's own experiment manager, and return the CPU seconds and the score."""
    import torch
    from rl_zoo3.exp_manager import ALGOS, ExperimentManager
    from stable_baselines3.common.evaluation import evaluate_policy

    torch.set_num_threads(1)
    algo, env_id, *_ = ROWS[name]
    if library == "sbx":
        import sbx

        ALGOS[algo] = getattr(sbx, algo.upper())
    began = time.process_time()
    with tempfile.TemporaryDirectory() as folder:
        settings = {"n_timesteps": PEER_STEPS[name], "eval_freq": -1, "seed": PEER_SEED, "verbose": 0}
        model, _ = ExperimentManager(
            argparse.Namespace(), algo, env_id, folder, **settings
        ).setup_experiment()
        model.learn(PEER_STEPS[name])
        return time.process_time() - began, float(evaluate_policy(model, model.get_env(), EVAL_EPISODES)[0])


def peer_result(library, name):
    path = OUTPUTS / f"zoo/{library}-{name}.json"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, "-m", __spec__.name, "--peer", library, name, path]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return json.loads(path.read_text())


def seconds_to(goal, name, seed):
    """Return our CPU seconds to the goal, which are infinite if the steps of our row do not reach it."""
    algo, env_id, budget, _ = ROWS[name]
    settings = [f"algo={algo}", f"env={env_id}", "env.num_agents=8", f"seed={seed}", "stop_on_solve=false"]
    settings += ["threads=1", "console=quiet", "wandb.mode=disabled"]
    seconds = 0
    with tempfile.TemporaryDirectory() as folder:
        for steps in range(EVAL_EVERY, budget + 1, EVAL_EVERY):
            began = time.process_time()
            run = sb3_control.fit(*settings, f"max_env_steps={steps}", run_dir=folder)
            seconds += time.process_time() - began
            policy = sb3_control.load_policy(run, checkpoint="last")
            if sb3_control.evaluate(policy, episodes=EVAL_EPISODES // 8).mean >= goal:
                return seconds
            settings = [f"resume={folder}"]
    return math.inf


def race(name, seeds):
    seconds, scores = zip(*(peer_result(library, name) for library in ("sb3", "sbx")), strict=True)
    peers = [f"{score:.0f} in {taken:.0f} s" for score, taken in zip(scores, seconds, strict=True)]
    ours = [seconds_to(max(scores), name, seed) for seed in seeds]
    shares = ", ".join(f"{each / min(seconds):.2f}" for each in ours)
    algo, env_id, *_ = ROWS[name]
    return f"{algo.upper()}, {env_id}", *peers, ", ".join(f"{each:.0f}" for each in ours), shares


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", default=list(PEER_STEPS), choices=PEER_STEPS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[191, 192, 193])
    parser.add_argument("--peer", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    if options.peer:
        library, name, path = options.peer
        Path(path).write_text(json.dumps(train_peer(library, name)))
    else:
        header = ["Algorithm, env", "RL Zoo", "SBX", "Our seconds", "Share of the quicker one's time"]
        table(header, (race(name, options.seeds) for name in options.rows))
