"""Agents, players and behaviors that come at any time, checked against the players' own ledgers."""

import json

import numpy as np
import pytest
from gymnasium.spaces import Box

from sb3_control import evaluate, fit, load_policy, open_run
from sb3_control.agents.replay_buffer import SceneReplayBuffer
from sb3_control.errors import UserError
from tests.helpers import QUIET
from tests.unity.scenes import scene, train

SAC = ["algo=sac", "algo.learning_starts=100", "algo.batch_size=8", "optim.steps_per_update=50"]


def count_decisions(folder, behavior):
    """Return the decisions in the finished episodes of all players."""
    rows = [json.loads(line) for path in folder.glob("ledger-*") for line in path.read_text().splitlines()]
    return sum(row[2] for row in rows if row[0].startswith(behavior))


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        ["optim.rollout_size=256", "net.memory=8", "env.players=2", "env.max_episode_steps=50"],
        ["algo=poca", "optim.rollout_size=256", "env.frame_stack=2", "curiosity.rnd=0.001"],
        SAC,
    ],
    ids=["ppo", "poca", "sac"],
)
def test_every_agent_is_learned_from(tmp_path, settings):
    run = train(tmp_path, "hybrid", *settings, "max_env_steps=1500", areas=2, more_at=15)
    agents = 6 * run.config()["env"]["players"]
    assert run.meta["num_agents"] == agents
    assert run.summary["updates"]
    # Each agent has at most one unfinished episode, of 10 steps.
    assert abs(run.policy("last")["env_steps"] - count_decisions(tmp_path, "Archer")) <= 10 * agents
    assert len(list(run.path.glob("player*.log"))) == run.config()["env"]["players"]
    result = evaluate(load_policy(run), *scene(tmp_path, "hybrid", areas=2, more_at=15), episodes=4)
    assert len(result.returns) > 4 * 2


@pytest.mark.slow
def test_continuous_off_policy_grows(tmp_path):
    settings = ["algo=td3", "algo.batch_size=8", "algo.learning_starts=null", "max_env_steps=900"]
    run = train(tmp_path, "balance", *settings, areas=2, more_at=150)
    replay = np.load(run.checkpoints()[0] / "replay.npz")
    assert replay["valid"].shape[1] == 6
    assert replay["valid"].sum() == run.policy("last")["env_steps"]
    assert run.config()["algo"]["learning_starts"] == 200  # The warm-up was over.


@pytest.mark.slow
@pytest.mark.parametrize("settings", [["optim.rollout_size=256"], SAC], ids=["ppo", "sac"])
def test_resume_with_other_players(tmp_path, settings):
    run = train(tmp_path, "hybrid", *settings, "max_env_steps=500", areas=4)
    for players in (3, 2):
        before = run.scores()
        steps = run.policy("last")["env_steps"] + 500
        run = fit(f"resume={run.path}", f"env.players={players}", f"max_env_steps={steps}", "trust=true")
        assert run.meta["num_agents"] == 4 * players
        assert run.scores()[: len(before)] == before
    assert abs(run.policy("last")["env_steps"] - count_decisions(tmp_path, "Archer")) <= 10 * 24
    assert len(list(tmp_path.glob("ledger-*"))) == 6  # One launch for each player.
    if settings != SAC:
        assert run.config()["algo"]["n_steps"] == 256 // 8


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings", [["optim.rollout_size=256"], [*SAC, "env.players=2"]], ids=["ppo", "sac"]
)
def test_late_behavior_learns(tmp_path, settings):
    steps = 2000 if "env.players=2" in settings else 1000
    run = train(tmp_path, "boss", *settings, f"max_env_steps={steps}", areas=4)
    assert len(list(tmp_path.glob("ledger-*"))) == run.config()["env"]["players"]
    assert not run.checkpoints()
    archer, boss = (open_run(run.behaviors()[name]) for name in ("Archer", "Boss"))
    assert archer.scores()[0].env_steps < 100
    assert boss.summary["updates"]
    # The finished Archer plays until the Boss is back.
    fit(f"resume={run.path}", f"+behaviors.Boss.max_env_steps={steps + 500}", "trust=true")
    assert open_run(boss.path).summary["env_steps"] >= steps + 500
    assert open_run(archer.path).scores() == archer.scores()


@pytest.mark.slow
def test_behavior_joins_at_resume(tmp_path):
    run = train(tmp_path, "hybrid", "optim.rollout_size=256", "max_env_steps=200", areas=4)
    before = run.scores()
    run = fit(f"resume={run.path}", scene(tmp_path, "several", areas=8)[1], "max_env_steps=600")
    assert open_run(run.behaviors()["Archer"]).scores()[: len(before)] == before
    assert open_run(run.behaviors()["Walker"]).summary["env_steps"] >= 600
    scene(tmp_path, "hybrid", areas=4)
    with pytest.raises(UserError, match="Walker, of which the player shows no agent"):
        fit(f"resume={run.path}", "max_env_steps=1200", "env.timeout=2", "trust=true")


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["ppo", "ddpg"])
def test_gym_run_resumes_with_other_envs(tmp_path, algo):
    small = ["algo.batch_size=32", "algo.policy_kwargs.net_arch=[8]", "env.max_episode_steps=20", *QUIET]
    small += ["algo.learning_starts=null"] if algo == "ddpg" else []
    run = fit(
        f"algo={algo}",
        "env=MountainCarContinuous-v0",
        "env.num_agents=4",
        "episodes=3",
        *small,
        run_dir=tmp_path,
    )
    for count, episodes in ((8, 40), (2, 80)):
        run = fit(f"resume={run.path}", f"env.num_agents={count}", f"episodes={episodes}")
        assert np.diff([row.env_steps for row in run.scores()[-2:]]) == 20 * count
    assert run.config()["algo"]["n_steps" if algo == "ppo" else "train_freq"] == (
        1024 if algo == "ppo" else 4
    )


@pytest.mark.parametrize(
    ("before", "after", "steps"), [(2, 5, 7), (5, 2, 7), (3, 4, 40), (4, 3, 40), (2, 3, 0)]
)
def test_replay_keeps_returns_within_episodes(before, after, steps):
    def make(agents):
        return SceneReplayBuffer(60, Box(0, 1, (2,)), Box(0, 1, (1,)), "cpu", agents, n_steps=3, gamma=0.5)

    old, new, ones = make(before), make(after), np.ones(before)
    for step in range(steps):
        obs = np.stack([np.arange(before), step * ones], axis=1)
        old.add(obs, obs + np.array([0, 1]), ones, ones, 0 * ones, [{}] * before)
    new.set_state(old.get_state())
    assert new.tree.total == min(before * steps, 60)
    if steps:
        batch = new.sample(500)
        agents, lengths = (batch.next_observations - batch.observations).T
        assert not agents.any()
        assert not batch.dones.any()
        assert lengths.max() == 3
        np.testing.assert_allclose(batch.discounts.ravel(), 0.5**lengths)
