"""Exploration noise for all agents at once."""

from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray
from stable_baselines3.common.noise import VectorizedActionNoise

from ..config.schema import Noise
from ..wrappers import Stateful

TIME_SCALES = np.array([1, 5, 25])
"""Correlation times, in steps, of the AR(1) processes whose sum is the colored noise."""
DENSE_REWARD_SHARE, MIN_REWARDED_STEPS = 0.02, 20
"""Share and number of rewarded steps from which rewards count as easy to find. Both must be reached."""


class ColoredNoise(Stateful):
    """Standard normal noise whose power falls as ``frequency ** -color``, independent for each agent.

    A single sample is distributed as in white noise, but an agent keeps its direction for a while.
    """

    state_fields = ("state", "rewarded_steps")
    agent_fields = dict.fromkeys(("state",), np.nan)

    def __init__(self, settings: Noise, num_agents: int, size: int, env_steps: Callable[[], int]) -> None:
        shares = TIME_SCALES ** (settings.color - 1.0)
        self._weights = np.sqrt(shares / shares.sum())
        self._steps = settings.color_steps or np.inf
        self._env_steps = env_steps
        self._until_paid = settings.color_until_paid
        self.rewarded_steps = 0
        self._kept = 1 - 1 / TIME_SCALES
        self._renewed = np.sqrt(1 - self._kept**2)
        # NaN marks a process that has not started yet.
        self.state = np.full((num_agents, size, len(TIME_SCALES)), np.nan)

    def count(self, rewards: NDArray[np.floating]) -> None:
        """Count the positive rewards of a step."""
        self.rewarded_steps += int(np.count_nonzero(rewards > 0))

    @property
    def _is_white(self) -> bool:
        env_steps = self._env_steps()
        has_rewards = self.rewarded_steps >= max(DENSE_REWARD_SHARE * env_steps, MIN_REWARDED_STEPS)
        return env_steps >= self._steps or (self._until_paid and has_rewards)

    def __call__(self, agents: NDArray[np.int64] | slice = slice(None)) -> NDArray[np.float32]:
        previous = self.state[agents]
        if self._is_white:
            return np.random.standard_normal(previous.shape[:2]).astype(np.float32)
        white = np.random.standard_normal(previous.shape)
        state = np.where(np.isnan(previous), white, self._kept * previous + self._renewed * white)
        self.state[agents] = state
        return np.asarray(state @ self._weights, np.float32)


class BatchNoise(Stateful, VectorizedActionNoise):
    """Gaussian or Ornstein-Uhlenbeck (OU) action noise, independent for each agent.

    OU noise has a time step of 1, as in the published recipes; SB3's own class uses 0.01. Gaussian noise is
    the case without correlation. The base class tells SB3 that the noise is already vectorized.
    """

    state_fields = ("state", "env_steps")
    agent_fields = dict.fromkeys(("state",), 0)
    colored_noise: ColoredNoise | None = None

    def __init__(self, settings: Noise, num_agents: int, action_size: int) -> None:
        self.settings = settings
        self.n_envs = num_agents
        self.state: NDArray[np.floating] = np.zeros((num_agents, action_size))
        self.env_steps = 0

    def resize(self, num_agents: int) -> None:
        super().resize(num_agents)
        self.n_envs = num_agents

    def __call__(self) -> NDArray[np.float32]:
        sigma, colored = self.settings.sigma, self.colored_noise
        draw = sigma * colored() if colored else np.random.normal(0, sigma, self.state.shape)
        self.state = draw + (1 - self.settings.theta) * self.state if self.settings.kind == "ou" else draw
        factor = self.settings.schedule.factor(self.env_steps)
        self.env_steps += self.n_envs
        return (factor * self.state).astype(np.float32)

    def reset(self, indices: Iterable[int] | None = None) -> None:
        self.state[slice(None) if indices is None else list(indices)] = 0

    def __repr__(self) -> str:
        return f"BatchNoise({self.settings})"
