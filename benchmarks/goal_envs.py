"""Hindsight replay on FetchReach, beside plain SB3 in the same CPU time.

It needs ``pip install gymnasium-robotics "mujoco<4"``. Run it as ``python -m benchmarks.goal_envs``.
"""

import tempfile
import time

import stable_baselines3 as sb3
import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import sb3_control

from .common import table

ENV, STEPS, SEEDS = "gymnasium_robotics:FetchReach-v4", 20_000, (101, 102, 103)


def score(policy):
    return sb3_control.evaluate(policy, "env.num_agents=10", env=ENV, seed=1).mean


def compare(seed):
    with tempfile.TemporaryDirectory() as folder:
        settings = ["algo=sac", "replay.her=true", "env.num_agents=8", "wandb.mode=disabled", "console=quiet"]
        start = time.process_time()
        run = sb3_control.fit(*settings, f"seed={seed}", f"max_env_steps={STEPS}", env=ENV, run_dir=folder)
        seconds = time.process_time() - start
        ours = score(sb3_control.load_policy(run, checkpoint="last", trust=True))
    options = {"replay_buffer_class": sb3.HerReplayBuffer, "learning_starts": 1000, "gamma": 0.95}
    options |= {"learning_rate": 1e-3, "policy_kwargs": {"net_arch": [64, 64]}}  # RL Zoo's for this env
    model = sb3.SAC("MultiInputPolicy", VecNormalize(make_vec_env(ENV), gamma=0.95), seed=seed, **options)
    start = time.process_time()
    model.learn(10**9, lambda *_: time.process_time() - start < seconds)
    return seed, f"{seconds:.0f}", f"{ours:.2f}", f"{score(model):.2f}"


if __name__ == "__main__":
    torch.set_num_threads(1)
    table(["Seed", "CPU seconds", "Our score", "SB3's"], map(compare, SEEDS))
