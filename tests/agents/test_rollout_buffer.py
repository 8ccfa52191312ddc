"""The rollout buffer for asynchronous agents, checked against a plain record of each episode."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from stable_baselines3.common.torch_layers import FlattenExtractor

from sb3_control.agents.recurrent import Memory
from sb3_control.agents.rollout_buffer import AsyncRolloutBuffer
from sb3_control.agents.storage import ObservationTable
from sb3_control.wrappers import Step

GAMMA, LAMBDA, AGENTS = 0.9, 0.7, 5


class Critic:
    """Mock policy whose value is an observation's second element."""

    device, action_space = "cpu", Box(-1, 1, (1,))

    def evaluate_actions(self, obs, actions):
        return obs[:, 1], actions[:, 0], None


def compute_advantages(episode, last_value):
    """Yield the advantage of each (name, value, reward) in ``episode``, which ``last_value`` follows."""
    advantage, next_value = 0, last_value
    for name, value, reward in reversed(episode):
        advantage = reward + GAMMA * next_value - value + GAMMA * LAMBDA * advantage
        next_value = value
        yield name, advantage


@pytest.mark.parametrize("seed", range(5))
def test_returns_stay_within_episodes(seed):
    rng, space = np.random.default_rng(seed), Box(-np.inf, np.inf, (2,))
    options = {"gamma": GAMMA, "gae_lambda": LAMBDA, "pixel_max": np.zeros(2), "sequence_length": 4}
    buffer = AsyncRolloutBuffer(12, space, Box(-1, 1, (1,)), device="cpu", n_envs=AGENTS, **options)
    names, obs, needs_action = iter(range(10**6)), np.zeros((AGENTS, 2), np.float32), np.ones(AGENTS, bool)
    pending = np.zeros(AGENTS, bool)
    for agent in range(AGENTS):
        obs[agent] = next(names), rng.normal()
    for _ in range(3):
        buffer.reset()
        episodes, expected = [[] for _ in range(AGENTS)], {}
        while not buffer.is_due:
            buffer.add_decisions(np.flatnonzero(needs_action), obs[needs_action], obs[needs_action, :1])
            pending |= needs_action
            completed, rewards = pending & (rng.random(AGENTS) < 0.5), rng.normal(size=AGENTS)
            end = np.where(
                completed, rng.choice(["no", "no", "no", "terminal", "timeout", "invalid"], AGENTS), "no"
            )
            buffer.add_outcomes(Step.first(rewards)._replace(idle=~completed, void=end == "invalid"), rewards)
            for agent in np.flatnonzero(completed):
                if end[agent] != "invalid":
                    episodes[agent].append((*obs[agent], rewards[agent]))
                last = {"timeout": rng.normal(), "invalid": obs[agent, 1]}.get(end[agent], 0)
                if end[agent] == "timeout":
                    buffer.add_observations(np.array([agent]), np.float32([[-1, last]]))
                if end[agent] != "no":
                    expected |= compute_advantages(episodes[agent], last)
                    episodes[agent] = []
                obs[agent] = next(names), rng.normal()
            buffer.end_episodes(end != "no")
            pending &= ~completed
            needs_action = (completed & (end == "no")) | (~pending & (rng.random(AGENTS) < 0.5))
        buffer.finish(Critic(), obs)
        for agent, episode in enumerate(episodes):
            expected |= compute_advantages(episode, obs[agent, 1])
        batches = list(buffer.get(16))
        seen = torch.cat([torch.stack([each.observations[:, 0], each.advantages], 1) for each in batches])
        assert dict(seen.tolist()) == pytest.approx(expected, abs=1e-5)
        assert len(seen) == len(expected)
        assert all(each.old_log_prob.equal(each.observations[:, 0]) for each in batches)


@pytest.mark.parametrize(("count_padding", "transitions", "batch"), [(False, 96, 32), (True, 24, 8)])
def test_padding_counts_toward_sizes(count_padding, transitions, batch):
    options = {"gamma": GAMMA, "gae_lambda": LAMBDA, "pixel_max": np.zeros(2), "sequence_length": 8}
    spaces = Box(-1, 1, (2,)), Box(-1, 1, (1,))
    buffer = AsyncRolloutBuffer(48, *spaces, device="cpu", n_envs=2, count_padding=count_padding, **options)
    obs, both = np.zeros((2, 2), np.float32), np.ones(2, bool)
    while not buffer.is_due:
        for _ in range(2):
            buffer.add_decisions(np.arange(2), obs, obs[:, :1])
            buffer.add_outcomes(Step.first(obs), np.ones(2))
        buffer.end_episodes(both)
    buffer.finish(Critic(), obs)
    assert buffer.transitions == transitions
    assert [len(each.actions) for each in buffer.get(32)] == [batch] * 3


def test_normalize_changes_only_advantages():
    options = {"gamma": GAMMA, "gae_lambda": LAMBDA, "pixel_max": np.zeros(2), "sequence_length": 1}
    spaces = Box(-1, 1, (2,)), Box(-1, 1, (1,))
    buffer = AsyncRolloutBuffer(1, *spaces, device="cpu", n_envs=2, normalize=True, **options)
    obs = np.zeros((2, 2), np.float32)
    buffer.add_decisions(np.arange(2), obs, obs[:, :1])
    buffer.add_outcomes(Step.first(obs), np.array([3, 7]))
    buffer.end_episodes(np.ones(2, bool))
    buffer.finish(Critic(), obs)
    assert (buffer.advantages.tolist(), buffer.returns.tolist()) == ([-1, 1], [3, 7])


def test_sequences_match_single_steps():
    memory, obs = Memory(Box(-1, 1, (3 + 6 + 1,)), 6, FlattenExtractor, {}), torch.randn(7, 3)
    rows, features, state = [], [], None
    for step, continues in enumerate([0, 1, 1, 0, 0, 1, 1]):
        state = memory.next_memory if continues else torch.randn(1, 6)
        features.append(memory(torch.cat([obs[step][None], state, torch.zeros(1, 1)], 1)))
        rows.append(torch.cat([obs[step][None], state * (1 - continues), torch.tensor([[continues]])], 1))
    torch.testing.assert_close(memory(torch.cat(rows)), torch.cat(features))


def test_images_fall_back_to_floats():
    rows, first = (
        ObservationTable(4, np.float32([0, 1, 1, 0, 255]), "size"),
        np.float32([[-7.5, 0.2, 1, 1e9, 31]]),
    )
    rows.put(np.array([2]), first)
    assert rows.get_state("a")["a_pixels"][2].tolist() == [51, 255, 31]
    rows.put(np.array([0]), first * 0.123)
    copy = ObservationTable(4, np.float32([0, 1, 1, 0, 255]), "size")
    copy.set_state("a", rows.get_state("a"))
    np.testing.assert_allclose(copy.take(np.array([2, 0])), [first[0], first[0] * 0.123], rtol=1e-6)
