"""What every way of wrapping a scene shares."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Space

from ..contract import breach, misfits
from ..scene import Flags, Floats, Scene, SceneError, Step
from ..scene_wrapper import SceneWrapper

Factory = Callable[..., object]
"""Takes an environment and returns it wrapped: a wrapper's class, perhaps with its arguments bound."""


def class_of(factory: Factory) -> type | None:
    """None for a function, whose result is known only once it is called."""
    target = getattr(factory, "func", factory)
    return target if isinstance(target, type) else None


def name_of(factory: Factory) -> str:
    return str(getattr(getattr(factory, "func", factory), "__name__", factory))


def apply(factory: Factory, env: object) -> object:
    try:
        return factory(env)
    except (TypeError, ValueError, AssertionError, gymnasium.error.Error) as error:
        raise SceneError(
            f"The wrapper {name_of(factory)} refuses this task or its arguments: {error}"
        ) from error


class Shaped(SceneWrapper):
    """A scene under one Gymnasium wrapper, of which there may be a copy per agent."""

    def __init__(self, scene: Scene, copies: Sequence[object], seen: Space[Any], acted: Space[Any]) -> None:
        super().__init__(scene)
        self._copies, self._name = copies, f"The wrapper {type(copies[0]).__name__}"
        self.layout = scene.layout.reshaped(seen, acted, self._name)
        self.observation_space, self.action_space = self.layout.observation_space, self.layout.action_space

    def _keep_task_reward(self, inner: Step) -> None:
        self.details = replace(self.scene.details, task_reward=self.scene.task_reward(inner))

    def _observations(self, given: Iterable[object]) -> Floats:
        """From each agent's observation as the wrapper gives it."""
        rows = list(given)
        for misfit in misfits(self.layout.observed, rows[0]):
            raise breach(self._name, misfit)
        return np.array([self.layout.vector(row) for row in rows])

    def restart(self, agents: Flags) -> tuple[Floats, Flags]:
        return self.reset(), np.ones_like(agents)

    def gym_wrappers(self) -> list[Sequence[object]]:
        return [*super().gym_wrappers(), self._copies]
