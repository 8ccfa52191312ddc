"""This transform caps the length of a life."""

import numpy as np

from ..scene import Scene
from ..step import Step
from ..types import Flags, Floats, State
from .base import SceneWrapper


class TimeLimit(SceneWrapper):
    """This truncates each life of ``scene`` after ``max_steps``."""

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
        self._ages = np.where(step.done, 0, self._ages + ~step.idle)
        return self._ages >= self.max_steps

    def _restarted(self, step: Step, agents: Flags) -> Step:
        """Restart these agents. A player restarts all others too, whose lives are then cut."""
        obs, restarted = self.restart(agents)
        ended = restarted & ~step.vacant
        bystanders = ended & ~agents & ~step.done
        step = step._replace(
            obs=obs,
            truncated=step.truncated | (ended & ~step.terminated),
            cut=step.cut | bystanders if bystanders.any() else step.cut,
        )
        return self.with_requests(step)

    def get_state(self) -> State | None:
        inner = super().get_state()
        return inner and {"scene": inner, "ages": self._ages.copy()}

    def set_state(self, state: State) -> None:
        super().set_state(state["scene"])
        self._ages = state["ages"].copy()
