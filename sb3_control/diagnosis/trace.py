"""A trace keeps a few agents' latest steps, and gives the return that followed each."""

from typing import NamedTuple

import numpy as np
from gymnasium.spaces import flatdim
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.preprocessing import get_action_dim

from ..wrappers import Array, Flags, State, compiled

STEPS, AGENTS, SAMPLES = 512, 16, 256
_STORED = ("obs", "actions", "rewards", "done", "terminated")


class Sample(NamedTuple):
    """These values are as the networks have them: normalised, scaled and discounted."""

    obs: Array
    actions: Array
    returns: Array
    """These are NaN where too little of the future is known."""
    largest_reward: float
    rewarded: float
    """This share of the steps has had a reward above 0."""


@compiled
def _returns(rewards: Array, done: Flags, terminated: Flags, gamma: float) -> Array:
    """A life that is cut off counts as going on at its mean reward, if half of the weight is known."""
    returns = np.full(rewards.shape, np.nan)
    for agent in range(rewards.shape[1]):
        total, unknown = 0.0, 1.0
        for step in range(len(rewards) - 1, -1, -1):
            if done[step, agent]:
                total, unknown = 0.0, 0.0 if terminated[step, agent] else 1.0
            total, unknown = rewards[step, agent] + gamma * total, gamma * unknown
            if unknown <= 0.5:
                returns[step, agent] = total / (1 - unknown)
    return returns


class Trace:
    """This is a ring of every reward, and of every few observations and actions."""

    def __init__(self, model: BaseAlgorithm, num_agents: int) -> None:
        self.agents = min(num_agents, AGENTS)
        self.steps = 0
        self._largest = 0.0
        observation_size, action_size = flatdim(model.observation_space), get_action_dim(model.action_space)
        self._stride = STEPS // 2 ** round(np.log2(SAMPLES / self.agents))
        self.obs = np.zeros((STEPS // self._stride, self.agents, observation_size), np.float32)
        self.actions = np.zeros((STEPS // self._stride, self.agents, action_size), np.float32)
        self.rewards = np.zeros((STEPS, self.agents))
        self.done, self.terminated = np.zeros((2, STEPS, self.agents), bool)

    def add(self, obs: Array, actions: Array, rewards: Array, done: Flags, terminated: Flags) -> None:
        row, few = self.steps % STEPS, self.agents
        self.rewards[row] = rewards[:few]
        self.done[row] = done[:few]
        self.terminated[row] = terminated[:few]
        if row % self._stride == 0:
            self.obs[row // self._stride] = obs[:few]
            self.actions[row // self._stride] = actions[:few].reshape(few, -1)
        self.steps += 1
        if row == STEPS - 1:
            self._largest = self.largest_reward

    @property
    def largest_reward(self) -> float:
        """This is the largest absolute reward of the whole run."""
        return max(self._largest, float(np.abs(self.rewards).max()))

    def sample(self, gamma: float) -> Sample:
        rows = np.arange(max(self.steps - STEPS, 0), self.steps) % STEPS
        returns = _returns(self.rewards[rows], self.done[rows], self.terminated[rows], float(gamma))
        kept = rows % self._stride == 0
        obs, actions = (np.concatenate(each[rows[kept] // self._stride]) for each in (self.obs, self.actions))
        return Sample(
            obs, actions, returns[kept].ravel(), self.largest_reward, float(np.mean(self.rewards[rows] > 0))
        )

    def get_state(self) -> State:
        return {"steps": self.steps, "largest": self._largest} | {
            name: getattr(self, name) for name in _STORED
        }

    def set_state(self, state: State) -> None:
        self.steps = state["steps"]
        self._largest = state["largest"]
        for name in _STORED:
            getattr(self, name)[...] = state[name]
