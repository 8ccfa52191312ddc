"""Unusual bounds, masks, vector envs, parameters and costs, checked against the env's own records."""

import time

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Text
from gymnasium.wrappers import FilterObservation
from stable_baselines3.common.vec_env import DummyVecEnv
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sb3_control import UserError, evaluate, export_policy, fit, load_policy, open_run, tune_settings
from sb3_control.callbacks import monitoring
from tests.helpers import QUIET, command, same_weights

PPO = ["algo=ppo", "algo.n_steps=16", "algo.batch_size=64", "algo.policy_kwargs.net_arch=[16]", *QUIET]


class Valve(gymnasium.Env):
    """Env whose best action is ``aim``. An episode has ``length`` steps, and each uses 2 units of energy."""

    observation_space, action_space = Box(-1, 1, (1,)), Box(100, 108, (1,))

    def __init__(self, length=4, pause=0.0):
        self.length, self.aim, self.pause, self.returns = length, 106.0, pause, []

    def reset(self, *, seed=None, options=None):
        self.age = self.total = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        time.sleep(self.pause)
        self.age += 1
        self.total += (reward := -abs(float(action[0]) - self.aim))
        if done := self.age == self.length:
            self.returns.append(self.total)
        return np.zeros(1, np.float32), reward, done, False, {"energy": 2, "aim": self.aim}


@pytest.mark.slow
def test_offset_bounds_and_summed_costs(tmp_path):
    run = fit(
        *PPO,
        "env.num_agents=8",
        "max_env_steps=8000",
        "tensorboard=true",
        env=Valve,
        run_dir=tmp_path / "run",
    )
    logged = EventAccumulator(str(run.path / "tensorboard")).Reload()
    assert (run.info()[-1]["info_sum/energy"], logged.Scalars("score/life_steps")[-1].value) == (8, 4)
    for source in (run, *(export_policy(run, tmp_path / name).path for name in ("a.onnx", "a.zip"))):
        assert load_policy(source, trust=True)(np.zeros(1)) == pytest.approx(106, abs=0.5)
    assert evaluate(load_policy(run), env=Valve).info["info_sum/energy"] == 8


class Doors(gymnasium.Env):
    """Env with one locked door, which only the action mask reveals. A higher door gives more reward."""

    observation_space, action_space = Box(-1, 1, (1,)), Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.locked = self.np_random.integers(3)
        return np.zeros(1, np.float32), {}

    def action_masks(self):
        return np.arange(3) != self.locked

    def step(self, action):
        assert action != self.locked
        return np.zeros(1, np.float32), float(action), True, False, {}


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings", [PPO, ["algo=sac", "algo.learning_starts=40", "algo.batch_size=8", *QUIET]]
)
def test_masks_apply_end_to_end(tmp_path, settings):
    run = fit(*settings, "env.num_agents=8", "episodes=20", env=Doors, run_dir=tmp_path / "run")
    for source in (run, export_policy(run, tmp_path / "a.onnx").path):
        assert evaluate(load_policy(source), env=Doors, episodes=20).mean > 0


def test_wrapper_removes_unsupported_space(tmp_path):
    class Mission(Valve):
        observation_space = Dict(place=Valve.observation_space, mission=Text(9))

        def reset(self, **options):
            return {"place": super().reset(**options)[0], "mission": "go"}, {}

        def step(self, action):
            obs, *rest = super().step(action)
            return {"place": obs, "mission": "go"}, *rest

    filtered = {"env.wrappers": [{"_target_": FilterObservation, "filter_keys": ["place"]}]}
    run = fit(
        *PPO, filtered, "algo.learning_rate=1e-5", "episodes=2", env=Mission, run_dir=tmp_path / "filtered"
    )
    assert evaluate(load_policy(run, trust=True), env=Mission, episodes=1).mean == pytest.approx(-8, abs=0.5)
    with pytest.raises(UserError, match="Text"):
        fit(*PPO, env=Mission, run_dir=tmp_path / "bare")


@pytest.mark.parametrize("kind", ["NextStep", "SameStep", "sb3"])
def test_vector_env_scores_match(tmp_path, kind):
    envs = [Valve(length=3), Valve(length=3)]
    makers = [lambda valve=valve: valve for valve in envs]
    env = (
        DummyVecEnv(makers) if kind == "sb3" else gymnasium.vector.SyncVectorEnv(makers, autoreset_mode=kind)
    )
    run = fit(*PPO, "episodes=12", env=env, run_dir=tmp_path)
    expected = np.mean([valve.returns[:12] for valve in envs], axis=0)
    assert [row.score for row in run.scores()] == pytest.approx(expected)
    assert run.summary["updates"]


def test_attributes_follow_ranges_and_curriculum(tmp_path):
    stages = ["+env.reset_parameters.aim=[101,102]", "env.curriculum=[{aim:104,length:2,until:-99}]"]
    run = fit(*PPO, *stages, "env.recent_lives=2", "episodes=8", env=Valve, run_dir=tmp_path / "run")
    aims = [row["info/aim"] for row in run.info()]
    assert aims[:2] == [104, 104]
    assert len(set(aims[2:])) == 6
    assert all(101 <= aim <= 102 for aim in aims[2:])
    with pytest.raises(UserError, match=r"no number aims .* It has: aim"):
        fit(*PPO, "+env.reset_parameters.aims=1", env=Valve, run_dir=tmp_path / "misspelled")


def test_env_speed_changes_no_result(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(monitoring, "ADVICE_AFTER_SECONDS", 0.2)
    settings = ["algo=sac", "algo.learning_starts=16", "algo.batch_size=8", "episodes=6", *QUIET]
    slow = fit(*settings, "+env.kwargs.pause=0.011", env=Valve, run_dir=tmp_path / "slow")
    assert "optim.update_factor=4 would" in capsys.readouterr().out
    quick = fit(*settings, env=Valve, run_dir=tmp_path / "quick")
    assert same_weights(slow, quick)
    more = fit(*settings, "optim.update_factor=4", env=Valve, run_dir=tmp_path / "more")
    assert more.summary["updates"] == pytest.approx(4 * quick.summary["updates"], abs=3)


@pytest.mark.slow
def test_search_fits_batches_without_winner(tmp_path, capsys):
    space = ["search=none", "+search.algo.batch_size=[512]", "sampler=grid", "seeds=[1]", "episodes=12"]
    settings = ["algo=ppo", "algo.n_steps=16", "algo.learning_rate=1e-9", "env.num_agents=4", *QUIET]
    found = tune_settings(*settings, *space, "noise.color=0", env=Valve, study=str(tmp_path))
    assert not found.settings
    assert "no winner" in capsys.readouterr().out
    assert 64 in {int(trial["algo.batch_size"]) for trial in found.trials}


@pytest.mark.slow
def test_general_recipe_sweep_resumes(tmp_path):
    sweep = [
        "-m",
        *PPO,
        "env=tests.tasks:Kinds-v0",
        "env.num_agents=4",
        "seed=1,2",
        f"hydra.sweep.dir={tmp_path}",
    ]
    for episodes in (4, 8):
        command(*sweep, f"episodes={episodes}")
    assert [len(open_run(path).scores()) for path in tmp_path.glob("*seed-*")] == [8, 8]
