"""This module holds what every way of wrapping a scene shares."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Space

from ..errors import SceneError
from ..gym.contract import breach, misfits
from ..scene import Scene
from ..transforms.base import SceneWrapper
from ..types import Flags, Floats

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

    def restart(self, agents: Flags) -> tuple[Floats, Flags]:
        return self.reset(), np.ones_like(agents)

    def gym_wrappers(self) -> list[Sequence[object]]:
        return [*super().gym_wrappers(), self._copies]
