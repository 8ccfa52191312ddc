"""The critic's returns, whose lambda may exceed that of the actor's advantages."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from stable_baselines3.common.buffers import RolloutBuffer

from sb3_control.agents.rollout_buffer import lengthen_returns


@pytest.mark.parametrize(
    ("rewards", "max_lambda", "returns"),
    [([1, 1], 1, [2, 1]), ([0, 1], 1, [0.75, 1]), ([1, 1], 0.2, [1.5, 1])],
    ids=["dense", "half", "never shorter"],
)
def test_dense_rewards_lengthen_returns(rewards, max_lambda, returns):
    buffer = RolloutBuffer(2, Box(0, 1), Box(0, 1), "cpu", gae_lambda=0.5, gamma=1)
    buffer.rewards[:, 0] = rewards
    rollout_locals = {"values": torch.zeros(1), "dones": np.ones(1)}
    buffer.compute_returns_and_advantage(*rollout_locals.values())
    lengthen_returns(buffer, max_lambda, rollout_locals)
    assert buffer.returns.ravel().tolist() == returns
    assert buffer.advantages.ravel().tolist() == [rewards[0] + 0.5, 1]
    assert buffer.gae_lambda == 0.5
