"""Compatibility with files from commit 3288f4e, whose code ``pin.py`` ran to make the fixtures."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from sb3_control import evaluate, fit, load_policy, open_run
from sb3_control.agents.classes import get_algorithm_class
from sb3_control.config.resolve import parse
from tests.helpers import command, tiny
from tests.release.pin import RUNS

FIXTURES = Path(__file__).parents[1] / "fixtures"
RELEASE = FIXTURES / "release_0_1"


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNS)
def test_run_resumes_to_same_scores(tmp_path, capsys, name):
    before = open_run(shutil.copytree(RELEASE / name, tmp_path / name))
    rows, run = before.scores(), fit(f"resume={before.path}", "episodes=5")
    assert run.scores()[:3] == rows
    assert "Warning" not in capsys.readouterr().out
    expected = np.load(RELEASE / f"{name}.npz")["scores"]
    np.testing.assert_allclose([row.score for row in run.scores()], expected, rtol=1e-3, atol=1e-3)
    assert run.summary["updates"] > before.summary["updates"]


@pytest.mark.parametrize("name", RUNS)
def test_run_and_zip_act_alike(tmp_path, name):
    run, pinned = open_run(RELEASE / name), np.load(RELEASE / f"{name}.npz")
    command(f"run_dir={run.path}", f"out={tmp_path}/p.onnx", module="sb3_control.export")
    for policy in (load_policy(run), load_policy(tmp_path / "p.onnx")):
        np.testing.assert_allclose(policy(pinned["obs"]), pinned["actions"], atol=1e-5)
    if sys.version_info[:2] != (3, 11):
        pytest.skip("A zip holds bytecode of the Python that wrote it")
    model = get_algorithm_class(parse(run.config())).load(RELEASE / f"{name}.zip")
    np.testing.assert_allclose(
        model.predict(pinned["obs"], deterministic=True)[0], pinned["actions"], atol=1e-6
    )


def test_format_1_run_resumes(tmp_path, capsys):
    path = shutil.copytree(FIXTURES / "run_format_1", tmp_path / "run")
    before = open_run(path).scores()
    assert len(evaluate(load_policy(path), episodes=1).scores) == 1
    after, output = fit(f"resume={path}", "episodes=4").scores(), capsys.readouterr().out
    assert "Resuming in episode 3" in output
    assert "Warning" not in output
    assert after[:2] == before
    assert len(after) == 4


def test_missing_net_arch_keeps_default(tmp_path):
    from sb3_control.runs.storage import save_state
    from sb3_control.runs.writer import RunWriter

    fit(*tiny("sac"), "algo.policy_kwargs.net_arch=[64,64]", "episodes=1", run_dir=tmp_path)
    with RunWriter(tmp_path) as run:
        config = run.config()
        del config["algo"]["policy_kwargs"]["net_arch"]
        run.write_config(config)
        for which in ("best", "last"):
            policy = run.policy(which)
            del policy["net_arch"]
            save_state(run.policy_path(which), policy)
    assert load_policy(tmp_path)(np.ones(33)).any()
    assert fit(f"resume={tmp_path}", "episodes=2").config()["algo"]["policy_kwargs"]["net_arch"] == [64, 64]
