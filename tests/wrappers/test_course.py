"""Tests of ``sb3_control.unityagents``, against the original client on a mock player, and on simulators."""

import json
import os
import subprocess
from importlib.util import find_spec

import numpy as np
import psutil
import pytest
from sb3_control.wrappers.course import academies

from sb3_control import wrappers
from sb3_control.unityagents import UnityActionException, UnityEnvironment, UnityEnvironmentException
from tests.helpers import ROOT, printed, shell
from tests.players import make_player
from tests.wrappers.test_unity import free_port


def test_output_matches_original_client(tmp_path):
    python = os.environ.get("SB3_CONTROL_ORACLE_PYTHON")
    if not python:
        pytest.skip("SB3_CONTROL_ORACLE_PYTHON does not name a Python with unityagents 0.4.0; see .ci/run")
    make_player(tmp_path, "api4", "Reacher.x86_64", shuffle=True)
    arguments = [ROOT / "tests/players/course_script.py", "Reacher.app", str(free_port())]
    original = [python, ROOT / "tests/players/genuine_client.py", *arguments]
    theirs = subprocess.run(
        original, cwd=tmp_path, capture_output=True, text=True, timeout=200, check=True
    ).stdout
    status, ours = shell(*arguments, module="sb3_control.unityagents", cwd=tmp_path)
    assert status == 0
    assert "simulator" not in ours
    assert json.loads(printed(ours, "SEEN")) == json.loads(printed(theirs, "SEEN"))
    assert theirs.count("BrainInfo") == 10


def get_field_types(info):
    """Return the types and shapes of a ``BrainInfo``'s fields, without their values."""
    return {
        name: (value.dtype, value.shape) if isinstance(value, np.ndarray) else list(map(type, value))
        for name, value in vars(info).items()
    }


@pytest.mark.slow
def test_simulator_matches_player(tmp_path, capsys):
    path = make_player(tmp_path, "api4", "Reacher.x86_64", task="reacher", agents=2)
    envs = [UnityEnvironment(path, seed=3), UnityEnvironment("gone/Reacher.exe", seed=3, num_agents=2)]
    assert capsys.readouterr().out.count("built-in Reacher simulator with num_agents=2") == 1
    assert vars(envs[0].brains["ReacherBrain"]) == vars(envs[1].brains["ReacherBrain"])
    assert len({str(get_field_types(env.reset()["ReacherBrain"])) for env in envs}) == 1
    for env in envs:
        env.reset(config={"goal_size": 22})
    for step in range(1, 1003):
        theirs, ours = (env.step(np.full((2, 4), np.sin(step)))["ReacherBrain"] for env in envs)
        assert get_field_types(ours) == get_field_types(theirs)
        assert ours.rewards == theirs.rewards
        assert np.array_equal(ours.vector_observations, theirs.vector_observations)
        assert ours.local_done == ours.max_reached == theirs.local_done == [step == 1001] * 2
    for env in envs:
        env.close()
    assert not [
        child for child in psutil.Process().children() if "tests.players" in " ".join(child.cmdline())
    ]


@pytest.mark.parametrize(
    ("path", "variable", "shape"),
    [
        ("Reacher.app", "", (20, 33)),
        ("/data/Reacher_One_Linux_NoVis/Reacher_One_Linux_NoVis.x86_64", "", (1, 33)),
        ("envs\\single_agent\\Reacher.exe", "", (1, 33)),
        ("standalone/Reacher_20/", "", (20, 33)),
        ("Reacher.app", "1", (1, 33)),
        ("reacher/Crawler_Linux/Crawler.x86_64", "", (12, 129)),
    ],
)
def test_missing_build_selects_simulator(path, variable, shape, monkeypatch, capsys):
    monkeypatch.setenv("SB3_CONTROL_AGENTS", variable)
    env = UnityEnvironment(file_name=path)
    assert env.reset()[env.brain_names[0]].vector_observations.shape == shape
    assert "not from Unity" in capsys.readouterr().out


def test_broken_build_never_falls_back(tmp_path):
    make_player(tmp_path, "api4", "shut/Reacher.x86_64").chmod(0o644)
    make_player(tmp_path, "api4", "dead/Reacher.x86_64", fault="exit")
    make_player(tmp_path, "mlagents", "new/Reacher.x86_64")
    for path, message in (
        ("Reacher/Banana.x86_64", "only for a file named Reacher or Crawler"),
        ("shut/Reacher.x86_64", "chmod"),
        ("dead/Reacher.x86_64", "exited with code 3"),
        ("new/Reacher.x86_64", "does not speak API-4"),
    ):
        with pytest.raises(UnityEnvironmentException, match=message):
            UnityEnvironment(tmp_path / path)
    with pytest.raises(UnityEnvironmentException, match="from 1 to"):
        UnityEnvironment("Reacher", num_agents=0)
    env = UnityEnvironment("Reacher", num_agents=1)
    env.reset()
    with pytest.raises(UnityActionException, match="NaN"):
        env.step([np.nan] * 4)
    assert find_spec("unityagents") is None


def test_window_opens_outside_training(monkeypatch):
    frames = []
    monkeypatch.setattr(academies.Window, "available", lambda: True)
    monkeypatch.setattr(wrappers.Window, "follow", lambda _, draw: frames.append(draw()) or True)
    env = UnityEnvironment("Reacher.app", num_agents=1)
    for train_mode, count in ((True, 0), (False, 2), (True, 2)):
        env.reset(train_mode=train_mode)
        env.step(np.zeros(4))
        assert len(frames) == count


SCRIPT = """
import multiprocessing, sys
from unityagents import UnityEnvironment
from unityagents.exception import UnityException
import model

def arms():
    return len(UnityEnvironment(model.PATH).reset()["ReacherBrain"].agents)

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print("GOT", pool.apply(arms), sys.argv[1:])
    sys.exit(7)
"""


def test_script_runs_unchanged(tmp_path):
    (tmp_path / "project/unityagents").mkdir(parents=True)
    (tmp_path / "project/unityagents/__init__.py").write_text("import tensorflow")
    (tmp_path / "project/model.py").write_text("PATH = 'Reacher.app'")
    (tmp_path / "project/train.py").write_text(SCRIPT)
    arguments = ["--agents", "1", "project/train.py", "--agents", "5", "-h"]
    status, output = shell(*arguments, module="sb3_control.unityagents", cwd=tmp_path)
    assert (status, printed(output, "GOT ")) == (7, "1 ['--agents', '5', '-h']")


OLD_SCRIPT = """
import logging
import numpy as np, torch
from mlagents.envs import UnityEnvironment

env = UnityEnvironment(file_name="Reacher.app")
env.reset()
info = env.step(np.zeros(4, np.float))["ReacherBrain"]
logging.info("GOT %s %s", len(info.agents), torch.load("actor.pth").in_features)
import seaborn_of_2018
"""


@pytest.mark.slow
def test_legacy_one_arm_script_runs(tmp_path, monkeypatch):
    import torch

    monkeypatch.setattr(torch.serialization, "location_tag", lambda _: "cuda:0")
    torch.save(torch.nn.Linear(33, 4), tmp_path / "actor.pth")
    (tmp_path / "train.py").write_text(OLD_SCRIPT)
    _, output = shell("train.py", module="sb3_control.unityagents", cwd=tmp_path)
    assert printed(output, "GOT ") == "1 33"
    assert "pip install seaborn_of_2018" in output.splitlines()[-1]
