"""Tasks that mind a second copy, fail in mid-run, or do not repeat themselves."""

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


class Lonely(Plain):
    copies: ClassVar = []

    def __init__(self, render_mode=None):
        self.copies.append(self)


class Failing(Plain):
    fails_in = None

    def step(self, action):
        Failing.fails_in -= 1
        if Failing.fails_in == 0:
            raise ConnectionError("The simulator is gone.")
        return super().step(action)


class Noisy(Plain):
    """What it shows depends on the time."""

    def observe(self):
        return np.float32([np.sin(next(CLOCK))])


class NoisyPay(Plain):
    def step(self, action):
        return self.observe(), np.sin(next(CLOCK)), False, False, {}


class Ageing(Plain):
    """It pays by the number of its life."""

    def __init__(self):
        self.lives = 0

    def reset(self, *, seed=None, options=None):
        self.lives += 1
        return super().reset(seed=seed)

    def step(self, action):
        return self.observe(), float(self.lives > 3), False, False, {}


class SavedAgeing(Ageing):
    def get_state(self):
        return {"lives": self.lives}

    def set_state(self, state):
        self.lives = state["lives"]


for task in (Plain, Lonely, Failing, Noisy, NoisyPay, Ageing, SavedAgeing):
    gymnasium.register(f"Fragile{task.__name__}-v0", task, max_episode_steps=13)


@pytest.mark.slow
def test_a_run_and_its_evaluation_open_the_one_copy_that_is_asked_for(tmp_path, monkeypatch):
    Lonely.copies.clear()
    run = fit(*SMALL, "env=FragileLonely-v0", "max_env_steps=1500", "wandb.mode=offline", run_dir=tmp_path)
    assert len(Lonely.copies) == 1 and "score/random" in run.metrics()[-1]
    monkeypatch.setattr(wrappers.Window, "available", lambda: True)
    assert evaluate(load_policy(run), render=True, episodes=1).scores and len(Lonely.copies) == 2


@pytest.mark.parametrize("algo", ["a2c", "sac"])
def test_a_task_that_raises_leaves_a_checkpoint_at_the_error(tmp_path, capsys, algo):
    Failing.fails_in = 58
    with pytest.raises(ConnectionError):
        fit(f"algo={algo}", *QUIET, "env=FragileFailing-v0", "episodes=6", run_dir=tmp_path)
    failed = open_run(tmp_path)
    rows = failed.scores()
    assert failed.summary["status"] == "failed" and failed.policy("last")["env_steps"] == 57
    run = fit(f"resume={tmp_path}")
    assert run.scores()[:4] == rows and run.scores()[4].env_steps == 57 + 13
    assert "at 57 env steps" in (output := capsys.readouterr().out) and "cannot be exact" in output


def test_a_callback_that_raises_leaves_the_last_sound_checkpoint(tmp_path):
    with pytest.raises(ZeroDivisionError):
        fit(*tiny("a2c"), callback=lambda seen, _: 1 / (seen["self"].num_timesteps - 30), run_dir=tmp_path)
    assert [path.name for path in open_run(tmp_path).checkpoints()] == ["step-000000000000"]


@pytest.mark.parametrize("protocol", ["api4", "mlagents"])
def test_stop_in_the_editor_interrupts(tmp_path, capsys, protocol):
    port, player = free_port(), make_player(tmp_path, protocol, lives=[5, 5], stop_at=23)
    settings = [*SMALL, "env=unity", "env.editor=true", f"env.port={port}", "env.num_agents=2"]
    with ThreadPoolExecutor(1) as pool:
        training = pool.submit(fit, *settings, run_dir=tmp_path / "run")
        wait_for(lambda: any(c.laddr.port == port for c in psutil.Process().net_connections()))
        subprocess.run([player, "--mlagents-port", str(port), "--port", str(port)], cwd=tmp_path, timeout=60)
        assert isinstance(training.exception(), Interrupted)
    run = open_run(tmp_path / "run")
    assert run.summary["status"] == "interrupted" and run.policy("last")["env_steps"] == 44
    assert "Continue: " in capsys.readouterr().out


def test_only_a_lost_player_gets_the_advice_to_continue(tmp_path):
    with pytest.raises(UserError, match="act asynchronously") as refusal:
        asynchronous = in_player(tmp_path, "ppo", agents=[[1], [2]])
        fit(*asynchronous, "env.wrappers=[tests.plugins.Bonus]", "episodes=1", run_dir=tmp_path / "apart")
    assert "Continue" not in str(refusal.value)
    dying = in_player(tmp_path, "ppo", "api4", fault="exit", fault_at=4)
    with pytest.raises(UserError, match=r"Continue: .*resume=.* trust=true"):
        fit(*dying, "env.max_restarts=0", "env.num_agents=4", run_dir=tmp_path / "lost")


def in_two_parts(folder, task, *more):
    settings = [*SMALL, f"env=Fragile{task}-v0", *more]
    fit(*settings, "episodes=2", run_dir=folder)
    return fit(f"resume={folder}", "episodes=6", "trust=true")


WRAPPERS = ["[]", "[gymnasium.wrappers.NormalizeObservation,gymnasium.wrappers.NormalizeReward]"]


@pytest.mark.slow
@pytest.mark.parametrize("wrapped", WRAPPERS)
@pytest.mark.parametrize("task", ["Noisy", "NoisyPay", "Ageing"])
def test_every_inexact_resume_says_so(tmp_path, capsys, task, wrapped):
    run = in_two_parts(tmp_path, task, f"env.wrappers={wrapped}")
    assert "be exact" in capsys.readouterr().out and len(run.scores()) == 6


@pytest.mark.slow
@pytest.mark.parametrize("wrapped", WRAPPERS)
@pytest.mark.parametrize("task", ["Plain", "SavedAgeing"])
def test_an_exact_one_does_not_and_a_tasks_own_state_is_used(tmp_path, capsys, task, wrapped):
    parts = in_two_parts(tmp_path / "parts", task, f"env.wrappers={wrapped}")
    whole = fit(
        *SMALL, f"env=Fragile{task}-v0", f"env.wrappers={wrapped}", "episodes=6", run_dir=tmp_path / "w"
    )
    assert timeless(parts) == timeless(whole) and "exact" not in capsys.readouterr().out.replace(
        str(tmp_path), ""
    )


def test_other_threads_make_a_resume_inexact(tmp_path, capsys):
    fit(*tiny("a2c"), "episodes=1", run_dir=tmp_path)
    fit(f"resume={tmp_path}", "episodes=2", "threads=2")
    assert "another value of threads" in capsys.readouterr().out
