"""The replay buffer and its sum tree."""

import numpy as np
import pytest
from gymnasium.spaces import Box

from sb3_control.agents.replay_buffer import SceneReplayBuffer
from sb3_control.agents.storage import SumTree
from sb3_control.config.schema import Replay

SPACE = Box(-1e9, 1e9, (1,), np.float32)


@pytest.fixture(autouse=True)
def seeded():
    np.random.seed(0)


def make_buffer(steps, agents=2, size=1000, endings=None, n_steps=1, **settings):
    """Return a buffer whose transition i has observation i and reward i.

    ``endings`` maps some transitions to "terminal", "timeout" or "invalid".
    """
    buffer = SceneReplayBuffer(
        size, SPACE, SPACE, "cpu", agents, n_steps=n_steps, gamma=0.5, settings=Replay(**settings)
    )
    for ids in np.arange(steps * agents).reshape(steps, agents):
        kinds = [(endings or {}).get(i) for i in ids]
        infos = [{"TimeLimit.truncated": kind != "terminal", "invalid": kind == "invalid"} for kind in kinds]
        buffer.add(
            ids[:, None], ids[:, None] + 0.5, ids[:, None], ids, np.array([bool(k) for k in kinds]), infos
        )
    return buffer


@pytest.mark.parametrize("prioritized", [False, True])
def test_n_step_returns_match_loop(prioritized):
    rng = np.random.default_rng(1)
    endings = {int(i): str(rng.choice(["terminal", "timeout", "invalid"])) for i in rng.choice(100, 25)}
    batch = make_buffer(50, size=60, endings=endings, n_steps=3, prioritized=prioritized).sample(3000)
    starts = batch.observations.flatten().int().tolist()
    assert set(starts) == {i for i in range(40, 100) if endings.get(i) != "invalid"}
    for item, start in enumerate(starts[:400]):
        chain = [start]
        while (
            len(chain) < 3
            and chain[-1] not in endings
            and chain[-1] < 98
            and endings.get(chain[-1] + 2) != "invalid"
        ):
            chain.append(chain[-1] + 2)
        assert batch.rewards[item] == sum(0.5**k * i for k, i in enumerate(chain))
        assert batch.discounts[item] == 0.5 ** len(chain)
        assert batch.next_observations[item] == chain[-1] + 0.5
        assert batch.dones[item] == (endings.get(chain[-1]) == "terminal")


def test_prioritized_frequencies_and_weights():
    buffer = make_buffer(5, prioritized=True, alpha=0.7, beta=0.4, beta_steps=20)
    buffer.update_priorities(-1 - buffer.sample(500).observations.flatten().numpy())
    expected = np.arange(1, 11) ** 0.7 / np.sum(np.arange(1, 11) ** 0.7)
    drawn = buffer.sample(200_000).observations.flatten().int().numpy()
    np.testing.assert_allclose(np.bincount(drawn) / len(drawn), expected, rtol=0.03)
    weights = (10 * expected) ** -0.7  # beta is half way from 0.4 to 1
    np.testing.assert_allclose(buffer.importance.flatten(), (weights / weights.max())[drawn], rtol=1e-4)


def test_new_transitions_get_max_priority():
    buffer = make_buffer(1, prioritized=True, alpha=1)
    buffer.update_priorities(1 + 7 * buffer.sample(50).observations.flatten().numpy())
    buffer.add(*np.zeros((3, 2, 1)), np.zeros(2), np.zeros(2, bool), [{}, {}])
    np.testing.assert_allclose(buffer.tree.weights[:5], [1, 8, 8, 8, 0], rtol=1e-5)


def test_agents_per_step_subsamples():
    chosen = make_buffer(50, agents=20, agents_per_step=10).tree.weights.reshape(50, 20) > 0
    assert (chosen.sum(axis=1) == 10).all()
    assert chosen.any(axis=0).all()


@pytest.mark.parametrize("size", [1, 2, 3, 37])
def test_zero_weights_are_never_sampled(size):
    tree, weights = SumTree(size), 10.0 ** np.random.uniform(-12, 12, size) * (np.arange(size) % 2 == 0)
    tree.assign(np.arange(size), weights)
    assert (weights[tree.sample(10_000)] > 0).all()
    assert tree.total == pytest.approx(weights.sum())


def test_recency_weighs_env_steps():
    buffer = make_buffer(4, agents=1, recency=2)
    counts = np.bincount(buffer.sample(30_000).observations.int().numpy().ravel())
    assert counts / 1000 == pytest.approx([1, 4, 9, 16], rel=0.1)


@pytest.mark.parametrize(("ending", "discount"), [("timeout", 0.5), ("terminal", 0.125)])
def test_optimistic_until_termination(ending, discount):
    saved = make_buffer(9, agents=1, endings={5: ending}, n_steps=3, optimistic=True)
    restored = make_buffer(0, agents=1, n_steps=3, optimistic=True)
    restored.set_state(saved.get_state())
    assert [buffer.sample(200).discounts.min() for buffer in (saved, restored)] == [discount] * 2
