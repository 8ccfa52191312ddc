"""The commands that a run prints must work when pasted unchanged."""

import pytest

from sb3_control.errors import UserError
from sb3_control.runs.directory import Run
from tests.helpers import follow, posix, shell, stop_at, tiny, train_run
from tests.players import make_player

pytestmark = posix


@pytest.mark.slow
@pytest.mark.parametrize("name", ["it's a, b=$c & (d)", "\x1b[2J\x9b\u00e9", "null"])
def test_commands_quote_odd_names(tmp_path, monkeypatch, capsys, name):
    monkeypatch.chdir(tmp_path)
    stop_at(5, monkeypatch, *tiny("a2c"), "episodes=1", f"hydra.run.dir=./{name}")
    output = capsys.readouterr().out
    follow(output, "Continue: ")
    output += capsys.readouterr().out
    follow(output, "Watch the policy: ", "episodes=1", "render=false", f"report={name}.json")
    output += capsys.readouterr().out
    assert "Mean" in output
    assert "\x1b" not in output
    assert "\x9b" not in output


def test_errors_have_no_escape_codes():
    status, output = shell("resume=\x1b[2J")
    assert status == 1
    assert output == "Error: There is no directory ?[2J.\n"


@pytest.mark.slow
def test_commands_work_after_player_crash(tmp_path, capsys):
    player = make_player(
        tmp_path / "my build", "api4", lives=[5] * 3, fault="exit", fault_at=13, fault_times=1
    )
    env_options = ["env=unity", f"env.executable={player}", "env.goal_size=null", "env.max_restarts=0"]
    with pytest.raises(UserError, match="Gave up") as error:
        train_run(tmp_path / "my run", *tiny("a2c"), *env_options, "algo.n_steps=100", "episodes=4")
    run = Run(tmp_path / "my run")
    assert run.policy("last")["env_steps"] >= run.scores()[-1].env_steps == 30
    follow(str(error.value), "Continue: ")
    assert [row.score for row in run.scores()] == [5] * 4
    more = ["episodes=1", "render=false", f"report={tmp_path}/report.json"]
    # In its new working directory it dies once more, while its agents are being counted.
    follow(capsys.readouterr().out, "Watch the policy: ", *more, "env.max_restarts=1")
    assert '"Unity"' in (tmp_path / "report.json").read_text()
