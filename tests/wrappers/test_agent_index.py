import numpy as np
import pytest
from sb3_control.wrappers.unity.agents import MAX_SILENCE, AgentIndex, BehaviorSlots, Decisions, Ending

from sb3_control.wrappers import unity_spec


def make_decisions(ids, reward=0.0):
    return Decisions(list(ids), np.array(ids, np.float32)[:, None], np.full(len(ids), reward))


def make_index(ids, capacity=None):
    index = AgentIndex(capacity or len(ids), 1)
    index.advance([], make_decisions(ids))
    return index


@pytest.mark.parametrize("seed", range(20))
def test_transitions_never_span_episodes(seed):
    rng = np.random.default_rng(seed)
    index, active = make_index([0, 1], 8), {0, 1}
    returns, earned = np.zeros(8), dict.fromkeys(range(8), 0.0)
    for _ in range(100):
        ended = [agent for agent in active if rng.random() < 0.2]
        ids = rng.choice(8, rng.integers(1, 6), replace=False).tolist()
        before = index.step.obs[:, 0].copy()
        step = index.advance(
            [Ending(agent, np.array([agent]), 10.0, False) for agent in ended], make_decisions(ids, 1)
        )
        moved = step.moved
        assert (step.final_obs[moved, 0] == before[moved]).all()
        assert step.obs[index.slots, 0].tolist() == ids
        returns += step.reward
        assert dict(zip(before[step.done], returns[step.done], strict=True)) == {
            a: earned[a] + 10 for a in ended
        }
        returns[step.done] = 0
        continuing = active - set(ended)  # The reward of a first decision is dropped.
        earned = {agent: (agent in continuing) * (total + (agent in ids)) for agent, total in earned.items()}
        active = active - set(ended) | set(ids)
        assert len(index.slot_of) == len(active) == (~step.vacant).sum()


def test_step_waits_for_slots():
    slots = BehaviorSlots(unity_spec([(1,)], 1, [], False, None), 1)
    slots.advance({"A": make_decisions([1])})
    slots.advance({"A": make_decisions([2, 1], reward=3)})
    assert (slots.needed, len(slots.steps)) == (2, 1)
    slots.resize(2)
    first, second = slots.steps
    assert first.vacant.tolist() == [False, True]
    assert second.obs.tolist() == [[1], [2]]
    assert second.reward.tolist() == [3, 0]


def test_silent_api4_agent_frees_slot():
    index = make_index([1, 2])
    index.advance([Ending(1, None, 1, False)], make_decisions([1, 2]))
    for _ in range(MAX_SILENCE):
        assert index.count_needed([], [3, 2]) == 3
        index.advance([], make_decisions([2]))
    assert index.count_needed([], [3, 2]) == 2
    assert index.step.vacant.tolist() == [True, False]
    step = index.advance([], make_decisions([3, 2]))
    assert step.obs.tolist() == [[3], [2]]
    assert step.idle.tolist() == [True, False]
