"""This module holds what every way of wrapping a scene shares."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.spaces import Space

from ..errors import SceneError
from ..gym.contract import breach, misfits
from ..scene import Scene
from ..spec import AgentSpec
from ..step import Array, Floats, Step
from ..transforms import SceneWrapper

# MERGED: This module holds what every way of wrapping a scene shares.

Factory = Callable[..., object]
"""This takes an environment and returns it wrapped: a wrapper's class, perhaps with its arguments bound."""


def class_of(factory: Factory) -> type | None:
    """Return None for a function, whose result is known only once it is called."""
    target = getattr(factory, "func", factory)
    return target if isinstance(target, type) else None


def is_vector(factory: Factory) -> bool:
    return issubclass(class_of(factory) or object, gymnasium.vector.VectorWrapper)


def name_of(factory: Factory) -> str:
    return str(getattr(getattr(factory, "func", factory), "__name__", factory))


def apply(factory: Factory, env: object) -> object:
    try:
        wrapped = factory(env)
    except (TypeError, ValueError, AssertionError, gymnasium.error.Error) as error:
        raise SceneError(
            f"The wrapper {name_of(factory)} refuses this task or its arguments: {error}"
        ) from error
    if isinstance(wrapped, gymnasium.wrappers.ClipAction):
        # It declares unbounded actions, which SB3 cannot take. Within the task's bounds it does the same.
        wrapped.action_space = wrapped.env.action_space
    if isinstance(wrapped, gymnasium.wrappers.vector.ClipAction):
        wrapped.single_action_space = wrapped.env.single_action_space
    return wrapped


class Shaped(SceneWrapper):
    """This is a scene under one Gymnasium wrapper, of which there may be a copy per agent."""

    def __init__(self, scene: Scene, copies: Sequence[object], seen: Space[Any], acted: Space[Any]) -> None:
        super().__init__(scene)
        self._copies = copies
        self._name = f"The wrapper {type(copies[0]).__name__}"
        self.adopt(scene.agent_spec.reshaped(seen, acted, self._name))

    def _observations(self, given: Iterable[object]) -> Floats:
        """Flatten each agent's observation as the wrapper gives it."""
        rows = list(given)
        if misfit := next(misfits(self.agent_spec.observed, rows[0]), None):
            raise breach(self._name, misfit)
        return np.array([self.agent_spec.vector(row) for row in rows])

    def gym_wrappers(self) -> list[Sequence[object]]:
        return [*super().gym_wrappers(), self._copies]


# MERGED: A task view shows what the task itself gives and gets, beneath the user's wrappers.


class RawView(NamedTuple):
    """This describes the first agent."""

    spec: AgentSpec
    obs: Floats
    """This is its present observation, flattened."""
    action: Array
    """The task got this action last, as a scene's row."""
    is_in_step: bool
    """The task has taken exactly one step for each step of the wrappers."""


class RawRecorder(SceneWrapper):
    """This goes beneath the wrappers of a scene, and remembers what passes."""

    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        self._obs = np.zeros(scene.observation_space.shape, np.float32)
        self._action: Array = np.zeros(scene.agent_spec.action_size)

    def step(self, actions: Floats) -> Step:
        self._action = self._clip(actions)[0]
        return super().step(actions)

    def _apply(self, step: Step) -> Step:
        self._obs = step.obs[0].copy()
        return step

    def raw_view(self) -> RawView:
        return RawView(self.agent_spec, self._obs, np.ravel(self._action), is_in_step=True)
