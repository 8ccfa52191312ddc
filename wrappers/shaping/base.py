"""What every way of wrapping a scene shares."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import gymnasium
import numpy as np
from gymnasium.spaces import Box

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

    def __init__(self, scene: Scene, copies: Sequence[object], seen: object, acted: object) -> None:
        super().__init__(scene)
        self._copies = copies
        name = type(copies[0]).__name__
        if not (isinstance(seen, Box) and len(seen.shape) == 1):
            raise SceneError(f"The wrapper {name} gives the observations {seen}; only vectors work.")
        if not (isinstance(acted, Box) and len(acted.shape) == 1 and acted.is_bounded()):
            raise SceneError(f"The wrapper {name} takes the actions {acted}; only bounded vectors work.")
        self.observation_space = Box(-np.inf, np.inf, seen.shape, np.float32)
        self.action_space = Box(acted.low.astype(np.float32), acted.high.astype(np.float32))

    def _keep_task_reward(self, inner: Step) -> None:
        self.details = replace(self.scene.details, task_reward=self.scene.scored(inner).reward)

    def _observations(self, rows: object) -> Floats:
        obs = np.array(rows, np.float32)
        if obs.shape[1:] != self.observation_space.shape:
            raise SceneError(
                f"The wrapper {type(self._copies[0]).__name__} gives observations of shape {obs.shape[1:]}, "
                f"but its observation_space has {self.observation_space.shape}."
            )
        return obs

    def restart(self, agents: Flags) -> tuple[Floats, Flags]:
        return self.reset(), np.ones_like(agents)

    def gym_wrappers(self) -> list[Sequence[object]]:
        return [*super().gym_wrappers(), self._copies]
