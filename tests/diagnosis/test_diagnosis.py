"""Diagnosis of real runs, during training and afterward."""

import json
import re
import shutil

import numpy as np
import pytest

from sb3_control import configure, diagnose_run
from sb3_control.callbacks.monitoring import Diagnostics
from sb3_control.diagnosis import probe
from sb3_control.diagnosis.probe import _compute_returns
from sb3_control.errors import UserError
from sb3_control.runs.tables import TableWriter, read_table
from tests.helpers import ALGOS, command, contents, follow, same_weights, timeless, tiny, train_run
from tests.release.pin import RUNS
from tests.release.test_release import RELEASE
from tests.wandb_file import logged

COMMON_METRICS = {
    *("gradient/actor", "gradient/critic", "dead/actor_1", "dead/critic_2", "obs/largest", "updates"),
    *("actions/at_bounds", "actions/spread", "actions/noise", "value/predicted", "value/returned"),
}
ALGO_METRICS = {
    "sac": {"train/critic_loss", "train/ent_coef", "actions/entropy"},
    "ppo": {"train/approx_kl", "train/clip_fraction", "train/explained_variance", "actions/entropy"},
    "a2c": {"train/value_loss"},
    "trpo": {"train/value_loss", "train/kl_divergence_loss"},
}


@pytest.fixture(scope="module")
def faulty_run(tmp_path_factory):
    mistake = ["algo.learning_rate=0.5", "env.max_episode_steps=250", "env.goal_size=5", "algo.train_freq=4"]
    return train_run(tmp_path_factory.mktemp("faulty"), *tiny(), *mistake, "episodes=7")


@pytest.mark.slow
@pytest.mark.parametrize("algo", ALGOS)
def test_metrics_reach_csv_and_wandb(trained, algo):
    run = trained(algo)
    names = COMMON_METRICS | ALGO_METRICS.get(algo, {"train/actor_loss", "train/critic_loss"})
    assert names <= {name for row in run.metrics() for name in row}
    assert run.summary["findings"] == []
    assert names - {"updates"} <= {name for row in logged(run.path)[0].history for name in row}


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["td3", "sac", "ppo"])
def test_measuring_leaves_training_unchanged(tmp_path, monkeypatch, algo):
    monkeypatch.setattr("sb3_control.callbacks.monitoring.FIRST_STEPS", 0)
    settings = [*tiny(algo), *["net.norm=batch"] * (algo != "ppo"), "episodes=4"]
    measured = train_run(tmp_path / "measured", *settings, "eval.every=1")
    monkeypatch.setattr(Diagnostics, "measure", lambda *_: None)
    unmeasured = train_run(tmp_path / "unmeasured", *settings)
    assert "score/random" in measured.metrics()[-1]
    assert not unmeasured.metrics()
    assert timeless(measured) == timeless(unmeasured)
    assert same_weights(measured, unmeasured)


@pytest.mark.slow
def test_finding_is_logged_and_saved(faulty_run, tmp_path, capsys):
    [finding] = [each for each in faulty_run.summary["findings"] if each["code"] == "saturated_actions"]
    log = (faulty_run.path / "train.log").read_text()
    assert set(finding) == {"code", "episode", "message"}
    assert log.count(finding["message"]) == 1
    assert faulty_run.summary["episodes"] == 7
    follow(log, " again: ")
    assert finding["message"] in capsys.readouterr().out
    command(f"runs={faulty_run.path}", f"out={tmp_path}", "episodes=0", module="sb3_control.compare")
    assert (
        "{} Try:\n\n    {}\n".format(*finding["message"].split(" Try "))
        in (tmp_path / "report.md").read_text()
    )


def test_diagnosis_from_weights_is_read_only(faulty_run, tmp_path):
    old = shutil.copytree(faulty_run.path, tmp_path / "old")
    (old / "metrics.csv").unlink()
    (old / "summary.json").write_text(
        json.dumps({k: v for k, v in faulty_run.summary.items() if k != "findings"})
    )
    before = contents(old)
    assert "saturated_actions" in [finding.code for finding in diagnose_run(old).findings]
    assert contents(old) == before
    shutil.rmtree(old / "checkpoints")
    assert "The weights are left out" in str(diagnose_run(old))


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNS)
def test_released_run_is_diagnosed(name, monkeypatch):
    monkeypatch.setattr("sb3_control.diagnosis.finished_run.FIRST_STEPS", 0)
    assert re.search(
        r"last weights.*\nRecent episodes score .*a random policy", str(diagnose_run(RELEASE / name))
    )


def test_command_requires_a_run(tmp_path):
    for arguments in ([], [f"run_dir={tmp_path}"]):
        with pytest.raises(UserError, match="run"):
            command(*arguments, module="sb3_control.diagnose")


def test_random_baseline_matches_unity_reacher():
    assert (
        0.05 < probe.compute_random_baseline(probe.run_random_policy(configure().env))["score/random"] < 0.3
    )


def test_returns_stop_at_termination():
    rewards, done = np.array([[1.0, 1], [2, 2], [4, 4]]), np.array([[0, 0], [1, 1], [0, 0]], bool)
    returns = _compute_returns(rewards, done, done & [True, False], 0.6)
    np.testing.assert_allclose(returns, [[2.2, 2.2 / 0.64], [2, np.nan], [np.nan, np.nan]])


def test_table_grows_and_keeps_edits(tmp_path):
    path, kept = tmp_path / "metrics.csv", []
    table = TableWriter(path, lambda path: kept.append(path.read_text()))
    table.append({"episode": 1, "a": 1 / 3})
    table.append({"episode": 2, "b": 2e-9, "a": np.nan})
    assert path.read_text() == "episode,a,b\n1,0.33333,\n2,,2e-09\n"
    assert not kept
    path.write_text("\ufeffepisode;a\r\n2;5\r\n;\r\n1;4\r\n", newline="")
    assert read_table(path) == [{"episode": 1, "a": 4}, {"episode": 2, "a": 5}]
    table.append({"episode": 3})
    assert len(kept) == 1
    assert len(read_table(path)) == 3
