"""Whole runs on tasks with uneven, void and cut lives."""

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
    """Each step costs 1. Every ``spoilt``-th life has a NaN in the ``where`` of its second step."""

    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, shortest=2, longest=100, spoilt=0, where="reward"):
        self.lengths, self.spoilt, self.where, self.lives = (shortest, longest + 1), spoilt, where, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age, self.length, self.lives = 0, self.np_random.integers(*self.lengths), self.lives + 1
        self.is_spoilt = self.spoilt and self.lives % self.spoilt == 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.age += 1
        outcome = {"obs": np.zeros(1, np.float32), "reward": 0.0 if self.is_spoilt else -1.0}
        if self.is_spoilt and self.age == 2:
            outcome[self.where] = outcome[self.where] + np.nan
        return outcome["obs"], outcome["reward"], self.age == self.length, False, {"length": self.length}


def toll(path, *overrides, **kwargs):
    return fit(*PPO, *overrides, {"env.kwargs": kwargs} if kwargs else {}, env=Toll, run_dir=path)


@pytest.mark.slow
def test_the_first_lives_to_end_do_not_choose_the_best_policy(tmp_path):
    run = toll(tmp_path, "env.num_agents=64", "episodes=4")
    best = max(run.scores(), key=lambda row: row.score)
    record = run.saved_part("scores")["best"]
    assert record["score"] == pytest.approx(best.score)
    assert record["env_steps"] == best.env_steps
    assert [-row["info/length"] for row in run.info()] == pytest.approx([row.score for row in run.scores()])


def test_uneven_lives_resume_exactly(tmp_path):
    whole = toll(tmp_path / "whole", "env.num_agents=4", "episodes=12", longest=9)
    toll(tmp_path / "parts", "env.num_agents=4", "episodes=5", longest=9)
    parts = fit(f"resume={tmp_path / 'parts'}", "episodes=12", env=Toll)
    assert timeless(parts) == timeless(whole) and parts.info() == whole.info()


@pytest.mark.parametrize("where", ["obs", "reward"])
def test_a_life_with_a_non_finite_value_is_counted_and_not_scored(tmp_path, capsys, where):
    rule = ["env.solve_score=-4", "env.solve_window=4", "episodes=10"]
    run = toll(tmp_path, *rule, shortest=5, longest=5, spoilt=2, where=where)
    assert {row.score for row in run.scores()} == {-5} and run.summary["status"] == "finished"
    assert run.summary["non_finite_lives"] >= 9 and "were not scored" in capsys.readouterr().out
    assert evaluate(load_policy(run), env=Toll, episodes=4).scores == [-5] * 4


@pytest.mark.parametrize("budget", ["episodes=5", "max_env_steps=32"])
def test_a_task_that_gives_little_else_fails(tmp_path, budget):
    with pytest.raises(UserError, match=r"lives .*had a non-finite observation or reward"):
        toll(tmp_path, budget, shortest=5, longest=5, spoilt=1)


def test_the_callback_follows_the_same_rule():
    env = make_vec_env(Toll, 2, env_kwargs={"shortest": 2, "longest": 2, "spoilt": 2, "where": "obs"})
    solve = SolveCallback(threshold=-1.5, window=4)
    A2C("MlpPolicy", env).learn(100, solve)
    assert set(solve.scores) == {-2} and solve.solved_episode is None


def test_a_life_that_is_cut_for_anothers_limit_is_not_scored(tmp_path):
    settings = [*in_player(tmp_path, "ppo", "mlagents", lives=[3, 50]), "env.max_episode_steps=4"]
    run = fit(*settings, "episodes=6", run_dir=tmp_path / "run")
    assert {row[1:4] for row in run.scores()} == {(3.5, 3, 4)} and run.summary["cut_lives"] >= 6
    env = make_env(*settings)
    env.reset()
    infos = [info for _ in range(12) for info in env.step(np.zeros((2, 2)))[3]]
    env.close()
    assert {info["episode"]["r"] for info in infos if "episode" in info} == {3, 4}


def test_a_slow_agent_gets_whole_lives_under_a_limit(tmp_path):
    settings = in_player(tmp_path, "sac", agents=[[1], [5]])
    run = fit(*settings, "env.max_episode_steps=2", "episodes=5", run_dir=tmp_path / "run")
    assert all(4 in (row.min, row.max) for row in run.scores())  # two steps of life 2, after each restart


@pytest.mark.slow
def test_a_quick_agent_does_not_fill_episodes_alone(tmp_path):
    run = fit(*in_player(tmp_path, "sac", agents=[[1], [9]]), "episodes=5", run_dir=tmp_path / "run")
    assert all(row.min < row.max for row in run.scores())
    assert np.diff([row.env_steps for row in run.scores()]).min() > 25
