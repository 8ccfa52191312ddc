"""Envs that allow only one instance, fail during a run, or are not deterministic."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from typing import ClassVar

import gymnasium
import numpy as np
import psutil
import pytest

from sb3_control import Interrupted, evaluate, fit, load_policy, open_run, wrappers
from sb3_control.errors import UserError
from tests.helpers import QUIET, in_player, timeless, tiny, wait_for
from tests.players import make_player
from tests.wrappers.test_unity import free_port

SMALL = ["algo=a2c", *QUIET]
CLOCK = count()


class Plain(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def observe(self):
        return self.np_random.uniform(-1, 1, 1).astype(np.float32)

    def step(self, action):
        return self.observe(), float(action[0]), False, False, {}


class Counted(Plain):
    instances: ClassVar = []

    def __init__(self, render_mode=None):
        self.instances.append(self)


class Failing(Plain):
    fails_in = None

    def step(self, action):
        Failing.fails_in -= 1
        if Failing.fails_in == 0:
            raise ConnectionError("The simulator is gone.")
        return super().step(action)


class Noisy(Plain):
    """Env whose observations depend on the time."""

    def observe(self):
        return np.float32([np.sin(next(CLOCK))])


class NoisyReward(Plain):
    def step(self, action):
        return self.observe(), np.sin(next(CLOCK)), False, False, {}


class Aging(Plain):
    """Env whose reward depends on the number of episodes so far."""

    def __init__(self):
        self.episodes = 0

    def reset(self, *, seed=None, options=None):
        self.episodes += 1
        return super().reset(seed=seed)

    def step(self, action):
        return self.observe(), float(self.episodes > 3), False, False, {}


class SavedAging(Aging):
    def get_state(self):
        return {"episodes": self.episodes}

    def set_state(self, state):
        self.episodes = state["episodes"]


for env_class in (Plain, Counted, Failing, Noisy, NoisyReward, Aging, SavedAging):
    gymnasium.register(f"Fragile{env_class.__name__}-v0", env_class, max_episode_steps=13)


@pytest.mark.slow
def test_only_requested_envs_are_created(tmp_path, monkeypatch):
    Counted.instances.clear()
    run = fit(*SMALL, "env=FragileCounted-v0", "max_env_steps=1500", "wandb.mode=offline", run_dir=tmp_path)
    assert len(Counted.instances) == 1
    assert "score/random" in run.metrics()[-1]
    monkeypatch.setattr(wrappers.Window, "available", lambda: True)
    assert evaluate(load_policy(run), render=True, episodes=1).scores
    assert len(Counted.instances) == 2


@pytest.mark.parametrize("algo", ["a2c", "sac"])
def test_env_error_saves_checkpoint(tmp_path, capsys, algo):
    Failing.fails_in = 58
    with pytest.raises(ConnectionError):
        fit(f"algo={algo}", *QUIET, "env=FragileFailing-v0", "episodes=6", run_dir=tmp_path)
    failed = open_run(tmp_path)
    rows = failed.scores()
    assert failed.summary["status"] == "failed"
    assert failed.policy("last")["env_steps"] == 57
    run = fit(f"resume={tmp_path}")
    assert run.scores()[:4] == rows
    assert run.scores()[4].env_steps == 57 + 13
    assert "at 57 env steps" in (output := capsys.readouterr().out)
    assert "cannot be exact" in output


def test_callback_error_keeps_valid_checkpoint(tmp_path):
    with pytest.raises(ZeroDivisionError):
        fit(
            *tiny("a2c"),
            callback=lambda locals_, _: 1 / (locals_["self"].num_timesteps - 30),
            run_dir=tmp_path,
        )
    assert [path.name for path in open_run(tmp_path).checkpoints()] == ["step-000000000000"]


@pytest.mark.parametrize("protocol", ["api4", "mlagents"])
def test_editor_stop_interrupts(tmp_path, capsys, protocol):
    port, player = free_port(), make_player(tmp_path, protocol, lives=[5, 5], stop_at=23)
    settings = [*SMALL, "env=unity", "env.editor=true", f"env.port={port}", "env.num_agents=2"]
    with ThreadPoolExecutor(1) as pool:
        training = pool.submit(fit, *settings, run_dir=tmp_path / "run")
        wait_for(lambda: any(c.laddr.port == port for c in psutil.Process().net_connections()))
        subprocess.run([player, "--mlagents-port", str(port), "--port", str(port)], cwd=tmp_path, timeout=60)
        assert isinstance(training.exception(), Interrupted)
    run = open_run(tmp_path / "run")
    assert run.summary["status"] == "interrupted"
    assert run.policy("last")["env_steps"] == 44
    assert "Continue: " in capsys.readouterr().out


def test_only_lost_player_suggests_resume(tmp_path):
    with pytest.raises(UserError, match="act asynchronously") as refusal:
        asynchronous = in_player(tmp_path, "ppo", agents=[[1], [2]])
        fit(*asynchronous, "env.wrappers=[tests.plugins.Bonus]", "episodes=1", run_dir=tmp_path / "async")
    assert "Continue" not in str(refusal.value)
    dying = in_player(tmp_path, "ppo", "api4", fault="exit", fault_at=4)
    with pytest.raises(UserError, match=r"Continue: .*resume=.* trust=true"):
        fit(*dying, "env.max_restarts=0", "env.num_agents=4", run_dir=tmp_path / "lost")


def train_and_resume(folder, env_name, *more):
    settings = [*SMALL, f"env=Fragile{env_name}-v0", *more]
    fit(*settings, "episodes=2", run_dir=folder)
    return fit(f"resume={folder}", "episodes=6", "trust=true")


WRAPPERS = ["[]", "[gymnasium.wrappers.NormalizeObservation,gymnasium.wrappers.NormalizeReward]"]


@pytest.mark.slow
@pytest.mark.parametrize("wrapped", WRAPPERS)
@pytest.mark.parametrize("env_name", ["Noisy", "NoisyReward", "Aging"])
def test_inexact_resume_warns(tmp_path, capsys, env_name, wrapped):
    run = train_and_resume(tmp_path, env_name, f"env.wrappers={wrapped}")
    assert "be exact" in capsys.readouterr().out
    assert len(run.scores()) == 6


@pytest.mark.slow
@pytest.mark.parametrize("wrapped", WRAPPERS)
@pytest.mark.parametrize("env_name", ["Plain", "SavedAging"])
def test_exact_resume_does_not_warn(tmp_path, capsys, env_name, wrapped):
    parts = train_and_resume(tmp_path / "parts", env_name, f"env.wrappers={wrapped}")
    whole = fit(
        *SMALL, f"env=Fragile{env_name}-v0", f"env.wrappers={wrapped}", "episodes=6", run_dir=tmp_path / "w"
    )
    assert timeless(parts) == timeless(whole)
    assert "exact" not in capsys.readouterr().out.replace(str(tmp_path), "")


def test_changed_threads_make_resume_inexact(tmp_path, capsys):
    fit(*tiny("a2c"), "episodes=1", run_dir=tmp_path)
    fit(f"resume={tmp_path}", "episodes=2", "threads=2")
    assert "another value of threads" in capsys.readouterr().out
