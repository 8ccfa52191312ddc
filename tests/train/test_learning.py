"""These take the longest, and fail if a change makes the defaults silently stop learning."""

import numpy as np
import pytest

from sb3_control import evaluate, fit, load_policy
from tests.helpers import QUIET
from tests.players import make_player


@pytest.mark.slow
def test_default_ddpg_learns_reacher_and_plays_as_well_in_a_player(tmp_path):
    run = fit("episodes=5", "env.solve_window=1", *QUIET, run_dir=tmp_path / "run")
    assert run.summary["status"] == "solved" and run.scores()[0].score < 20
    policy, task = load_policy(run, checkpoint="last"), ["env.max_episode_steps=250"]
    here = evaluate(policy, *task, episodes=1)
    assert here.mean > 7 > 1 > evaluate(lambda obs: np.zeros((len(obs), 4)), *task, episodes=1).mean
    for protocol in ("api4", "mlagents"):
        player = make_player(tmp_path / protocol, protocol, task="reacher")
        there = evaluate(policy, *task, f"env.executable={player}", episodes=1)
        assert there.backend == "Unity" and there.mean == pytest.approx(here.mean, rel=0.12)


@pytest.mark.slow
def test_ppo_learns_reacher(tmp_path):
    run = fit("algo=ppo", "episodes=30", "env.solve_window=1", *QUIET, run_dir=tmp_path)
    assert run.summary["status"] == "solved" and run.scores()[0].score < 10 < 30 <= run.scores()[-1].score
