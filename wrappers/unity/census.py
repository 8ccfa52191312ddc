"""How many rows a scene needs. No message tells: an agent is known only once it asks for a decision."""

import numpy as np

from .conversation import Conversation

SHORT, LONG = 100, 1000
"""Steps to watch agents that have always decided together, and others."""
SETTLED = 20
"""An agent that is first seen after so many steps was not there from the start."""


class Census:
    """Watches a scene whose agents get zeros."""

    def __init__(self, session: Conversation) -> None:
        self._session = session
        self._seen = set(session.roster.row_of)
        self._most, self._uneven, self._newcomers = len(self._seen), False, False

    def take(self) -> None:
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
        """Twice the most that lived at once, if agents come and go."""
        return self._most * (2 if self._uneven and self._newcomers else 1)
