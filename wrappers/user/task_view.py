"""A task view shows what the task itself gives and gets, beneath the user's wrappers."""

from typing import NamedTuple

import numpy as np

from ..scene import Scene
from ..spec import AgentSpec
from ..step import Step
from ..transforms.base import SceneWrapper
from ..types import Array, Floats


class TaskView(NamedTuple):
    """This describes the first agent."""

    spec: AgentSpec
    obs: Floats
    """This is its present observation, flattened."""
    action: Array
    """The task got this action last, as a scene's row."""
    is_in_step: bool
    """The task has taken exactly one step for each step of the wrappers."""


class TaskTap(SceneWrapper):
    """This goes beneath the wrappers of a scene, and remembers what passes."""

    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        self._obs = np.zeros(scene.observation_space.shape, np.float32)
        self._action: Array = np.zeros(scene.agent_spec.action_size)

    def reset(self, seed: int | None = None) -> Floats:
        obs = super().reset(seed)
        self._obs = obs[0].copy()
        return obs

    def step(self, actions: Floats) -> Step:
        self._action = self._clip(actions)[0]
        step = super().step(actions)
        self._obs = step.obs[0].copy()
        return step

    def task_view(self) -> TaskView:
        return TaskView(self.agent_spec, self._obs, np.ravel(self._action), is_in_step=True)
