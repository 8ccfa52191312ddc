"""The one interface behind which simulators, Unity players and Gymnasium tasks stand."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Flags = NDArray[np.bool_]
Image = NDArray[np.uint8]


class SceneError(Exception):
    """A scene cannot start or go on. The message is written for the user."""


class Step(NamedTuple):
    """One step of all agents; every array has a row per agent.

    An agent whose life ends starts the next one in the same step: ``obs`` is then the new
    life's first observation and ``final_obs`` the old life's last. Elsewhere the two are equal.
    """

    obs: Floats
    reward: Floats
    terminated: Flags
    truncated: Flags
    final_obs: Floats
    broken: bool = False
    """The scene had to start over: this is no transition, and the lives under way are void."""

    @property
    def done(self) -> Flags:
        return self.terminated | self.truncated


class Scene(ABC):
    """Agents that act together. The spaces are those of one agent."""

    num_agents: int
    observation_space: Box
    action_space: Box
    backend: str
    steps_per_second: float = 30.0
    """The pace of real time."""

    @abstractmethod
    def reset(self, seed: int | None = None) -> Floats:
        """Start a new life for every agent and return the observations."""

    @abstractmethod
    def step(self, actions: Floats) -> Step:
        """Apply one action per agent."""

    def restart(self, agents: Flags) -> tuple[Floats, Flags]:
        """Cut these agents' lives. Return all observations, and the agents that started anew.

        A scene that cannot restart single agents restarts them all.
        """
        return self.reset(), np.ones_like(agents)

    def get_state(self) -> dict[str, Any] | None:
        """Arrays and plain values from which the scene can go on exactly, or None if it cannot."""
        return None

    def set_state(self, state: dict[str, Any]) -> None:
        raise SceneError(f"The state of a {self.backend} scene cannot be restored.")

    def render(self) -> Image:
        """An RGB picture of the scene."""
        raise SceneError(f"A {self.backend} scene sends no pictures.")

    def close(self) -> None:  # noqa: B027
        """Release what the scene holds. It may be called twice."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _clip(self, actions: Floats) -> Floats:
        """Check the actions' shape and values, and bring them into the action space."""
        actions = np.asarray(actions, dtype=np.float32)
        expected = (self.num_agents, *self.action_space.shape)
        if actions.shape != expected:
            raise ValueError(f"Expected actions of shape {expected}, got {actions.shape}.")
        if np.isnan(actions).any():
            raise FloatingPointError("An action is NaN.")
        return np.minimum(np.maximum(actions, self.action_space.low), self.action_space.high, order="C")


def vector_spaces(observation_size: int, action_size: int) -> tuple[Box, Box]:
    """The spaces of a Unity agent: unbounded observations, and actions in [-1, 1]."""
    return Box(-np.inf, np.inf, (observation_size,), np.float32), Box(-1, 1, (action_size,), np.float32)
