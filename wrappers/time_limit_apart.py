"""A cap on the length of a life, for agents that decide apart."""

from dataclasses import replace

import numpy as np

from .scene import Flags, Floats, Scene, Step, Turns
from .time_limit import TimeLimit

LONGEST_PAUSE = 20
"""How many times the limit a quick agent waits for slower ones, in steps of the scene."""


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

    def turns(self) -> Turns | None:
        turns = super().turns()
        if not self._parked.any():
            return turns
        asking, vacant = turns or (np.ones_like(self._parked), np.zeros_like(self._parked))
        return Turns(asking & ~self._parked, vacant | self._parked)

    def _limited(self, step: Step) -> Step:
        if self.details.idle is not None:
            self._has_idled |= self.details.idle
        step = self._without_parked(step)
        overdue = self._overdue(step)
        self._has_had_life |= step.done | overdue
        due = overdue | self._parked
        self._pause = self._pause + 1 if due.any() else 0
        if not due.any():
            return step
        if not self._awaits_slower_rows():
            return self._restarted(step, due)
        self._parked, self._ages[overdue] = due, 0
        return step._replace(truncated=step.truncated | overdue)

    def _awaits_slower_rows(self) -> bool:
        turns, slower = self.turns(), self._has_idled & ~self._has_had_life
        awaited = slower if turns is None else slower & ~turns.vacant
        return bool(awaited.any()) and self._pause < LONGEST_PAUSE * self.max_steps

    def _without_parked(self, step: Step) -> Step:
        """What a parked agent does counts for nothing. If its life ends in the player, its row is free."""
        parked, idle = self._parked, self.details.idle
        if not parked.any():
            return step
        self._parked = parked & ~step.done
        self.details = replace(self.details, idle=parked if idle is None else idle | parked)
        return step._replace(
            reward=np.where(parked, 0.0, step.reward),
            terminated=step.terminated & ~parked,
            truncated=step.truncated & ~parked,
        )
