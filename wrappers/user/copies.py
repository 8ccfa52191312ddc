"""This module puts any wrappers around each copy of a Gymnasium task."""

import copy
from collections.abc import Sequence
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium.spaces import flatten

from ..errors import SceneError
from ..gym.contract import Contract, GymEnv
from ..gym.scene import GymScene
from ..spec import AgentSpec
from ..step import Step
from ..types import Array, Floats, Info, State
from .base import Factory, apply, name_of
from .task_view import TaskView


class _Tally(gymnasium.Wrapper[Any, Any, Any, Any]):
    """This follows the task beneath the wrappers, however many of its steps they take for one."""

    total = 0.0
    """This sums the rewards since the last ``take``."""
    life_return = 0.0
    is_vector = False
    """Whether the rewards are vectors, as in MO-Gymnasium. The score is then what the wrappers give."""
    obs: object = None
    action: object = None
    steps = 0
    """It has taken so many since the last ``take``."""

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        obs, info = self.env.reset(seed=seed, options=options)
        self.obs = copy.deepcopy(obs)  # A wrapper may write into its observation.
        self.life_return = 0.0
        return obs, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, Info]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        self.obs = copy.deepcopy(obs)
        self.action = action
        self.steps += 1
        self.is_vector = not isinstance(reward, float)  # The contract has made a single number a float.
        number = float(np.asarray(reward).sum() if self.is_vector else reward)
        self.total += number
        self.life_return += number
        return obs, reward, terminated, truncated, info

    def outcome(self) -> Array:
        return np.append(np.asarray(flatten(self.observation_space, self.obs), float), self.life_return)

    def take(self) -> float:
        total = self.total
        self.total = 0.0
        self.steps = 0
        return total


class WrappedGymScene(GymScene):
    def __init__(self, env_id: str, num_agents: int, factories: Sequence[Factory], /, **kwargs: Any) -> None:
        self._factories = factories
        self._is_in_step = True
        self._tallies: list[_Tally] = []
        self._layers: list[list[object]] = [[] for _ in factories]
        super().__init__(env_id, num_agents, **kwargs)

    def _make(self, env_id: str, kwargs: Info) -> GymEnv:
        self._tallies.append(_Tally(super()._make(env_id, kwargs)))
        env: GymEnv = self._tallies[-1]
        env.set_wrapper_attr("passes_vectors", True)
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
        self._is_in_step &= self._tallies[agent].steps == 1
        total = self._tallies[agent].take()
        self._earned[agent] = outcome[0] if self._tallies[agent].is_vector else total
        return outcome

    def advance(self, actions: Floats) -> Step:
        self._earned = np.zeros(self.num_agents)
        return super().advance(actions)._replace(task_reward=self._earned)

    def _outcomes(self) -> list[Array]:
        return [tally.outcome() for tally in self._tallies] if self.task_view() else super()._outcomes()

    def set_state(self, state: State) -> None:
        self._earned = np.zeros(self.num_agents)
        super().set_state(state)

    def task_view(self) -> TaskView | None:
        tally = self._tallies[0]
        try:
            spec = AgentSpec(tally.observation_space, tally.action_space, masked=self.agent_spec.masked)
        except SceneError:
            return None
        action = np.zeros(spec.action_size) if tally.action is None else np.asarray(tally.action)
        return TaskView(
            spec, spec.vector(tally.obs), spec.scene_actions(action[None]).ravel(), self._is_in_step
        )

    def gym_wrappers(self) -> list[Sequence[object]]:
        return list(self._layers)
