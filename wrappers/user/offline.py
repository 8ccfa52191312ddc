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
from .base import Factory, apply, is_vector


class _StandIn(gymnasium.Env[Any, Any]):
    """This takes the task's place. It gives the observation that was set, and keeps the action."""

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
    """This serves one agent, with the saved state and frozen normalisers."""

    def __init__(self, factory: Factory, observed: Any, acted: Any, state: State) -> None:
        self.task = _StandIn(observed, acted)
        self._is_vector = is_vector(factory)
        self._wrapper: Any = apply(
            factory, SyncVectorEnv([lambda: self.task]) if self._is_vector else self.task
        )
        prefix = "single_" if self._is_vector else ""
        self.observed = getattr(self._wrapper, f"{prefix}observation_space")
        self.acted = getattr(self._wrapper, f"{prefix}action_space")
        self._state = state
        self.restore()

    def restore(self) -> None:
        restore_wrapper(self._wrapper, self._state)
        freeze_wrapper(self._wrapper)

    def reset(self, obs: object) -> object:
        self.task.obs = obs
        return self._single(self._wrapper.reset()[0])

    def step(self, action: Any, obs: object) -> object:
        """Pass ``action`` on to ``task``, which answers with ``obs``. Return the wrapped observation."""
        self.task.obs = obs
        if self._is_vector:
            batch: Any = create_empty_array(self.acted)
            action = concatenate(self.acted, [action], batch)
        return self._single(self._wrapper.step(action)[0])

    def _single(self, obs: object) -> object:
        return next(iterate(self._wrapper.observation_space, obs)) if self._is_vector else obs


class Flattening:
    """This stands for the step at which a scene flattens its spaces, before the wrappers of whole scenes."""

    def __init__(self, observed: Any, acted: Any) -> None:
        self.task = _StandIn(observed, acted)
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
