"""The one interface behind which simulators, Unity players and Gymnasium tasks stand."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from numpy.typing import NDArray

if TYPE_CHECKING:
    from .layout import Layout

Array = NDArray[Any]
Floats = NDArray[np.floating]
Flags = NDArray[np.bool_]
Image = NDArray[np.uint8]
Actions = Box | Discrete | MultiDiscrete
"""The action space of a scene: a bounded vector, or choices that count from 0."""
State = dict[str, Any]
"""Arrays and plain values by name, as a checkpoint holds them."""
Info = dict[str, Any]
"""Gymnasium's ``info``, and its ``options``."""
Parameters = Mapping[str, float | tuple[float, float]]
"""What a task lets a user set: a value, or a range from which values are drawn uniformly."""


class SceneError(Exception):
    """A scene cannot start or go on. The message is written for the user."""


class PlayerLost(SceneError):
    """The player exited, fell silent or sent nonsense. A fresh one may do better."""


class PlayerQuit(PlayerLost):
    """The player said goodbye."""


class EditorStopped(PlayerLost):
    """Stop was pressed in the Unity Editor."""


class NotRepeatable(SceneError):
    """A scene cannot get back to a saved state. It works again after a reset."""


class NoPictures(SceneError):
    """A scene works, but cannot be drawn."""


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

    @classmethod
    def broken_off(cls, obs: Floats, final_obs: Floats | None = None) -> Self:
        """The step in which a scene starts over with ``obs``."""
        everyone = np.ones(len(obs), bool)
        final_obs = obs if final_obs is None else final_obs
        return cls(obs, np.zeros(len(obs)), ~everyone, everyone, final_obs, broken=True)


@dataclass(frozen=True)
class Details:
    """What some scenes know of their latest step, beyond ``Step``."""

    task_reward: Floats | None = None
    """The task's own rewards, where a wrapper may have changed those of the step."""
    infos: Sequence[Info] = ()
    """Each agent's ``info``."""
    lost: Flags | None = None
    """The agents for which alone the step is ``broken``."""
    cut: Flags | None = None
    """The agents whose lives were truncated because another reached its limit."""
    idle: Flags | None = None
    """The agents for which the step ends no transition, if they decide apart."""


class Turns(NamedTuple):
    """Where the agents of a scene stand, if they decide apart. One that waits keeps its observation."""

    asking: Flags
    """Those whose observation is new. The next step sends their actions, and no others."""
    vacant: Flags
    """The rows that hold no life at present."""


class Scene(ABC):
    """Agents that act together. The spaces are those of one agent."""

    num_agents: int
    observation_space: Box
    action_space: Actions
    backend: str
    steps_per_second: float = 30.0
    """The pace of real time."""
    details = Details()

    @cached_property
    def layout(self) -> "Layout":
        """The task's own spaces, which may be richer than the scene's."""
        from .layout import Layout

        return Layout(self.observation_space, self.action_space)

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

    def get_state(self) -> State | None:
        """Arrays and plain values from which the scene can go on exactly, or None if it cannot."""
        return None

    def set_state(self, state: State) -> None:
        raise SceneError(f"The state of a {self.backend} scene cannot be restored.")

    def render(self) -> Image:
        """An RGB picture of the scene."""
        raise NoPictures(f"A {self.backend} scene sends no pictures.")

    def task_reward(self, step: Step) -> Floats:
        """The latest step's rewards before any wrapper."""
        return step.reward if self.details.task_reward is None else self.details.task_reward

    def scored(self, step: Step, invalid: Flags | None = None) -> Step:
        """The latest step with the task's own rewards, and NaN for each life that must not be scored.

        :param invalid: the agents that sent a non-finite value
        """
        reward = self.task_reward(step)
        if self.details.task_reward is not None:
            reward = np.where(np.isfinite(reward), reward, np.nan)
        if invalid is not None and self.details.idle is not None:
            invalid = invalid & ~self.details.idle  # a vacant row still shows its last life's observation
        for void in (invalid, self.cut(step)):
            if void is not None:
                reward = np.where(void, np.nan, reward)
        return step._replace(reward=reward)

    def cut(self, step: Step) -> Flags | None:
        """The agents whose lives the latest step ended through no doing of their own."""
        lost, cut = self.lost(step), self.details.cut
        if lost is None or cut is None:
            return cut if lost is None else lost
        return lost | cut

    def lost(self, step: Step) -> Flags | None:
        """The agents for which the latest step is no transition; None if there are none."""
        return np.ones(self.num_agents, bool) if step.broken else self.details.lost

    def turns(self) -> Turns | None:
        """None while every agent asks for a decision."""
        return None

    def allowed(self) -> Flags | None:
        """The choices that each agent may make next, branch after branch, if ``layout.masked``."""
        return None

    def configure(self, parameters: Parameters) -> None:
        """Replace the task's parameters, from the next ``reset`` on."""
        raise SceneError(f"This {self.backend} scene has no parameters.")

    def owners(self, attribute: str) -> Sequence[object]:
        """For each agent, the object on which this attribute is read, set or called."""
        return [self] * self.num_agents

    def gym_wrappers(self) -> list[Sequence[object]]:
        """The user's Gymnasium wrappers, from the innermost on, each as all its copies."""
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
            raise SceneError(f"An action is none of the choices of {self.layout.acted}.")
        return actions.astype(np.int64)


def drawn(parameters: Parameters, rng: np.random.Generator) -> dict[str, float]:
    return {
        name: rng.uniform(*value) if isinstance(value, tuple) else value
        for name, value in sorted(parameters.items())
    }


def has_ranges(parameters: Parameters) -> bool:
    return any(isinstance(value, tuple) for value in parameters.values())


def vector_spaces(observation_size: int, action_size: int) -> tuple[Box, Box]:
    """The spaces of a Unity agent: unbounded observations, and actions in [-1, 1]."""
    return Box(-np.inf, np.inf, (observation_size,), np.float32), Box(-1, 1, (action_size,), np.float32)
