"""This module holds exploration noise for all agents at once."""

from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray
from stable_baselines3.common.noise import VectorizedActionNoise

from ..config.schema import Noise
from ..wrappers import Stateful

TIME_SCALES = np.array([1, 5, 25])
"""Coloured noise is a sum of parts that each forget within so many steps."""
PAID_SHARE, FEWEST_PAID = 0.02, 20
"""Rewards are easy to find if this share of all steps has earned one, and at least so many steps."""


class ColoredNoise(Stateful):
    """Each agent has its own sequence of standard normal values, whose power falls as frequency ** -color.

    Each single draw is distributed as without colour, but an agent keeps to a direction for a while.
    """

    state_fields = ("state", "rewarded_steps")

    def __init__(self, settings: Noise, num_agents: int, size: int, env_steps: Callable[[], int]) -> None:
        shares = TIME_SCALES ** (settings.color - 1.0)
        self._weights = np.sqrt(shares / shares.sum())
        self._steps = settings.color_steps or np.inf
        self._env_steps = env_steps
        self._until_paid = settings.color_until_paid
        self.rewarded_steps = 0
        self._kept = 1 - 1 / TIME_SCALES
        self._renewed = np.sqrt(1 - self._kept**2)
        self.state = np.full((num_agents, size, len(TIME_SCALES)), np.nan)

    def count(self, rewards: NDArray[np.floating]) -> None:
        self.rewarded_steps += int(np.count_nonzero(rewards > 0))

    @property
    def _is_white(self) -> bool:
        env_steps = self._env_steps()
        is_paid = self.rewarded_steps >= max(PAID_SHARE * env_steps, FEWEST_PAID)
        return env_steps >= self._steps or (self._until_paid and is_paid)

    def __call__(self, agents: NDArray[np.int64] | slice = slice(None)) -> NDArray[np.float32]:
        before = self.state[agents]
        if self._is_white:
            return np.random.standard_normal(before.shape[:2]).astype(np.float32)
        fresh = np.random.standard_normal(before.shape)
        self.state[agents] = now = np.where(
            np.isnan(before), fresh, self._kept * before + self._renewed * fresh
        )
        return np.asarray(now @ self._weights, np.float32)


class BatchNoise(Stateful, VectorizedActionNoise):
    """Each agent has an independent sequence. Gaussian noise is OU noise that forgets at once.

    OU noise takes a time step of 1, as the published recipes do; SB3's own class takes 0.01.
    The base class tells SB3 that the noise is already one per agent.
    """

    state_fields = ("state", "env_steps")
    colored_noise: ColoredNoise | None = None

    def __init__(self, settings: Noise, num_agents: int, action_size: int) -> None:
        self.settings = settings
        self.n_envs = num_agents
        self.state: NDArray[np.floating] = np.zeros((num_agents, action_size))
        self.env_steps = 0

    def __call__(self) -> NDArray[np.float32]:
        sigma = self.settings.sigma
        draw = (
            sigma * self.colored_noise()
            if self.colored_noise
            else np.random.normal(0, sigma, self.state.shape)
        )
        self.state = draw + (1 - self.settings.theta) * self.state if self.settings.kind == "ou" else draw
        factor = self.settings.schedule.factor(self.env_steps)
        self.env_steps += self.n_envs
        return (factor * self.state).astype(np.float32)

    def reset(self, indices: Iterable[int] | None = None) -> None:
        self.state[slice(None) if indices is None else list(indices)] = 0

    def __repr__(self) -> str:
        return f"BatchNoise({self.settings})"
