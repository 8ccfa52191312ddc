"""Wrapper factories, and the classes shared by all ways of applying the user's wrappers."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.spaces import Space

from ..errors import SceneError
from ..gym.contract import contract_error, find_mismatches
from ..scene import Scene
from ..spec import AgentSpec
from ..step import Array, Floats, Step
from ..transforms import SceneWrapper

Factory = Callable[..., object]
"""Callable that wraps an env: usually a wrapper class, possibly with bound arguments."""


def get_wrapper_class(factory: Factory) -> type | None:
    """Return the factory's wrapper class, or None for a function, whose result is unknown until called."""
    target = getattr(factory, "func", factory)
    return target if isinstance(target, type) else None


def is_vector(factory: Factory) -> bool:
    """Return whether the factory is a Gymnasium vector wrapper class."""
    return issubclass(get_wrapper_class(factory) or object, gymnasium.vector.VectorWrapper)


def get_name(factory: Factory) -> str:
    return str(getattr(getattr(factory, "func", factory), "__name__", factory))


def apply_wrapper(factory: Factory, env: object) -> object:
    """Return the wrapped env, or raise a ``SceneError`` if the wrapper rejects it."""
    try:
        wrapped = factory(env)
    except (TypeError, ValueError, AssertionError, gymnasium.error.Error) as error:
        name = get_name(factory)
        raise SceneError(f"The wrapper {name} refuses this env or its arguments: {error}") from error
    if isinstance(wrapped, gymnasium.wrappers.ClipAction):
        # ClipAction declares unbounded actions, which SB3 rejects. Within the env's bounds it acts the same.
        wrapped.action_space = wrapped.env.action_space
    if isinstance(wrapped, gymnasium.wrappers.vector.ClipAction):
        wrapped.single_action_space = wrapped.env.single_action_space
    return wrapped


class UserWrapped(SceneWrapper):
    """Base class for a scene under one Gymnasium wrapper, which may have an instance per agent."""

    def __init__(self, scene: Scene, wrappers: list[Any], observed: Space[Any], acted: Space[Any]) -> None:
        super().__init__(scene)
        self._instances = wrappers
        self._name = f"The wrapper {type(wrappers[0]).__name__}"
        self.adopt(scene.agent_spec.reshaped(observed, acted, self._name))

    def _flatten(self, observations: Iterable[object]) -> Floats:
        """Flatten the wrapper's observation of each agent, after checking the first against its space."""
        rows = list(observations)
        if mismatch := next(find_mismatches(self.agent_spec.observed, rows[0]), None):
            raise contract_error(self._name, mismatch)
        return np.array([self.agent_spec.vector(row) for row in rows])

    def gym_wrappers(self) -> list[Sequence[object]]:
        return [*super().gym_wrappers(), self._instances]


class RawView(NamedTuple):
    """The first agent's observation and action beneath the user's wrappers."""

    spec: AgentSpec
    obs: Floats
    """Current observation, flattened."""
    action: Array
    """Last action that the env received, flattened."""
    is_in_step: bool
    """Whether the env has taken exactly one step for each step of the wrappers."""


class RawRecorder(SceneWrapper):
    """Layer beneath the user's wrappers that records the ``RawView``."""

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
