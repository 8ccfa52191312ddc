"""This module counts the rows that a scene needs. An agent is known only once it asks for a decision."""

from collections import defaultdict
from collections.abc import Mapping

from .session import Ids

SHORT, LONG = 100, 1000
"""Agents that have always decided together are watched for the first number of steps, others the second."""
SETTLED = 20
"""An agent that is first seen after so many steps was not there from the start."""


class _Count:
    """This follows the agents of one behaviour and team."""

    def __init__(self) -> None:
        self.living: set[int] = set()
        self.seen: set[int] = set()
        self.most = 0
        self.is_uneven = False
        self.has_newcomers = False

    def add(self, ids: Ids, step: int) -> None:
        self.living = self.living - set(ids.ended) | set(ids.asking)
        if not ids.asking:
            return
        self.is_uneven |= bool(self.most) and not len(ids.asking) == len(self.living) == self.most
        self.has_newcomers |= bool(self.most) and step >= SETTLED and not self.seen.issuperset(ids.asking)
        self.most = max(self.most, len(self.living))
        self.seen.update(ids.asking)


class AgentCounter:
    """This watches a scene whose agents get zeros."""

    def __init__(self) -> None:
        self._counts: defaultdict[str, _Count] = defaultdict(_Count)
        self._steps = 0

    def add(self, exchange: Mapping[str, Ids]) -> None:
        for name, ids in exchange.items():
            self._counts[name].add(ids, self._steps)
        if any(ids.asking for ids in exchange.values()):
            self._steps += 1

    @property
    def is_sure(self) -> bool:
        is_uneven = any(count.is_uneven for count in self._counts.values())
        return self._steps > (LONG if is_uneven else SHORT)

    @property
    def rooms(self) -> dict[str, int]:
        """This has the most agents of each name that lived at once, or twice that if they come and go."""
        return {
            name: 2 * count.most if count.is_uneven and count.has_newcomers else count.most
            for name, count in self._counts.items()
            if count.most
        }
