"""This module counts the rows that a scene needs. An agent is known only once it asks for a decision."""

import numpy as np

from .session import Session

SHORT, LONG = 100, 1000
"""Agents that have always decided together are watched for the first number of steps, others the second."""
SETTLED = 20
"""An agent that is first seen after so many steps was not there from the start."""


class AgentCounter:
    """This watches a scene whose agents get zeros."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._seen = set(session.roster.row_of)
        self._most = len(self._seen)
        self._uneven = False
        self._newcomers = False

    def watch(self) -> None:
        session = self._session
        still = np.zeros((session.roster.size, session.action_size), np.float32)
        for steps in range(LONG):
            if steps == SHORT and not self._uneven:
                return
            session.step(still)
            roster = session.roster
            self._most = max(self._most, roster.living)
            self._uneven |= not roster.in_step
            self._newcomers |= steps >= SETTLED and not self._seen.issuperset(roster.decisions.ids)
            self._seen.update(roster.decisions.ids)

    @property
    def room(self) -> int:
        """This is the most agents that lived at once, or twice that if they come and go."""
        return self._most * (2 if self._uneven and self._newcomers else 1)
