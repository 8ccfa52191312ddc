"""Slow tests that fail if a change silently keeps the defaults from learning."""

import numpy as np
import pytest

from sb3_control import evaluate, fit, load_policy
from tests.helpers import QUIET
from tests.players import make_player


@pytest.mark.slow
def test_ddpg_learns_reacher_and_transfers(tmp_path):
    run = fit("episodes=5", "env.solve_window=1", *QUIET, run_dir=tmp_path / "run")
    assert run.summary["status"] == "solved"
    assert run.scores()[0].score < 20
    policy, settings = load_policy(run, checkpoint="last"), ["env.max_episode_steps=250"]
    builtin = evaluate(policy, *settings, episodes=1)
    assert builtin.mean > 7 > 1 > evaluate(lambda obs: np.zeros((len(obs), 4)), *settings, episodes=1).mean
    for protocol in ("api4", "mlagents"):
        player = make_player(tmp_path / protocol, protocol, task="reacher")
        in_player = evaluate(policy, *settings, f"env.executable={player}", episodes=1)
        assert in_player.backend == "Unity"
        assert in_player.mean == pytest.approx(builtin.mean, rel=0.12)


@pytest.mark.slow
def test_ppo_learns_reacher(tmp_path):
    run = fit("algo=ppo", "episodes=30", "env.solve_window=1", *QUIET, run_dir=tmp_path)
    assert run.summary["status"] == "solved"
    assert run.scores()[0].score < 10 < 30 <= run.scores()[-1].score
