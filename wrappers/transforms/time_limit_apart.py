"""This transform caps the length of a life, for agents that decide apart."""

import numpy as np

from ..scene import Scene
from ..step import Step
from ..types import Flags, Floats
from .time_limit import TimeLimit

LONGEST_PAUSE = 20
"""A quick agent waits for slower ones for at most so many times the limit, in steps of the scene."""


class ApartTimeLimit(TimeLimit):
    """A player can only restart all its agents, and a quick one would so cut every life of a slow one.

    So a row that is overdue is parked, and shown as vacant, until slower rows have had a whole life.
    """

    def __init__(self, scene: Scene, max_steps: int) -> None:
        super().__init__(scene, max_steps)
        self._parked = np.zeros(scene.num_agents, bool)
        self._has_had_life = np.zeros(scene.num_agents, bool)
        self._has_idled = np.zeros(scene.num_agents, bool)
        self._pause = 0

    def reset(self, seed: int | None = None) -> Floats:
        self._forget(np.ones_like(self._parked))
        return super().reset(seed)

    def restart(self, agents: Flags) -> tuple[Floats, Flags]:
        obs, cut = super().restart(agents)
        self._forget(cut)
        return obs, cut

    def _forget(self, agents: Flags) -> None:
        self._parked[agents] = self._has_had_life[agents] = self._has_idled[agents] = False

    def with_requests(self, step: Step) -> Step:
        return self._hide_parked(super().with_requests(step))

    def _hide_parked(self, step: Step) -> Step:
        if not self._parked.any():
            return step
        return step._replace(waiting=step.waiting | self._parked, vacant=step.vacant | self._parked)

    def _limited(self, step: Step) -> Step:
        self._has_idled |= step.idle
        step = self._without_parked(step)
        overdue = self._overdue(step)
        self._has_had_life |= step.done | overdue
        due = overdue | self._parked
        self._pause = self._pause + 1 if due.any() else 0
        if not due.any():
            return step
        if not self._awaits_slower_rows(step):
            return self._restarted(step, due)
        self._parked = due
        self._ages[overdue] = 0
        return self._hide_parked(step._replace(truncated=step.truncated | overdue))

    def _awaits_slower_rows(self, step: Step) -> bool:
        awaited = self._has_idled & ~self._has_had_life & ~step.vacant
        return bool(awaited.any()) and self._pause < LONGEST_PAUSE * self.max_steps

    def _without_parked(self, step: Step) -> Step:
        """Discard what the parked agents did. If a life of theirs ends in the player, its row is free."""
        parked = self._parked
        if not parked.any():
            return step
        self._parked = parked & ~step.done
        step = step._replace(
            reward=np.where(parked, 0.0, step.reward),
            terminated=step.terminated & ~parked,
            truncated=step.truncated & ~parked,
            idle=step.idle | parked,
        )
        return self._hide_parked(step)
