"""This module says what a run's scores so far come to."""

import bisect
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from statistics import fmean

from ..scoring import Episode
from ..wrappers import State
from .reading import Reading

FEWEST_LIVES, ENOUGH_LIVES = 3, 10


@dataclass
class History:
    first_lives: list[float] = field(default_factory=list)
    """These are the returns of the untrained policy."""
    best: float = -math.inf
    best_steps: int = 0
    lowest: float = math.inf
    highest: float = -math.inf
    episodes: int = 0

    def read(self, episodes: Sequence[Episode], lives: int, level: float, easier: float = 0) -> Reading:
        """The last ``lives`` score ``level``. The ``easier`` first episodes set no record."""
        for row in episodes[self.episodes :]:
            self.lowest = min(self.lowest, row.min)
            self.highest = max(self.highest, row.max)
        self.episodes = len(episodes)
        reading = {"score/recent_lives": level, "score/range": self.highest - self.lowest}
        half = bisect.bisect(episodes, episodes[-1].env_steps / 2, key=lambda row: row.env_steps)
        earlier = episodes[max(half - max(half // 5, 1), 0) : half][-100:]
        # A few lives of a sparse task often all score 0, so what the user is told rests on more.
        late = episodes[-min(max(len(episodes) // 4, 1), 100) :]
        reading |= {"score/highest": self.highest, "score/late": fmean(row.score for row in late)}
        if earlier and half > easier:
            reading["score/halfway"] = fmean(row.score for row in earlier)
        if lives >= ENOUGH_LIVES and len(episodes) > easier:
            if level > self.best:
                self.best = level
                self.best_steps = episodes[-1].env_steps
            reading |= {"score/best": self.best, "score/best_steps": self.best_steps}
        return reading

    def note_first_lives(self, recent: list[float], has_learnt: bool) -> None:
        """Later lives would be those of a better policy, so few must do once learning has begun."""
        if len(self.first_lives) < (FEWEST_LIVES if has_learnt else ENOUGH_LIVES):
            self.first_lives = recent

    def get_state(self) -> State:
        return asdict(self)

    def set_state(self, state: State) -> None:
        vars(self).update(state)
