"""Compatibility with files from commit b554206, whose code ``pin_b554206.py`` ran to make the fixtures."""

import shutil
import sys

import numpy as np
import pytest
import yaml
from stable_baselines3 import PPO

from sb3_control import diagnose_run, fit, load_policy, open_run
from sb3_control.agents.classes import get_algorithm_class
from sb3_control.runs.storage import load_state, save_state
from tests.helpers import ROOT, command, contents
from tests.release import pin_b554206 as pin

RELEASE = ROOT / "tests/fixtures/release_b554206"
UNEVEN = ("ppo_uneven", "ppo_masks")
same_python = pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="A zip holds its Python's bytecode")


@pytest.fixture
def copy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name: shutil.copytree(RELEASE / name, tmp_path / name)


def pinned(name):
    return np.load(RELEASE / f"{name}.npz")


@pytest.mark.parametrize("name", pin.RUNS)
def test_run_and_exports_act_alike(tmp_path, name):
    before, run = contents(RELEASE / name), open_run(RELEASE / name)
    command(f"run_dir={run.path}", f"out={tmp_path}/new.onnx", "trust=true", module="sb3_control.export")
    for source in (run, tmp_path / "new.onnx", *RELEASE.glob(f"{name}.*onnx")):
        actions = load_policy(source, trust=True)(pinned(name)["obs"])
        np.testing.assert_allclose(actions, pinned(name)["actions"], atol=1e-5)
    assert len(run.scores()) == 3
    assert run.metrics()
    assert not diagnose_run(run).findings
    assert contents(run.path) == before


@same_python
@pytest.mark.parametrize("name", pin.RUNS)
def test_exported_zip_loads_in_sb3(name):
    policy = load_policy(RELEASE / f"{name}.zip", trust=True)
    np.testing.assert_allclose(policy(pinned(name)["obs"]), pinned(name)["actions"], atol=1e-5)
    model = get_algorithm_class(open_run(RELEASE / name).checked_config()).load(RELEASE / f"{name}.zip")
    assert model.action_space.contains(model.predict(np.ones(model.observation_space.shape))[0])


@same_python
def test_callback_zip_loads_in_sb3():
    actions, _ = PPO.load(RELEASE / "callback.zip").predict(pinned("callback")["obs"], deterministic=True)
    np.testing.assert_allclose(actions, pinned("callback")["actions"], atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", pin.RUNS)
def test_run_resumes_to_same_weights(copy, tmp_path, capsys, name):
    before, expected = open_run(copy(name)), pinned(name)
    rows = before.scores()
    pin.write_player(tmp_path)
    budget = ["episodes=99", f"max_env_steps={pin.MORE_STEPS}"]
    run = fit(f"resume={name}", *budget, "callbacks=[]", "trust=true")
    actions = load_policy(run, checkpoint="last", trust=True)(expected["obs"])
    np.testing.assert_allclose(actions, expected["later_actions"], atol=1e-3)
    assert run.scores()[:3] == rows
    assert len(run.scores()) > 4
    assert "Warning" not in capsys.readouterr().out
    if name not in UNEVEN:  # whose returns are now grouped into episodes differently
        np.testing.assert_allclose([row.score for row in run.scores()], expected["scores"], atol=1e-3)
        np.testing.assert_allclose([row["mean"] for row in run.evaluations()], expected["evaluations"], 1e-3)
    assert run.config()["env"]["group_reward"] == (name != "ppo_masks")


@pytest.mark.slow
def test_sweep_continues_with_new_seed(copy, capsys):
    sweep = copy("sweep")
    rows = open_run(sweep / "algo-ppo_seed-1").scores()
    command(*[word.replace("seed=1,2", "seed=1,2,3") for word in pin.SWEEP], "episodes=3")
    assert capsys.readouterr().out.count("Resuming") == 2
    assert open_run(sweep / "algo-ppo_seed-1").scores()[:2] == rows
    command("runs=sweep", "episodes=0", module="sb3_control.compare")
    assert "on 3 seeds" in (sweep / "comparison/report.md").read_text()


def test_study_takes_more_trials(copy, capsys):
    study = copy("study")
    command(*pin.STUDY, "trials=1", module="sb3_control.tune")
    assert "trial 2" in capsys.readouterr().out
    assert len((study / "trials.csv").read_text().splitlines()) == 4


def test_biased_best_score_is_dropped(copy):
    path = open_run(copy("ppo_uneven")).checkpoints()[0] / "state.pt"
    state = load_state(path)
    state["scores"]["best"] |= {"score": 1.0, "env_steps": 6, "settled": True}
    save_state(path, state)
    assert fit("resume=ppo_uneven", "episodes=4", "trust=true").summary["best_score"] < 0


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({"id": "Pendulum-v1"}, {"max_episode_steps": 200}),
        ({"id": "sb3_control/Reacher-v0"}, {"max_episode_steps": 1001}),
        ({"id": "theirs:Task-v0"}, {"kwargs": {"speed": 0.2, "max_episode_steps": None}}),
    ],
)
def test_ineffective_time_limit_stays_ineffective(copy, env, expected):
    path = copy("sac_dict") / "config.yaml"
    config = yaml.safe_load(path.read_text())
    config["env"] |= env | {"max_episode_steps": 5000}
    path.write_text(yaml.safe_dump(config))
    assert expected.items() <= open_run("sac_dict").config()["env"].items()
