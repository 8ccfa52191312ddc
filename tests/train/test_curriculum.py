import json

import numpy as np
import pytest

from sb3_control import configure, evaluate, fit, load_policy, make_env
from sb3_control.errors import UserError
from tests.helpers import in_player, same_weights, timeless, tiny, train_run

STAGES = "env.curriculum=[{goal_size:60,until:0.7},{goal_size:[40,50],goal_speed:0,until:0.7}]"
"""Goals that always contain the hand, for a return of 0.8 in 20 steps. It never reaches one of size 1."""


def stages(run):
    return [
        json.loads(line)["curriculum/stage"] for line in (run.path / "info.jsonl").read_text().splitlines()
    ]


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["td3", "a2c"])
def test_stages_advance_and_resume(tmp_path, algo):
    rule = ["env.solve_score=0.3", "env.solve_window=2", "env.recent_lives=6"]
    settings = [*tiny(algo), "env.goal_size=1", STAGES, *rule]
    whole = train_run(tmp_path / "whole", *settings, "episodes=6")
    assert stages(whole) == [1, 1, 2, 2, 3, 3]
    assert [row.score for row in whole.scores()] == pytest.approx([0.8] * 4 + [0] * 2, abs=0.05)
    assert (whole.summary["solved_episode"], whole.summary["first_episode_at_threshold"]) == (None, None)
    assert whole.summary["best_score"] < 0.05
    assert evaluate(load_policy(whole), episodes=1).mean < 0.05
    train_run(tmp_path / "parts", *settings, "episodes=2")
    for episodes in (3, 6):
        parts = fit(f"resume={tmp_path / 'parts'}", f"episodes={episodes}")
    assert timeless(parts) == timeless(whole)
    assert same_weights(parts, whole)
    assert stages(parts) == stages(whole)


def test_last_stage_needs_full_window(tmp_path):
    curriculum = "env.curriculum=[{goal_size:60,until:0.7},{goal_size:50}]"
    rule = ["env.solve_score=0.3", "env.solve_window=3", "env.recent_lives=6"]
    summary = train_run(tmp_path, *tiny(), curriculum, *rule, "episodes=9").summary
    assert (summary["first_episode_at_threshold"], summary["solved_episode"]) == (3, 5)


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["api4", "mlagents"])
def test_player_resumes_in_its_stage(tmp_path, protocol):
    curriculum = "env.curriculum=[{goal_size:9,until:5},{goal_size:8,until:6},{goal_size:7}]"
    settings = in_player(tmp_path, "a2c", protocol, lives=[5] * 10)
    run = train_run(tmp_path / "run", *settings, curriculum, "episodes=3")
    assert stages(fit(f"resume={run.path}", "episodes=5", "trust=true")) == [1, 2, 2, 2, 2]
    first, last = ((run.path / name).read_text() for name in ("player.1.log", "player.log"))
    assert 0 < first.index('"goal_size": 9') < first.index('"goal_size": 8')
    assert '"goal_size": 8' in last
    assert '"goal_size": 9' not in last


def test_range_is_sampled_per_episode():
    def sizes(seed):
        env = make_env("env.goal_size=[3,7]", "env.num_agents=2", "env.max_episode_steps=1", f"seed={seed}")
        env.reset()
        return [env.step(np.zeros((2, 4))) and env.scene.goal_size for _ in range(30)]

    assert sizes(1) == sizes(1) != sizes(2)
    assert 3 <= min(sizes(1)) < 4
    assert 6 < max(sizes(1)) <= 7


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["env.curriculum=[{goal_sise:9,until:1}]"], "sets goal_sise, but the env has goal_size"),
        (["env.curriculum=[{goal_size:9},{goal_size:8}]"], "Stage 1.*until"),
        (["env.curriculum=[{goal_size:0,until:1}]"], "above 0"),
        (["env.curriculum=[{goal_size:big,until:1}]"], "env.curriculum.*number"),
        (["env=crawler", "env.curriculum=[{until:1}]"], "needs an env with parameters"),
    ],
)
def test_invalid_curriculum_is_refused(overrides, message):
    with pytest.raises(UserError, match=message):
        configure(*overrides)


def test_unknown_api4_parameter_is_refused(tmp_path):
    with pytest.raises(UserError, match="Did you mean goal_size"):
        train_run(
            tmp_path / "run", *in_player(tmp_path, "a2c", "api4"), "env.curriculum=[{until:99},{goal_sise:1}]"
        )
