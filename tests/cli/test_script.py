"""The console script, and what people type by habit."""

import os
import subprocess
import sys

import pytest

import sb3_control
from sb3_control import UserError, compare_runs, configure, evaluate, fit, load_policy
from sb3_control.cli.script import COMMANDS
from tests.helpers import QUIET, ROOT, command, tiny

SCRIPT = "import sys; from sb3_control.cli.script import main; sys.exit(main())"


@pytest.fixture
def script(tmp_path):
    """Return a function that runs the script as pip installs it, in ``tmp_path``."""
    path = tmp_path / "bin/sb3-control"
    path.parent.mkdir()
    path.write_text(SCRIPT)
    path.chmod(0o755)

    def run(*arguments, **variables):
        variables |= {"PYTHONPATH": str(ROOT), "PATH": f"{path.parent}{os.pathsep}{os.environ['PATH']}"}
        words = [sys.executable, path, *arguments]
        done = subprocess.run(words, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True)
        return done.stdout + done.stderr

    return run


@pytest.mark.slow
@pytest.mark.parametrize("name", COMMANDS)
def test_help_names_the_command(script, name):
    assert f"  {name} " in script()
    text = script(name, "--help")
    assert f"sb3-control {name}" in text
    assert len(text.splitlines()) < 100


@pytest.mark.slow
def test_version_and_typos(script):
    assert script("--version") == script("enjoy", "--version") == f"sb3_control {sb3_control.__version__}\n"
    assert "Did you mean train?" in script("trian")
    assert "Did you mean max_env_steps?" in script("train", "--n-timesteps", "5")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "choices"),
    [
        ("e", "enjoy export"),
        ("train algo=td", "algo=td3"),
        ("train seed=1 max_", "max_env_steps="),
        ("enjoy run", "run_dir="),
    ],
)
def test_tab_completion(script, line, choices):
    assert script("-sc", "query=bash", COMP_LINE=f"sb3-control {line}").split() == choices.split()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="The script would need a suffix to be on the PATH")
def test_printed_commands_work(script, tmp_path):
    (tmp_path / "mine.py").write_text("")  # As with python -m, the working directory is importable.
    settings = ["algo=A2C", "env=mine:Pendulum-v1", "episodes=1", "hydra.run.dir=run", *QUIET]
    *_, watch, report = script("train", *settings).splitlines()
    assert watch == "Watch the policy: sb3-control enjoy run_dir=run trust=true"
    assert "Wrote run/comparison/report.html" in script(*report.partition("sb3-control ")[2].split())
    assert "Advantage Actor-Critic" in (tmp_path / "run/comparison/report.md").read_text()


@pytest.mark.parametrize(
    ("typed", "ours"),
    [
        ("total_timesteps", "max_env_steps"),
        ("algo.n_timesteps", "max_env_steps"),
        ("n_envs", "env.num_agents"),
        ("learning_rate", "algo.learning_rate"),
        ("eval_freq", "eval.every"),
        ("progress_bar", "console"),
        ("optimizer_class", "algo.policy_kwargs.optimizer_class"),
        ("lambd", "algo.gae_lambda"),
    ],
)
def test_foreign_names_get_ours(typed, ours):
    with pytest.raises(UserError, match=f"Did you mean {ours}"):
        configure(f"{typed}=1")
    with pytest.raises(UserError, match=f"Did you mean {ours}"):
        fit({typed: 1}, *QUIET)


def test_algo_in_capitals():
    assert configure("algo=PPO") == configure({"algo": "Ppo"}) == configure("algo=ppo")
    assert configure("algo=QR-DQN", "env=CartPole-v1").algo.name == "qrdqn"


@pytest.mark.slow
def test_rank_by_evaluation(tmp_path):
    settings = [*tiny("td3"), "env=Pendulum-v1", "env.goal_size=null", "episodes=2"]
    runs = {
        (sigma, seed): fit(
            *settings, f"noise.sigma={sigma}", f"seed={seed}", run_dir=tmp_path / f"{sigma}-{seed}"
        )
        for sigma in (0.1, 5)
        for seed in (1, 2)
    }
    played = {key: evaluate(load_policy(run), episodes=2).mean for key, run in runs.items()}
    means = sorted(((played[sigma, 1] + played[sigma, 2]) / 2 for sigma in (0.1, 5)), reverse=True)
    rows = compare_runs(tmp_path, episodes=2, rank="evaluation").rows
    assert means[0] > means[1]
    assert [row["evaluation_score"] for row in rows] == pytest.approx(means)
    assert rows[1]["against_best"] == pytest.approx(means[1] - means[0])
    with pytest.raises(UserError, match="needs episodes=1"):
        command(f"run_dir={tmp_path}", "rank=evaluation", "episodes=0", module="sb3_control.compare")
