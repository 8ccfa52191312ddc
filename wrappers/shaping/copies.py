"""Any wrappers around each copy of a Gymnasium task."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium.spaces import flatten

from ..contract import Contract, GymEnv
from ..gym_scene import GymScene
from ..scene import Array, Floats, Info, SceneError, State, Step
from .base import Factory, apply, name_of


class _Tally(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Follows the task beneath the wrappers, however many of its steps they take for one."""

    total = 0.0
    """Of the rewards since the last ``take``."""
    life_return = 0.0
    obs: object = None

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        self.obs, info = self.env.reset(seed=seed, options=options)
        self.life_return = 0.0
        return self.obs, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, Info]:
        self.obs, reward, terminated, truncated, info = self.env.step(action)
        self.total += float(reward)
        self.life_return += float(reward)
        return self.obs, reward, terminated, truncated, info

    def outcome(self) -> Array:
        return np.append(np.asarray(flatten(self.observation_space, self.obs), float), self.life_return)

    def take(self) -> float:
        total, self.total = self.total, 0.0
        return total


class WrappedGymScene(GymScene):
    def __init__(self, env_id: str, num_agents: int, factories: Sequence[Factory], /, **kwargs: Any) -> None:
        self._factories = factories
        self._tallies: list[_Tally] = []
        self._layers: list[list[object]] = [[] for _ in factories]
        super().__init__(env_id, num_agents, **kwargs)

    def _make(self, env_id: str, kwargs: Info) -> GymEnv:
        self._tallies.append(_Tally(super()._make(env_id, kwargs)))
        env: GymEnv = self._tallies[-1]
        for factory, layer in zip(self._factories, self._layers, strict=True):
            wrapped = apply(factory, env)
            if not isinstance(wrapped, gymnasium.Env):
                raise SceneError(
                    f"The wrapper {name_of(factory)} gives no Gymnasium env, but {wrapped!r:.60}."
                )
            layer.append(wrapped)
            env = wrapped
        return Contract(env, f"The wrapper {name_of(self._factories[-1])}")

    def _act(self, agent: int, ours: Array, theirs: Array) -> tuple[float, bool, bool, Info]:
        outcome = super()._act(agent, ours, theirs)
        self._earned[agent] = self._tallies[agent].take()
        return outcome

    def step(self, actions: Floats) -> Step:
        self._earned = np.zeros(self.num_agents)
        step = super().step(actions)
        self.details = replace(self.details, task_reward=self._earned)
        return step

    def _outcomes(self) -> list[Array]:
        return [tally.outcome() for tally in self._tallies]

    def set_state(self, state: State) -> None:
        self._earned = np.zeros(self.num_agents)
        super().set_state(state)

    def gym_wrappers(self) -> list[Sequence[object]]:
        return list(self._layers)
