"""This module gathers what a player's ``StatsRecorder`` reports."""

import math
from collections.abc import Callable


class Statistics:
    """This sums up the values of each name as the player asks. Of a histogram it keeps the mean."""

    MEAN, LATEST, SUM, HISTOGRAM = range(4)
    MOST_NAMES = 200
    """So many names are kept between two takes, lest a player that invents names fill the memory."""

    def __init__(self) -> None:
        self._tallies: dict[str, tuple[float, int]] = {}
        self.listeners: list[Callable[[str, float, int], None]] = []
        """These are given each value too."""

    def add(self, name: str, value: float, method: int = MEAN) -> None:
        for listener in self.listeners:
            listener(name, value, method)
        if not math.isfinite(value) or (name not in self._tallies and len(self._tallies) >= self.MOST_NAMES):
            return
        total, count = (0.0, 0) if method == self.LATEST else self._tallies.get(name, (0.0, 0))
        self._tallies[name] = total + value, 1 if method == self.SUM else count + 1

    def add_unless_latest(self, name: str, value: float, method: int) -> None:
        """Take a value of a further player. As in ML-Agents, only the first gives the most recent ones."""
        if method != self.LATEST:
            self.add(name, value, method)

    def take(self) -> dict[str, float]:
        """Return the figures since the last call."""
        tallies = self._tallies
        self._tallies = {}
        return {name: total / count for name, (total, count) in tallies.items()}
