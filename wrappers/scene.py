"""``Scene`` is the one interface of simulators, Unity players and Gymnasium tasks."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np
from gymnasium.spaces import Box, Discrete

from .errors import NoPictures, SceneError
from .parameters import Parameters
from .spec import AgentSpec
from .step import Step
from .types import Actions, Flags, Floats, Image, State


class Scene(ABC):
    """A scene holds agents that act together. The spaces are those of one agent."""

    num_agents: int
    observation_space: Box
    action_space: Actions
    backend: str
    steps_per_second: float = 30.0
    """This is the pace of real time."""
    decides_apart = False
    """This scene is no Unity player's, but its agents may be idle too."""

    @cached_property
    def agent_spec(self) -> AgentSpec:
        """This describes an agent in the task's own spaces, which may be richer than the scene's."""
        return AgentSpec(self.observation_space, self.action_space)

    def adopt(self, spec: AgentSpec) -> None:
        """Take this spec, and the flat spaces that go with it."""
        self.agent_spec = spec
        self.observation_space = spec.observation_space
        self.action_space = spec.action_space

    @abstractmethod
    def reset(self, seed: int | None = None) -> Floats:
        """Start a new life for every agent and return the observations."""

    @abstractmethod
    def step(self, actions: Floats) -> Step:
        """Apply one action per agent."""

    def start(self, seed: int | None = None) -> Step:
        """Reset the scene, and say who asks for a decision and what they may choose."""
        return self.with_requests(Step.first(self.reset(seed)))

    def with_requests(self, step: Step) -> Step:
        """Fill in the step's ``waiting``, ``vacant`` and ``masks`` as they are now, after a reset."""
        return step

    def restart(self, agents: Flags) -> tuple[Floats, Flags]:
        """Cut these agents' lives. Return all observations, and the agents that started anew.

        A scene that cannot restart single agents restarts them all.
        """
        return self.reset(), np.ones_like(agents)

    def get_state(self) -> State | None:
        """Return arrays and plain values from which the scene can go on exactly, or None if it cannot."""
        return None

    def set_state(self, state: State) -> None:
        raise SceneError(f"The state of a {self.backend} scene cannot be restored.")

    def render(self) -> Image:
        """Return an RGB picture of the scene."""
        raise NoPictures(f"A {self.backend} scene sends no pictures.")

    def configure(self, parameters: Parameters) -> None:
        """Replace the task's parameters, from the next ``reset`` on."""
        raise SceneError(f"This {self.backend} scene has no parameters.")

    def owners(self, attribute: str) -> Sequence[object]:
        """Return for each agent the object on which this attribute is read, set or called."""
        return [self] * self.num_agents

    def gym_wrappers(self) -> list[Sequence[object]]:
        """Return the user's Gymnasium wrappers, from the innermost on, each as all its copies."""
        return []

    def close(self) -> None:  # noqa: B027
        """Release what the scene holds. It may be called twice."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _clip(self, actions: Floats) -> Floats:
        """Check the actions' shape and values, and bring them into the action space."""
        actions = np.asarray(actions, dtype=np.float32)
        expected = (self.num_agents, *(self.action_space.shape or ()))
        if actions.shape != expected:
            raise ValueError(f"Expected actions of shape {expected}, got {actions.shape}.")
        if np.count_nonzero(np.isnan(actions)):
            raise FloatingPointError("An action is NaN.")
        space = self.action_space
        if isinstance(space, Box):
            return np.minimum(np.maximum(actions, space.low), space.high, order="C")
        count = space.n if isinstance(space, Discrete) else space.nvec
        if ((actions < 0) | (actions >= count) | (actions % 1 != 0)).any():
            raise SceneError(f"An action is none of the choices of {self.agent_spec.acted}.")
        return actions.astype(np.int64)
