"""A run's figures at one moment, and what they say of its score."""

import math
from dataclasses import dataclass

from ..config.schema import Config
from ..scoring import reaches

Reading = dict[str, float]
"""A row of ``metrics.csv``."""
WELL_ON_ITS_WAY = 0.25
"""The share of the way from a random policy's score to the threshold."""
SPREADS = 8
"""Of a random policy's lives: a lead that luck does not give."""


@dataclass(frozen=True)
class Case:
    """A figure that was not measured is NaN, of which no comparison holds."""

    config: Config
    agents: int
    reading: Reading

    def __getitem__(self, name: str) -> float:
        return self.reading.get(name, math.nan)

    @property
    def steps(self) -> float:
        """Of the scene."""
        return self["env_steps"] / self.agents

    @property
    def score(self) -> float:
        return self["score/recent_lives"]

    @property
    def largest_reward(self) -> float:
        """As it is learnt from."""
        return self["value/largest_reward"]

    @property
    def entropy_bonus(self) -> float:
        """What SAC and its kind add to each reward."""
        bonus = self["train/ent_coef"] * self["actions/entropy"]
        return bonus if bonus > 0 else 0

    def is_good(self, score: float, way: float = WELL_ON_ITS_WAY) -> bool:
        """Without a threshold, the whole way is taken as ``SPREADS``."""
        threshold, random = self.config.env.solve_score, self["score/random"]
        whole = SPREADS * self["score/random_spread"] if threshold is None else threshold - random
        return reaches(score, threshold) or (score > random and score - random >= way * whole)

    @property
    def is_climbing(self) -> bool:
        """It is well above a random policy, and its record lies in the later two thirds of the run."""
        is_ahead = self.score > self["score/random"] + SPREADS * self["score/random_spread"]
        return is_ahead and self["score/best_steps"] > self["env_steps"] / 3

    @property
    def standing(self) -> str:
        chance = (
            "" if math.isnan(self["score/random"]) else f", and a random policy {self['score/random']:.4g}"
        )
        return f"Recent lives score {self.score:.4g}{chance}."
