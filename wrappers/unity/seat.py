"""A seat is one learner's share of a player: its rows, and the steps that it has yet to take."""

from collections import deque
from collections.abc import Mapping

import numpy as np

from ..spec import AgentSpec
from ..step import Step
from ..types import Array
from .roster import Decisions, Ending, Roster, joined


class Seat:
    def __init__(self, spec: AgentSpec, rows: int) -> None:
        self.spec = spec
        self.roster = self._new_roster(rows)
        self.endings: list[Ending] = []
        """An agent reports its end at once, also between the ticks on which agents decide."""
        self.steps: deque[Step] = deque()
        self.asked: dict[str, int] = {}
        """So many agents of each team wait for the learner's actions."""
        self.is_fresh = True
        """The learner has not begun since the last reset."""

    def _new_roster(self, rows: int) -> Roster:
        return Roster(rows, self.spec.frame_size, sum(self.spec.branches) if self.spec.masked else 0)

    def start_over(self, decisions: Mapping[str, Decisions]) -> None:
        """Take the first decisions after a reset. A learner that is under way loses its lives."""
        before = self.roster.obs
        self.roster = self._new_roster(self.roster.size)
        self.endings = []
        self.steps.clear()
        self.advance(decisions)
        now = self.steps.pop()
        broken = Step.broken_off(now.obs, before)
        self.steps.append(broken._replace(waiting=now.waiting, vacant=now.vacant, masks=now.masks))
        self.is_fresh = True

    def advance(self, decisions: Mapping[str, Decisions]) -> None:
        self.asked = {name: len(part.ids) for name, part in decisions.items()}
        self.steps.append(self.roster.advance(self.endings, joined(list(decisions.values()))))
        self.endings = []

    def by_team(self, actions: Array) -> dict[str, Array]:
        """Split the actions for the latest decisions, which are then answered."""
        asked, self.asked = self.asked, {}
        if len(asked) == 1:
            return dict.fromkeys(asked, actions)
        return dict(zip(asked, np.split(actions, np.cumsum(list(asked.values()))[:-1]), strict=True))
