"""``compare_runs`` and ``tune_settings``, the Python forms of ``compare`` and ``tune``."""

import csv

import pytest

from sb3_control import UserError, compare_runs, configure, tune_settings
from tests.helpers import pendulum, tiny
from tests.release.task import Dock


def test_compare_runs_returns_table_rows(trained, tmp_path):
    comparison = compare_runs([trained("ddpg"), trained("ppo").path], out=tmp_path)
    table = list(csv.DictReader((comparison.path / "table.csv").read_text().splitlines()))
    assert [row["algo"] for row in comparison.rows] == [row["algo"] for row in table]
    assert [row["final_score"] for row in comparison.rows] == pytest.approx(
        [float(row["final_score"]) for row in table]
    )
    assert "| ppo |" in repr(comparison)
    with pytest.raises(UserError, match="episodes=-1"):
        compare_runs(trained(), out=tmp_path, episodes=-1)


@pytest.mark.parametrize("start", ["overrides", "config", "function"])
def test_tune_settings_accepts_keywords(tmp_path, start):
    overrides = {
        "overrides": tiny("a2c"),
        "config": [configure(*tiny("a2c"))],
        "function": [word for word in pendulum("a2c") if not word.startswith("env")],
    }[start]
    options = {"study": tmp_path, "trials": 2, "seeds": [1], "fresh_seeds": 1, "search": "none"}
    space = {"search.algo.gamma": [0.5, 0.6], "episodes": 1}
    tuning = tune_settings(*overrides, space, env=Dock if start == "function" else None, **options)
    assert tuning.path == tmp_path
    assert [trial["state"] for trial in tuning.trials] == ["complete"] * 2
    assert tuning.config.algo.gamma == tuning.settings.get("algo.gamma", tuning.config.algo.gamma)
    assert {0.5, 0.6} & {trial["algo.gamma"] for trial in tuning.trials}
    assert tuning.config.algo.n_steps == 8
