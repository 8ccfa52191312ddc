"""A cap on the length of a life."""

from dataclasses import replace

import numpy as np

from .scene import Flags, Floats, Scene, State, Step
from .scene_wrapper import SceneWrapper


class TimeLimit(SceneWrapper):
    """Truncates each life of ``scene`` after ``max_steps``."""

    def __init__(self, scene: Scene, max_steps: int) -> None:
        super().__init__(scene)
        self.max_steps = max_steps
        self._ages = np.zeros(scene.num_agents, np.int64)

    def reset(self, seed: int | None = None) -> Floats:
        self._ages[:] = 0
        return super().reset(seed)

    def restart(self, agents: Flags) -> tuple[Floats, Flags]:
        obs, cut = super().restart(agents)
        self._ages[cut] = 0
        return obs, cut

    def step(self, actions: Floats) -> Step:
        return self._limited(super().step(actions))

    def _limited(self, step: Step) -> Step:
        overdue = self._overdue(step)
        return self._restarted(step, overdue) if overdue.any() else step

    def _overdue(self, step: Step) -> Flags:
        idle = self.details.idle
        self._ages = np.where(step.done, 0, self._ages + (1 if idle is None else ~idle))
        return self._ages >= self.max_steps

    def _restarted(self, step: Step, agents: Flags) -> Step:
        """A player restarts all of its agents, also those that are not overdue."""
        turns = self.turns()
        obs, cut = self.restart(agents)
        cut = cut if turns is None else cut & ~turns.vacant
        bystanders = cut & ~agents & ~step.done
        if bystanders.any():
            self.details = replace(self.details, cut=bystanders)
        return step._replace(obs=obs, truncated=step.truncated | (cut & ~step.terminated))

    def get_state(self) -> State | None:
        inner = super().get_state()
        return inner and {"scene": inner, "ages": self._ages.copy()}

    def set_state(self, state: State) -> None:
        super().set_state(state["scene"])
        self._ages = state["ages"].copy()
