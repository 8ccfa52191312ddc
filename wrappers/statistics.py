"""This module gathers what a player's ``StatsRecorder`` reports."""

import math

MEAN, LATEST, SUM = 0, 1, 2
MOST_NAMES = 200
"""So many names are kept between two takes, lest a player that invents names fill the memory."""


class Statistics:
    """This sums up the values of each name as the player asks. Of a histogram it keeps the mean."""

    def __init__(self) -> None:
        self._tallies: dict[str, tuple[float, int]] = {}

    def add(self, name: str, value: float, method: int = MEAN) -> None:
        if not math.isfinite(value) or (name not in self._tallies and len(self._tallies) >= MOST_NAMES):
            return
        total, count = (0.0, 0) if method == LATEST else self._tallies.get(name, (0.0, 0))
        self._tallies[name] = total + value, 1 if method == SUM else count + 1

    def take(self) -> dict[str, float]:
        """Return the figures since the last call."""
        tallies = self._tallies
        self._tallies = {}
        return {name: total / count for name, (total, count) in tallies.items()}
