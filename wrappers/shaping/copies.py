"""Any wrappers around each copy of a Gymnasium task."""

from collections.abc import Sequence
from dataclasses import replace
from typing import SupportsFloat

import gymnasium
import numpy as np

from ..contract import Contract, GymEnv
from ..gym_scene import GymScene
from ..scene import Array, Floats, Info, SceneError, State, Step
from .base import Factory, apply, name_of


class _Tally(gymnasium.RewardWrapper[Floats, Floats]):
    """Sums the task's own rewards, however many of its steps a wrapper takes for one."""

    total = 0.0

    def reward(self, reward: SupportsFloat) -> SupportsFloat:
        self.total += float(reward)
        return reward

    def take(self) -> float:
        total, self.total = self.total, 0.0
        return total


class WrappedGymScene(GymScene):
    def __init__(
        self, env_id: str, num_agents: int, factories: Sequence[Factory], /, **kwargs: object
    ) -> None:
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

    def set_state(self, state: State) -> None:
        self._earned = np.zeros(self.num_agents)
        super().set_state(state)

    def gym_wrappers(self) -> list[Sequence[object]]:
        return list(self._layers)
