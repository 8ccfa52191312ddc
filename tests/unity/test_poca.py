"""MA-POCA, and the scores of agents in groups."""

import numpy as np
import pytest
import torch

from sb3_control import fit, open_run
from sb3_control.agents.poca import GroupCritic, GroupmateRewards
from sb3_control.scoring.scoreboard import Scoreboard
from sb3_control.wrappers import Step, unity_spec
from tests.players import inference
from tests.unity.scenes import for_unity, ledger, train


def make_step(own=(0, 0, 0), group=(0, 0, 0), groups=(1, 1, 2), **flags):
    step = Step.first(np.zeros((3, 1)))._replace(reward=np.add(own, group).astype(float))
    flags = {name: np.array(values, bool) for name, values in flags.items()}
    return step._replace(groups=np.array(groups), group_reward=np.array(group), **flags)


def test_groupmates_rewards_wait_for_a_transition():
    class Source:
        num_agents, backend, observation_space, action_space = 3, "", None, None
        is_asynchronous, steps_per_second = True, 1

    apply = GroupmateRewards(Source())._apply
    apply(make_step())
    first = apply(make_step(own=(1, 0, 8), group=(10, 0, 0), idle=(0, 1, 0)))
    second = apply(make_step(own=(2, 4, 0), group=(0, 10, 0)))
    assert first.reward.tolist() == [11, 0, 8]
    assert second.reward.tolist() == [6, 17, 0]
    assert second.score.tolist() == [2, 14, 0]


def test_dead_agent_scores_its_groups_result():
    board = Scoreboard(3)
    death = make_step(
        own=(-1, 0, 0), groups=(0, 1, 2), terminated=(1, 0, 0), outlived=(1, 0, 0), vacant=(1, 0, 0)
    )
    end = make_step(group=(0, 5, 2), terminated=(0, 1, 1))
    steps = [make_step(), death._replace(infos=[{"group_return": 0.0}, {}, {}])]
    steps.append(end._replace(infos=[{}, {"group_return": 5.0}, {"group_return": 2.0}]))
    assert [board.follow(step, 0, 0) for step in steps] == [False, False, True]
    assert board.returns == [4, 5, 2]


def test_baseline_ignores_own_action():
    torch.manual_seed(0)
    critic = GroupCritic(4, unity_spec([(4,)], 1, [3], True, None))
    features, actions = torch.rand(1, 4, 4), torch.zeros(1, 4, 2)
    is_absent = torch.tensor([[False, False, False, True]])
    value, baseline = critic(features, actions, is_absent)
    for member, matters in enumerate([False, True, True, False]):
        changed = actions.clone()
        changed[0, member] = 1
        other_value, other_baseline = critic(features, changed, is_absent)
        assert other_value == value
        assert (other_baseline != baseline) == matters
    order = [0, 2, 1, 3]
    assert critic(features[:, order], actions, is_absent)[0].item() == pytest.approx(value.item(), abs=1e-6)


@pytest.mark.slow
def test_learns_a_sacrifice(tmp_path):
    run = train(tmp_path, "dungeon", "algo=poca", "max_env_steps=6000", areas=4, more_at=30)
    assert run.scores()[0].score < 0.9
    run = fit(f"resume={run.path}", "max_env_steps=20000", "env.players=2", "trust=true")
    # The score is the team's result, though the knight that dies gets no reward.
    assert run.summary["final_score"] > 0.9
    assert inference.play({"Knight": for_unity(run)}, game="dungeon")["Team"].mean() > 0.9


@pytest.mark.slow
def test_score_is_the_teams_result(tmp_path, capsys):
    run = train(tmp_path, "dungeon", "episodes=60", areas=1)
    assert [row.score for row in run.scores()] == ledger(tmp_path, "Team")[:60].tolist()
    assert capsys.readouterr().out.count("algo=poca") == 1


@pytest.mark.slow
def test_combines_with_self_play_and_memory(tmp_path):
    settings = ["selfplay.enabled=true", "selfplay.save_steps=200", "net.memory=8", "optim.rollout_size=128"]
    run = train(tmp_path, "tug", "algo=poca", *settings, "max_env_steps=1000", areas=2)
    run = open_run(fit(f"resume={run.path}", "max_env_steps=1500", "trust=true").path)
    assert run.summary["elo"] != 1200
    assert np.isfinite(run.metrics()[-1]["train/baseline_loss"])
    assert len(inference.play({"Puller": for_unity(run)}, 40, game="tug")["Puller?team=1"])
