"""Run one of the user's wrappers without the env, on observations that it is given."""

import copy
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import SyncVectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from ..spec import AgentSpec
from ..state import freeze_wrapper, restore_wrapper
from ..step import Info, State
from .base import Factory, apply_wrapper, is_vector


class _MockEnv(gymnasium.Env[Any, Any]):
    """Mock env that returns the observation that was set, and records the action."""

    obs: object
    action: object
    reward = 0.0

    def __init__(self, observed: gymnasium.Space[Any], acted: gymnasium.Space[Any]) -> None:
        self.observation_space = observed
        self.action_space = acted

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        return copy.deepcopy(self.obs), {}

    def step(self, action: object) -> tuple[Any, float, bool, bool, Info]:
        self.action = action
        return copy.deepcopy(self.obs), self.reward, False, False, {}


class OfflineWrapper:
    """A user's wrapper around a mock env, for one agent, with saved state and frozen normalizers."""

    def __init__(self, factory: Factory, observed: Any, acted: Any, state: State) -> None:
        self.task = _MockEnv(observed, acted)
        self._is_vector = is_vector(factory)
        env = SyncVectorEnv([lambda: self.task]) if self._is_vector else self.task
        self._wrapper: Any = apply_wrapper(factory, env)
        prefix = "single_" if self._is_vector else ""
        self.observed = getattr(self._wrapper, f"{prefix}observation_space")
        self.acted = getattr(self._wrapper, f"{prefix}action_space")
        self._state = state
        self.restore()

    def restore(self) -> None:
        """Return the wrapper to its saved state."""
        restore_wrapper(self._wrapper, self._state)
        freeze_wrapper(self._wrapper)

    def reset(self, obs: object) -> object:
        self.task.obs = obs
        return self._unbatch(self._wrapper.reset()[0])

    def step(self, action: Any, obs: object) -> object:
        """Pass ``action`` to the mock env, which answers with ``obs``. Return the wrapped observation."""
        self.task.obs = obs
        if self._is_vector:
            batch: Any = create_empty_array(self.acted)
            action = concatenate(self.acted, [action], batch)
        return self._unbatch(self._wrapper.step(action)[0])

    def _unbatch(self, obs: object) -> object:
        return next(iterate(self._wrapper.observation_space, obs)) if self._is_vector else obs


class Flattening:
    """The flattening of spaces between per-env and whole-scene wrappers, as an offline wrapper."""

    def __init__(self, observed: Any, acted: Any) -> None:
        self.task = _MockEnv(observed, acted)
        self._spec = AgentSpec(observed, acted)
        self.observed = self._spec.observation_space
        self.acted = self._spec.action_space

    def restore(self) -> None:
        pass

    def reset(self, obs: object) -> object:
        self.task.obs = obs
        return self._spec.vector(obs)

    def step(self, action: Any, obs: object) -> object:
        self.task.action = self._spec.to_env_actions(np.asarray(action)[None])[0]
        return self.reset(obs)
