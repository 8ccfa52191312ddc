import numpy as np
import pytest
from sb3_control.wrappers.unity.agents import AgentIndex, Decisions, Ending


def asking(ids, reward=0.0):
    return Decisions(list(ids), np.array(ids, np.float32)[:, None], np.full(len(ids), reward))


def seated(ids, rows=None):
    roster = AgentIndex(rows or len(ids), 1)
    roster.advance([], asking(ids))
    return roster


@pytest.mark.parametrize("seed", range(20))
def test_whoever_reports_no_two_lives_share_a_transition(seed):
    rng = np.random.default_rng(seed)
    roster, living = seated([0, 1], 8), {0, 1}
    returns, earned = np.zeros(8), dict.fromkeys(range(8), 0.0)
    for _ in range(100):
        ended = [agent for agent in living if rng.random() < 0.2]
        ids = rng.choice(8, rng.integers(1, 6), replace=False).tolist()
        before = roster.obs[:, 0].copy()
        step = roster.advance(
            [Ending(agent, np.array([agent]), 10.0, False) for agent in ended], asking(ids, 1)
        )
        moved = step.moved
        assert (step.final_obs[moved, 0] == before[moved]).all() and step.obs[roster.rows, 0].tolist() == ids
        returns += step.reward
        assert dict(zip(before[step.done], returns[step.done], strict=True)) == {
            a: earned[a] + 10 for a in ended
        }
        returns[step.done] = 0
        going_on = living - set(ended)  # What comes with a first decision is dropped.
        earned = {agent: (agent in going_on) * (total + (agent in ids)) for agent, total in earned.items()}
        living = living - set(ended) | set(ids)
        assert roster.living == len(living) == (~step.vacant).sum()


def test_an_agent_without_a_row_stays_out_for_its_whole_life():
    roster = seated([1])
    roster.advance([], asking([2]))
    roster.advance([Ending(1, np.zeros(1), 0, False)], asking([2]))
    assert roster.outside == {2} and roster.step.vacant.all()
    step = roster.advance([Ending(2, np.zeros(1), 5, False)], asking([2]))
    assert not (roster.outside or step.done.any() or step.reward.any()) and step.obs.tolist() == [[2]]


def test_an_api4_agent_that_falls_silent_after_its_end_gives_up_its_row():
    roster = seated([1, 2])
    roster.advance([Ending(1, None, 1, False)], asking([1, 2]))
    roster.advance([], asking([2]))
    assert roster.step.vacant.tolist() == [True, False]
    step = roster.advance([], asking([3, 2]))
    assert step.obs.tolist() == [[3], [2]] and step.idle.tolist() == [True, False]
