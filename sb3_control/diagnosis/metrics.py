"""This module says what a run's scores so far come to."""

import bisect
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from statistics import fmean

import gymnasium

from ..config.env import Env
from ..config.schema import Config
from ..scoring.episodes import Episode, reaches
from ..wrappers import State

# MERGED: A reading holds a run's figures at one moment.

Metrics = dict[str, float]
"""This is a row of ``metrics.csv``."""
WELL_ON_ITS_WAY = 0.25
"""This is the share of the way from a random policy's score to the threshold."""
LEAD_IN_STDS = 8
"""Luck does not give a lead of so many standard deviations of a random policy's lives."""
ELO_LEAD = 40
"""Luck does not raise an Elo rating by so much. In self-play, the scores tell nothing."""


def goal_of(env: Env) -> float | None:
    """Return the run's threshold, or else the one that its task, unchanged, is registered with."""
    spec = gymnasium.registry.get((env.id or "").rpartition(":")[2])
    is_unchanged = not (env.kwargs or env.reset_parameters or env.max_episode_steps or env.curriculum)
    return spec.reward_threshold if env.solve_score is None and spec and is_unchanged else env.solve_score


@dataclass(frozen=True)
class RunMetrics:
    """A figure that was not measured is NaN, of which no comparison holds."""

    config: Config
    agents: int
    reading: Metrics

    def __getitem__(self, name: str) -> float:
        return self.reading.get(name, math.nan)

    @property
    def steps(self) -> float:
        """This counts the steps of the scene."""
        return self["env_steps"] / self.agents

    @property
    def score(self) -> float:
        return self["score/recent_lives"]

    @property
    def steady_score(self) -> float:
        """The mean of the last quarter of the episodes, and of 100 at most."""
        return self.reading.get("score/late", self.score)

    @property
    def largest_reward(self) -> float:
        """This is the largest reward that is learnt from."""
        return self["value/largest_reward"]

    @property
    def entropy_bonus(self) -> float:
        """This is what SAC and its kind add to each reward."""
        bonus = self["train/ent_coef"] * self["actions/entropy"]
        return bonus if bonus > 0 else 0

    def is_good(self, score: float, way: float = WELL_ON_ITS_WAY) -> bool:
        """Without a threshold, the whole way is taken as ``LEAD_IN_STDS``."""
        if self.config.selfplay.enabled:
            return self.is_climbing
        threshold, random = self.config.env.solve_score, self["score/random"]
        whole = LEAD_IN_STDS * self["score/random_spread"] if threshold is None else threshold - random
        return reaches(score, threshold) or (score > random and score - random >= way * whole)

    @property
    def is_climbing(self) -> bool:
        """It is well above a random policy, and its record lies in the later two thirds of the run."""
        if self.config.selfplay.enabled:
            return self["selfplay/elo"] > self.config.selfplay.initial_elo + ELO_LEAD
        is_ahead = self.score > self["score/random"] + LEAD_IN_STDS * self["score/random_spread"]
        return is_ahead and self["score/best_steps"] > self["env_steps"] / 3

    @property
    def standing(self) -> str:
        if self.config.selfplay.enabled:
            first = self.config.selfplay.initial_elo
            return f"The Elo rating has gone from {first:g} to {self['selfplay/elo']:.0f}."
        chance = (
            "" if math.isnan(self["score/random"]) else f", and a random policy {self['score/random']:.4g}"
        )
        return f"Recent episodes score {self.steady_score:.4g}{chance}."


# MERGED: This module says what a run's scores so far come to.

FEWEST_RETURNS, ENOUGH_RETURNS = 3, 10


@dataclass
class History:
    first_returns: list[float] = field(default_factory=list)
    """These are the returns of the untrained policy."""
    best: float = -math.inf
    best_steps: int = 0
    lowest: float = math.inf
    highest: float = -math.inf
    episodes: int = 0

    def read(
        self, episodes: Sequence[Episode], lives: int, level: float, curriculum_episodes: float = 0
    ) -> Metrics:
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
        if earlier and half > curriculum_episodes:
            reading["score/halfway"] = fmean(row.score for row in earlier)
        if lives >= ENOUGH_RETURNS and len(episodes) > curriculum_episodes:
            if level > self.best:
                self.best = level
                self.best_steps = episodes[-1].env_steps
            reading |= {"score/best": self.best, "score/best_steps": self.best_steps}
        return reading

    def record_first_returns(self, recent: list[float], has_learned: bool) -> None:
        """Later lives would be those of a better policy, so few must do once learning has begun."""
        if len(self.first_returns) < (FEWEST_RETURNS if has_learned else ENOUGH_RETURNS):
            self.first_returns = recent

    def get_state(self) -> State:
        return asdict(self)

    def set_state(self, state: State) -> None:
        vars(self).update(state)
