"""What a run's scores so far come to."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from statistics import fmean

from ..scoring import Episode
from ..wrappers import State
from .reading import Reading

ENOUGH_LIVES = 10


@dataclass
class History:
    first_lives: list[float] = field(default_factory=list)
    """Those of the untrained policy."""
    best: float = -math.inf
    best_steps: int = 0
    lowest: float = math.inf
    highest: float = -math.inf
    episodes: int = 0

    def read(self, episodes: Sequence[Episode], recent: list[float], easier: float = 0) -> Reading:
        """``recent`` are the latest lives. The ``easier`` first episodes set no record."""
        for row in episodes[self.episodes :]:
            self.lowest, self.highest = min(self.lowest, row.min), max(self.highest, row.max)
        self.episodes, level = len(episodes), fmean(recent)
        if len(self.first_lives) < ENOUGH_LIVES:
            self.first_lives = recent
        reading = {"score/recent_lives": level, "score/range": self.highest - self.lowest}
        if len(recent) >= ENOUGH_LIVES and len(episodes) > easier:
            if level > self.best:
                self.best, self.best_steps = level, episodes[-1].env_steps
            reading |= {"score/best": self.best, "score/best_steps": self.best_steps}
        return reading

    def get_state(self) -> State:
        return asdict(self)

    def set_state(self, state: State) -> None:
        vars(self).update(state)
