"""A cap on the length of a life."""

from typing import Any

import numpy as np

from .scene import Floats, Image, Scene, Step


class TimeLimit(Scene):
    """Truncates each life of ``scene`` after ``max_steps``."""

    def __init__(self, scene: Scene, max_steps: int) -> None:
        self.scene, self.max_steps = scene, max_steps
        self.num_agents, self.backend = scene.num_agents, scene.backend
        self.observation_space, self.action_space = scene.observation_space, scene.action_space
        self.steps_per_second = scene.steps_per_second
        self._ages = np.zeros(scene.num_agents, np.int64)

    def reset(self, seed: int | None = None) -> Floats:
        self._ages[:] = 0
        return self.scene.reset(seed)

    def step(self, actions: Floats) -> Step:
        step = self.scene.step(actions)
        self._ages = np.where(step.done, 0, self._ages + 1)
        overdue = self._ages >= self.max_steps
        if not overdue.any():
            return step
        obs, cut = self.scene.restart(overdue)
        self._ages[cut] = 0
        return step._replace(obs=obs, truncated=step.truncated | (cut & ~step.terminated))

    def get_state(self) -> dict[str, Any] | None:
        inner = self.scene.get_state()
        return inner and {"scene": inner, "ages": self._ages.copy()}

    def set_state(self, state: dict[str, Any]) -> None:
        self.scene.set_state(state["scene"])
        self._ages = state["ages"].copy()

    def render(self) -> Image:
        return self.scene.render()

    def close(self) -> None:
        self.scene.close()
