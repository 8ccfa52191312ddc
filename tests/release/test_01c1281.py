"""Compatibility with files from commit 01c1281, whose code ``pin_01c1281.py`` ran to make the fixtures."""

import shutil

import numpy as np
import pytest

from sb3_control import fit, learn, load_policy, open_run
from tests.helpers import ROOT, command, contents
from tests.release import pin_01c1281 as pin
from tests.release.test_b554206 import same_python

RELEASE = ROOT / "tests/fixtures/release_01c1281"
POLICIES = sorted(path.name.removesuffix(".npz") for path in RELEASE.glob("*.npz"))


@pytest.fixture
def copy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WANDB_MODE", "disabled")
    pin.write_players(tmp_path)
    return lambda name: open_run(shutil.copytree(RELEASE / name, tmp_path / name))


def assert_acts_as_pinned(source, stem, key="actions", atol=1e-5, **options):
    pinned = np.load(RELEASE / f"{stem}.npz")
    actions = pin.actions_of(load_policy(source, trust=True, **options), pinned["obs"])
    np.testing.assert_allclose(actions, pinned[key], atol=atol)


def get_behavior_runs(run):
    return {name: open_run(path) for name, path in run.behaviors().items()} or {None: run}


@pytest.mark.parametrize("stem", POLICIES)
def test_run_acts_the_same(stem):
    name, _, behavior = stem.partition(".")
    before = contents(RELEASE / name)
    assert_acts_as_pinned(RELEASE / name, stem, behavior=behavior or None)
    assert_acts_as_pinned(RELEASE / name, stem, "last_actions", behavior=behavior or None, checkpoint="last")
    assert contents(RELEASE / name) == before


@pytest.mark.parametrize("path", sorted(RELEASE.glob("*.onnx")), ids=lambda path: path.name)
def test_onnx_acts_the_same(path):
    assert_acts_as_pinned(path, path.stem.removesuffix(".unity"))


@same_python
@pytest.mark.parametrize("path", sorted(RELEASE.glob("*.zip")), ids=lambda path: path.name)
def test_zip_acts_the_same(path):
    assert_acts_as_pinned(path, path.stem)


def test_learned_model_acts_the_same():
    assert_acts_as_pinned(RELEASE / "learned/Scout.onnx", "learned", "last_actions")


@pytest.mark.slow
@pytest.mark.parametrize("name", pin.RUNS)
def test_run_resumes(copy, capsys, name):
    before = {behavior: part.scores() for behavior, part in get_behavior_runs(copy(name)).items()}
    run = fit(f"resume={name}", "trust=true", "episodes=999", f"max_env_steps={pin.MORE_STEPS}")
    assert "Warning" not in capsys.readouterr().out
    for behavior, part in get_behavior_runs(run).items():
        assert part.scores()[: len(before[behavior])] == before[behavior]
        assert part.summary["env_steps"] >= pin.MORE_STEPS
        stem = f"{name}.{behavior}" if behavior else name
        if name == "several":  # Its Walkers get their slots as they come, where that release counted ahead.
            continue
        assert_acts_as_pinned(part, stem, "later_actions", atol=1e-3, checkpoint="last")


@pytest.mark.slow
def test_results_folder_resumes(copy):
    before = copy("learned").scores()
    learn.main([*pin.learn_arguments(pin.MORE_STEPS), "--resume"])
    run = open_run("learned")
    assert run.scores()[: len(before)] == before
    assert run.summary["env_steps"] >= pin.MORE_STEPS
    obs = np.load(RELEASE / "learned.npz")["obs"][0]
    model, policy = load_policy("learned/Scout.onnx"), load_policy(run, checkpoint="last")
    np.testing.assert_allclose(model(obs), policy(obs), atol=1e-5)


@pytest.mark.parametrize("algo", ["sac", "a2c"])
def test_sweep_keeps_its_general_recipe(tmp_path, algo):
    (tmp_path / "earlier").mkdir()
    shutil.copy(RELEASE / f"general/{algo}.yaml", tmp_path / "earlier/config.yaml")
    settings = [f"algo={algo}", "env=Pendulum-v1", "episodes=1", "wandb.mode=disabled", "console=quiet"]
    command("-m", *settings, "seed=5", f"hydra.sweep.dir={tmp_path}")
    added, earlier = (
        open_run(path.parent).checked_config() for path in sorted(tmp_path.glob("*/config.yaml"))
    )
    assert added.seed == 5
    for section in ("algo", "optim", "replay", "noise", "normalize"):
        assert getattr(added, section) == getattr(earlier, section)
