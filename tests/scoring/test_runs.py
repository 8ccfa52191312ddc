"""Scoring of whole runs with uneven, invalid and interrupted agent episodes."""

import gymnasium
import numpy as np
import pytest
from stable_baselines3 import A2C
from stable_baselines3.common.env_util import make_vec_env

from sb3_control import evaluate, fit, load_policy, make_env
from sb3_control.callbacks import SolveCallback
from sb3_control.errors import UserError
from tests.helpers import QUIET, in_player, timeless

PPO = ["algo=ppo", "algo.n_steps=16", "algo.batch_size=64", "algo.n_epochs=1", *QUIET]


class Toll(gymnasium.Env):
    """Env whose steps cost 1. Every ``spoilt``-th episode has a NaN in ``where`` at its second step."""

    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, shortest=2, longest=100, spoilt=0, where="reward"):
        self.lengths, self.spoilt, self.where, self.episodes = (shortest, longest + 1), spoilt, where, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.length, self.episodes = 0, self.np_random.integers(*self.lengths), self.episodes + 1
        self.is_invalid = self.spoilt and self.episodes % self.spoilt == 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        outcome = {"obs": np.zeros(1, np.float32), "reward": 0.0 if self.is_invalid else -1.0}
        if self.is_invalid and self.steps == 2:
            outcome[self.where] = outcome[self.where] + np.nan
        return outcome["obs"], outcome["reward"], self.steps == self.length, False, {"length": self.length}


def toll(path, *overrides, **kwargs):
    return fit(*PPO, *overrides, {"env.kwargs": kwargs} if kwargs else {}, env=Toll, run_dir=path)


@pytest.mark.slow
def test_best_policy_uses_complete_episodes(tmp_path):
    run = toll(tmp_path, "env.num_agents=64", "episodes=4")
    best = max(run.scores(), key=lambda row: row.score)
    record = run.load_checkpoint_entry("scores")["best"]
    assert record["score"] == pytest.approx(best.score)
    assert record["env_steps"] == best.env_steps
    assert [-row["info/length"] for row in run.info()] == pytest.approx([row.score for row in run.scores()])


def test_uneven_episodes_resume_exactly(tmp_path):
    whole = toll(tmp_path / "whole", "env.num_agents=4", "episodes=12", longest=9)
    toll(tmp_path / "parts", "env.num_agents=4", "episodes=5", longest=9)
    parts = fit(f"resume={tmp_path / 'parts'}", "episodes=12", env=Toll)
    assert timeless(parts) == timeless(whole)
    assert parts.info() == whole.info()


@pytest.mark.parametrize("where", ["obs", "reward"])
def test_non_finite_episodes_are_not_scored(tmp_path, capsys, where):
    rule = ["env.solve_score=-4", "env.solve_window=4", "episodes=10"]
    run = toll(tmp_path, *rule, shortest=5, longest=5, spoilt=2, where=where)
    assert {row.score for row in run.scores()} == {-5}
    assert run.summary["status"] == "finished"
    assert run.summary["non_finite_lives"] >= 9
    assert "were not scored" in capsys.readouterr().out
    assert evaluate(load_policy(run), env=Toll, episodes=4).scores == [-5] * 4


@pytest.mark.parametrize("budget", ["episodes=5", "max_env_steps=32"])
def test_mostly_non_finite_env_fails(tmp_path, budget):
    with pytest.raises(UserError, match=r"episodes .*had a non-finite observation or reward"):
        toll(tmp_path, budget, shortest=5, longest=5, spoilt=1)


def test_callback_skips_non_finite_episodes():
    env = make_vec_env(Toll, 2, env_kwargs={"shortest": 2, "longest": 2, "spoilt": 2, "where": "obs"})
    solve = SolveCallback(threshold=-1.5, window=4)
    A2C("MlpPolicy", env).learn(100, solve)
    assert set(solve.scores) == {-2}
    assert solve.solved_episode is None


def test_interrupted_episodes_are_not_scored(tmp_path):
    settings = [*in_player(tmp_path, "ppo", "mlagents", lives=[3, 50]), "env.max_episode_steps=4"]
    run = fit(*settings, "episodes=6", run_dir=tmp_path / "run")
    assert {row[1:4] for row in run.scores()} == {(3.5, 3, 4)}
    assert run.summary["cut_lives"] >= 6
    env = make_env(*settings)
    env.reset()
    infos = [info for _ in range(12) for info in env.step(np.zeros((2, 2)))[3]]
    env.close()
    assert {info["episode"]["r"] for info in infos if "episode" in info} == {3, 4}


def test_slow_agent_reaches_time_limit(tmp_path):
    settings = in_player(tmp_path, "sac", agents=[[1], [5]])
    run = fit(*settings, "env.max_episode_steps=2", "episodes=5", run_dir=tmp_path / "run")
    assert all(4 in (row.min, row.max) for row in run.scores())  # two steps of episode 2, after each restart


@pytest.mark.slow
def test_episodes_wait_for_slow_agent(tmp_path):
    run = fit(*in_player(tmp_path, "sac", agents=[[1], [9]]), "episodes=5", run_dir=tmp_path / "run")
    assert all(row.min < row.max for row in run.scores())
    assert np.diff([row.env_steps for row in run.scores()]).min() > 25
