"""Stopping within a rollout, and resuming from the same step."""

import itertools
import signal

import numpy as np
import pytest

from sb3_control import Interrupted, fit, open_run
from sb3_control.train import trainer
from sb3_control.wrappers import SceneVecEnv
from tests.helpers import QUIET, same_weights, timeless

SETTINGS = [
    ["algo=ppo", "env=CartPole-v1"],
    ["algo=a2c", "env=pendulum"],
    ["algo=trpo", "env=pendulum", "env.max_episode_steps=30", "env.solve_score=null"],
    ["algo=ppo", "env=CartPole-v1", "net.memory=4", "curiosity.rnd=0.01", "curiosity.net_arch=[4]"],
    ["algo=ppo", "env=pendulum", "algo.use_sde=true", "algo.sde_sample_freq=7", "optim.time_horizon=9"],
    ["algo=ppo", "env=reacher20", "env.max_episode_steps=20"],
]


def stop_at(step, monkeypatch, *overrides, **options):
    real, steps = SceneVecEnv.step_wait, itertools.count(1)

    def signaling(env):
        if next(steps) == step:
            signal.raise_signal(signal.SIGTERM)
        return real(env)

    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(SceneVecEnv, "step_wait", signaling)
        fit(*overrides, **options)


@pytest.mark.parametrize("seed", range(len(SETTINGS)))
def test_resume_within_a_rollout(tmp_path, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    agents, (first, second) = int(rng.integers(1, 4)), rng.integers(1, 119, 2)
    settings = [*SETTINGS[seed], f"env.num_agents={agents}", "algo.n_steps=80", *QUIET]
    settings += ["algo.policy_kwargs.net_arch=[8]", f"max_env_steps={240 * agents}"]
    whole, path = fit(*settings, run_dir=tmp_path / "whole"), tmp_path / "parts"
    stop_at(first, monkeypatch, *settings, run_dir=path)
    assert open_run(path).policy("last")["env_steps"] == first * agents
    stop_at(second, monkeypatch, f"resume={path}")
    assert open_run(path).policy("last")["env_steps"] == (first + second) * agents
    resumed = fit(f"resume={path}")
    assert timeless(resumed) == timeless(whole)
    assert same_weights(resumed, whole)


@pytest.mark.parametrize("algo", ["ppo", "sac"])
def test_end_within_rollout_is_saved(tmp_path, monkeypatch, algo):
    monkeypatch.setattr(trainer, "MAX_OVERRUN", 10)
    long = "algo.n_steps=5000" if algo == "ppo" else "algo.train_freq=5000"
    run = fit(f"algo={algo}", "env=pendulum", long, "episodes=1", *QUIET, run_dir=tmp_path)
    assert run.checkpoints()[0].name == "step-000000000210"
    assert fit(f"resume={tmp_path}", "episodes=2").scores()[0] == run.scores()[0]
