"""The general recipe beside RL Zoo's settings for each env: ``python -m benchmarks.general [TABLE ...]``.

It needs ``pip install "gymnasium[mujoco]"``. Runs are kept, and two processes may share them by ``--seeds``.
"""

import argparse
import time
from statistics import median

import gymnasium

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
    "car_ddpg": ("ddpg", "MountainCarContinuous-v0", 100_000, 94),
    "car_td3": ("td3", "MountainCarContinuous-v0", 100_000, 93),
    "lander_ddpg": ("ddpg", "LunarLanderContinuous-v3", 300_000, 230),
    "hopper_td3": ("td3", "Hopper-v4", 1_000_000, 3606),
    "lander_a2c": ("a2c", "LunarLander-v3", 500_000, 156),
    "cheetah_a2c": ("a2c", "HalfCheetah-v4", 1_000_000, 3041),
    "cheetah_sac": ("sac", "HalfCheetah-v4", 300_000, 9892),
    "ant_sac": ("sac", "Ant-v4", 300_000, 6200),
    "hopper_sac": ("sac", "Hopper-v4", 300_000, 3502),
    # The recipe was not chosen on these.
    "walker_sac": ("sac", "Walker2d-v4", 300_000, 5499),
    "humanoid_sac": ("sac", "Humanoid-v4", 300_000, 7012),
    "acrobot": ("ppo", "Acrobot-v1", 100_000, None),
    "double_pendulum": ("ppo", "InvertedDoublePendulum-v5", 100_000, None),
    **{f"cart_{algo}": (algo, "CartPole-v1", 50_000, None) for algo in ("a2c", "trpo")},
    "pendulum_tqc": ("tqc", "Pendulum-v1", 20_000, None),
}
"""Algorithm, env, env steps, and the score in the Zoo's ``benchmark.md``, or for SAC on MuJoCo SimbaV2's."""


def run_of(name, seed):
    algo, env_id, steps, _ = ROWS[name]
    unknown = ["env=reacher20", "experiment=none", f"general={algo}", "features=raw"]
    n_envs = 16 if algo in ("ppo", "a2c", "trpo") else 8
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
        ["Algorithm, env", "Steps", "Reference", "Best policy", "Last policy", "CPU minutes"],
        map(row, options.rows),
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
    tables = {"scores": scores, "workers": workers}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(tables), help=", ".join(tables))
    parser.add_argument("--rows", nargs="+", default=list(ROWS), choices=ROWS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[191, 192, 193])
    options = parser.parse_args()
    for name in options.tables:
        tables[name]()
