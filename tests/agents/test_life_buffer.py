"""The rollout buffer for agents that decide apart, against a ledger of each life."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from stable_baselines3.common.torch_layers import FlattenExtractor

from sb3_control.agents.recurrent import Memory
from sb3_control.agents.rollout_buffer import AsyncRolloutBuffer
from sb3_control.agents.storage import Rows

GAMMA, LAMBDA, AGENTS = 0.9, 0.7, 5


class Critic:
    """The value of an observation is its second number."""

    device, action_space = "cpu", Box(-1, 1, (1,))

    def evaluate_actions(self, obs, actions):
        return obs[:, 1], actions[:, 0], None


def advantages_of(life, decisions):
    """``life`` has (name, value, reward) for each transition, and then the value that follows."""
    advantage, after = 0, decisions
    for name, value, reward in reversed(life):
        advantage = reward + GAMMA * after - value + GAMMA * LAMBDA * advantage
        after = value
        yield name, advantage


@pytest.mark.parametrize("seed", range(5))
def test_returns_follow_each_life_and_never_cross_into_the_next(seed):
    rng, space = np.random.default_rng(seed), Box(-np.inf, np.inf, (2,))
    options = {"gamma": GAMMA, "gae_lambda": LAMBDA, "pixel_max": np.zeros(2), "sequence_length": 4}
    buffer = AsyncRolloutBuffer(12, space, Box(-1, 1, (1,)), device="cpu", n_envs=AGENTS, **options)
    names, obs, asking = iter(range(10**6)), np.zeros((AGENTS, 2), np.float32), np.ones(AGENTS, bool)
    pending = np.zeros(AGENTS, bool)
    for agent in range(AGENTS):
        obs[agent] = next(names), rng.normal()
    for _ in range(3):
        buffer.reset()
        lives, expected = [[] for _ in range(AGENTS)], {}
        while not buffer.is_due:
            buffer.decide(np.flatnonzero(asking), obs[asking], obs[asking, :1])
            pending |= asking
            moved, rewards = pending & (rng.random(AGENTS) < 0.5), rng.normal(size=AGENTS)
            end = np.where(moved, rng.choice(["no", "no", "no", "fell", "cut off", "void"], AGENTS), "no")
            buffer.complete(moved, rewards, end == "void")
            for agent in np.flatnonzero(moved):
                if end[agent] != "void":
                    lives[agent].append((*obs[agent], rewards[agent]))
                last = {"cut off": rng.normal(), "void": obs[agent, 1]}.get(end[agent], 0)
                if end[agent] == "cut off":
                    buffer.observe(np.array([agent]), np.float32([[-1, last]]))
                if end[agent] != "no":
                    expected |= advantages_of(lives[agent], last)
                    lives[agent] = []
                obs[agent] = next(names), rng.normal()
            buffer.end_episodes(end != "no")
            pending &= ~moved
            asking = (moved & (end == "no")) | (~pending & (rng.random(AGENTS) < 0.5))
        buffer.finish(Critic(), obs)
        for agent, life in enumerate(lives):
            expected |= advantages_of(life, obs[agent, 1])
        batches = list(buffer.get(16))
        seen = torch.cat([torch.stack([each.observations[:, 0], each.advantages], 1) for each in batches])
        assert dict(seen.tolist()) == pytest.approx(expected, abs=1e-5) and len(seen) == len(expected)
        assert all(each.old_log_prob.equal(each.observations[:, 0]) for each in batches)


@pytest.mark.parametrize(("count_padding", "transitions", "batch"), [(False, 96, 32), (True, 24, 8)])
def test_lives_of_two_steps_may_count_as_sequences_of_eight(count_padding, transitions, batch):
    options = {"gamma": GAMMA, "gae_lambda": LAMBDA, "pixel_max": np.zeros(2), "sequence_length": 8}
    spaces = Box(-1, 1, (2,)), Box(-1, 1, (1,))
    buffer = AsyncRolloutBuffer(48, *spaces, device="cpu", n_envs=2, count_padding=count_padding, **options)
    obs, both = np.zeros((2, 2), np.float32), np.ones(2, bool)
    while not buffer.is_due:
        for _ in range(2):
            buffer.decide(np.arange(2), obs, obs[:, :1])
            buffer.complete(both, np.ones(2), ~both)
        buffer.end_episodes(both)
    buffer.finish(Critic(), obs)
    assert buffer.transitions == transitions
    assert [len(each.actions) for each in buffer.get(32)] == [batch] * 3


def test_advantages_are_standardised_over_the_rollout_and_returns_stay():
    options = {"gamma": GAMMA, "gae_lambda": LAMBDA, "pixel_max": np.zeros(2), "sequence_length": 1}
    spaces = Box(-1, 1, (2,)), Box(-1, 1, (1,))
    buffer = AsyncRolloutBuffer(1, *spaces, device="cpu", n_envs=2, normalize=True, **options)
    obs, both = np.zeros((2, 2), np.float32), np.ones(2, bool)
    buffer.decide(np.arange(2), obs, obs[:, :1])
    buffer.complete(both, np.array([3, 7]), ~both)
    buffer.end_episodes(both)
    buffer.finish(Critic(), obs)
    assert (buffer.advantages.tolist(), buffer.returns.tolist()) == ([-1, 1], [3, 7])


def test_sequences_give_what_single_steps_gave():
    memory, obs = Memory(Box(-1, 1, (3 + 6 + 1,)), 6, FlattenExtractor, {}), torch.randn(7, 3)
    rows, features, state = [], [], None
    for step, continues in enumerate([0, 1, 1, 0, 0, 1, 1]):
        state = memory.next_memory if continues else torch.randn(1, 6)
        features.append(memory(torch.cat([obs[step][None], state, torch.zeros(1, 1)], 1)))
        rows.append(torch.cat([obs[step][None], state * (1 - continues), torch.tensor([[continues]])], 1))
    torch.testing.assert_close(memory(torch.cat(rows)), torch.cat(features))


def test_pictures_stay_bytes_until_one_has_other_values():
    rows, first = Rows(4, np.float32([0, 1, 1, 0, 255]), "size"), np.float32([[-7.5, 0.2, 1, 1e9, 31]])
    rows.put(np.array([2]), first)
    assert rows.get_state("a")["a_pixels"][2].tolist() == [51, 255, 31]
    rows.put(np.array([0]), first * 0.123)
    copy = Rows(4, np.float32([0, 1, 1, 0, 255]), "size")
    copy.set_state("a", rows.get_state("a"))
    np.testing.assert_allclose(copy.take(np.array([2, 0])), [first[0], first[0] * 0.123], rtol=1e-6)
