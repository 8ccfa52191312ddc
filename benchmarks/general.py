"""The general recipe beside RL Zoo's settings for each env: ``python -m benchmarks.general [TABLE ...]``.

It needs ``pip install "gymnasium[mujoco]"``. Runs are kept, and two processes may share them by ``--seeds``.
"""

import argparse
import time
from statistics import median

import gymnasium
import numpy as np
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

import sb3_control

from .common import table, trained

REACHER = "Reacher, as an unknown scene"
ROWS = {
    "reacher": ("ppo", REACHER, 300_000, None),
    "pendulum": ("ppo", "Pendulum-v1", 100_000, -172),
    "car_ppo": ("ppo", "MountainCarContinuous-v0", 20_000, 88),
    "car_sac": ("sac", "MountainCarContinuous-v0", 50_000, 95),
    "cheetah": ("ppo", "HalfCheetah-v4", 1_000_000, 5819),
    "hopper": ("ppo", "Hopper-v4", 1_000_000, 2410),
    "swimmer": ("ppo", "Swimmer-v4", 1_000_000, 282),
    "lander": ("ppo", "LunarLanderContinuous-v3", 1_000_000, 271),
    "car": ("ppo", "MountainCar-v0", 1_000_000, -110),
    "cheetah_sac": ("sac", "HalfCheetah-v4", 1_000_000, 9535),
    # The recipe was not chosen on these.
    "acrobot": ("ppo", "Acrobot-v1", 100_000, None),
    "double_pendulum": ("ppo", "InvertedDoublePendulum-v5", 100_000, None),
    **{f"cart_{algo}": (algo, "CartPole-v1", 50_000, None) for algo in ("a2c", "trpo")},
    "pendulum_tqc": ("tqc", "Pendulum-v1", 20_000, None),
}
"""Algorithm, env, env steps, and the score in the Zoo's ``benchmark.md``."""
ZOO = {
    "pendulum": (
        4,
        {"n_steps": 1024, "gamma": 0.9, "learning_rate": 1e-3, "use_sde": True, "sde_sample_freq": 4},
    ),
    "car_ppo": (
        1,
        {"n_steps": 8, "batch_size": 8, "gamma": 0.9999, "learning_rate": 7.77e-5, "ent_coef": 0.00429}
        | {"clip_range": 0.1, "gae_lambda": 0.9, "max_grad_norm": 5, "vf_coef": 0.19, "use_sde": True}
        | {"policy_kwargs": {"log_std_init": -3.29, "ortho_init": False}},
    ),
    "car_sac": (
        1,
        {"buffer_size": 50_000, "batch_size": 512, "ent_coef": 0.1, "train_freq": 32, "gradient_steps": 32}
        | {"gamma": 0.9999, "tau": 0.01, "learning_starts": 0, "use_sde": True}
        | {"policy_kwargs": {"log_std_init": -3.67, "net_arch": [64, 64]}},
    ),
}
"""The Zoo's number of parallel envs, and its settings that differ from SB3's defaults."""


def run_of(name, seed):
    algo, env_id, steps, _ = ROWS[name]
    unknown = ["env=reacher20", "experiment=none", f"general={algo}", "features=raw"]
    n_envs = 8 if algo in ("sac", "tqc") else 16
    env = unknown if env_id == REACHER else [f"env={env_id}", f"env.num_agents={n_envs}"]
    budget = [f"max_env_steps={steps}", "stop_on_solve=false"]
    return trained(f"general/{name}-{seed}", f"algo={algo}", *env, *budget, f"seed={seed}")


def final_scores(run):
    """Return the deterministic scores of the best policy and of the last."""
    episodes = 1 if run.summary["backend"] == "built-in" else 2
    policies = (sb3_control.load_policy(run.path, checkpoint=each) for each in ("best", "last"))
    return [sb3_control.evaluate(policy, episodes=episodes).mean for policy in policies]


def scores():
    def row(name):
        algo, env_id, steps, zoo = ROWS[name]
        runs = [run_of(name, seed) for seed in options.seeds]
        cells = [
            ", ".join(f"{score:.0f}" for score in each) for each in zip(*map(final_scores, runs), strict=True)
        ]
        minutes = median(run.meta["cpu_seconds"] for run in runs) / 60
        return f"{algo.upper()}, {env_id}", f"{steps:,}", zoo, *cells, f"{minutes:.1f}"

    table(
        ["Algorithm, task", "Steps", "Zoo", "Best policy", "Last policy", "CPU minutes"],
        map(row, options.rows),
    )


def zoo():
    """Time RL Zoo's settings against our first training episode, with noise, that reaches its score."""
    torch.set_num_threads(1)

    def row(name):
        algo, env_id, steps, goal = ROWS[name]
        n_envs, settings = ZOO[name]
        began, env = time.process_time(), make_vec_env(env_id, n_envs, seed=options.seeds[0])
        env = VecNormalize(env, gamma=settings["gamma"]) if name == "car_ppo" else env
        model = getattr(sb3, algo.upper())("MlpPolicy", env, seed=options.seeds[0], **settings).learn(steps)
        seconds = time.process_time() - began
        ours = [
            next((row.wall_seconds for row in run_of(name, seed).scores() if row.score >= goal), np.inf)
            for seed in options.seeds
        ]
        score = evaluate_policy(model, env, 32)[0]
        return (
            f"{algo.upper()}, {env_id}",
            f"{score:.0f}",
            f"{seconds:.0f}",
            ", ".join(f"{each:.0f}" for each in ours),
        )

    table(
        ["Algorithm, task", "The Zoo's score here", "Its seconds", "Ours to its published score"],
        map(row, ZOO),
    )


class Busy(gymnasium.Wrapper):
    """Wrapper that spends 2 ms of CPU time in each step."""

    def step(self, action):
        end = time.thread_time() + 0.002
        while time.thread_time() < end:
            pass
        return super().step(action)


def workers():
    def rate(count):
        args = ["algo=ppo", "env=Pendulum-v1", "env.num_agents=16", "env.wrappers=[benchmarks.general.Busy]"]
        first, *_, last = trained(
            f"general/workers-{count}", *args, f"env.workers={count}", "episodes=4"
        ).scores()
        return (last.env_steps - first.env_steps) / (last.wall_seconds - first.wall_seconds)

    one, two = rate(1), rate(2)
    table(["Steps a second, one process", "Two", "Ratio"], [(f"{one:.0f}", f"{two:.0f}", f"{two / one:.2f}")])


if __name__ == "__main__":
    tables = {"scores": scores, "zoo": zoo, "workers": workers}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(tables), help=", ".join(tables))
    parser.add_argument("--rows", nargs="+", default=list(ROWS), choices=ROWS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[171, 172, 173])
    options = parser.parse_args()
    for name in options.tables:
        tables[name]()
