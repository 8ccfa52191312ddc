"""This module holds exploration noise for all agents at once."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from stable_baselines3.common.noise import VectorizedActionNoise

from ..config.schema import Noise


class BatchNoise(VectorizedActionNoise):
    """Each agent has an independent sequence. Gaussian noise is OU noise that forgets at once.

    OU noise takes a time step of 1, as the published recipes do; SB3's own class takes 0.01.
    The base class tells SB3 that the noise is already one per agent.
    """

    def __init__(self, settings: Noise, num_agents: int, action_size: int) -> None:
        self.settings = settings
        self.n_envs = num_agents
        self.state = np.zeros((num_agents, action_size))
        self.env_steps = 0

    def __call__(self) -> NDArray[np.float32]:
        draw = np.random.normal(0, self.settings.sigma, self.state.shape)
        self.state = draw + (1 - self.settings.theta) * self.state if self.settings.kind == "ou" else draw
        factor = self.settings.schedule.factor(self.env_steps)
        self.env_steps += self.n_envs
        return (factor * self.state).astype(np.float32)

    def reset(self, indices: Iterable[int] | None = None) -> None:
        self.state[slice(None) if indices is None else list(indices)] = 0

    def __repr__(self) -> str:
        return f"BatchNoise({self.settings})"
