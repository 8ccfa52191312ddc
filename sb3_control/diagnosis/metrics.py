"""Metrics that the diagnosis rules check, and the score history behind them."""

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

import gymnasium

from ..config.env import Env
from ..config.schema import Config
from ..scoring.episodes import Episode, reaches
from ..wrappers import Stateful

Metrics = dict[str, float]
"""Metrics at one point in training, as in a row of ``metrics.csv``."""
GOOD_PROGRESS = 0.25
"""Fraction of the gap from a random policy's score to the threshold that a good score has closed."""
LEAD_IN_STDS = 8
"""Lead over a random policy, in stds of its returns, that is too large to be luck."""
ELO_LEAD = 40
"""Elo gain that is too large to be luck. In self-play, scores do not measure progress."""
MIN_RETURNS, ENOUGH_RETURNS = 3, 10
"""Minimum and preferred numbers of returns to estimate a policy's score from."""


def get_solve_threshold(env: Env) -> float | None:
    """Return the run's solve threshold, or else Gymnasium's if the registered env is used unchanged."""
    spec = gymnasium.registry.get((env.id or "").rpartition(":")[2])
    is_unchanged = not (env.kwargs or env.reset_parameters or env.max_episode_steps or env.curriculum)
    return spec.reward_threshold if env.solve_score is None and spec and is_unchanged else env.solve_score


@dataclass(frozen=True)
class RunMetrics:
    """A run's config and its metrics at one point in training.

    A metric that was not measured reads as NaN, so ``<``, ``>`` and ``==`` are all false for it.
    """

    config: Config
    agents: int
    measured: Metrics

    def __getitem__(self, name: str) -> float:
        return self.measured.get(name, math.nan)

    @property
    def steps(self) -> float:
        """Number of vector env steps."""
        return self["env_steps"] / self.agents

    @property
    def score(self) -> float:
        """Mean return of the recent agent episodes."""
        return self["score/recent_lives"]

    @property
    def late_score(self) -> float:
        """Mean score of the last quarter of the episodes, and of at most 100."""
        return self.measured.get("score/late", self.score)

    @property
    def largest_reward(self) -> float:
        """Largest absolute reward that the algorithm has trained on."""
        return self["value/largest_reward"]

    @property
    def entropy_bonus(self) -> float:
        """Entropy term that SAC and similar algorithms add to each reward, or 0."""
        bonus = self["train/ent_coef"] * self["actions/entropy"]
        return bonus if bonus > 0 else 0

    def is_good(self, score: float, fraction: float = GOOD_PROGRESS) -> bool:
        """Return whether a score has closed ``fraction`` of the gap from a random policy to the threshold.

        Without a threshold, the gap is ``LEAD_IN_STDS`` stds of the random policy's returns. In self-play,
        only the Elo rating counts.
        """
        if self.config.selfplay.enabled:
            return self.is_improving
        threshold, random = self.config.env.solve_score, self["score/random"]
        gap = LEAD_IN_STDS * self["score/random_spread"] if threshold is None else threshold - random
        return reaches(score, threshold) or (score > random and score - random >= fraction * gap)

    @property
    def is_improving(self) -> bool:
        """Whether the score is well above random, and peaked in the last two thirds of the run."""
        if self.config.selfplay.enabled:
            return self["selfplay/elo"] > self.config.selfplay.initial_elo + ELO_LEAD
        is_ahead = self.score > self["score/random"] + LEAD_IN_STDS * self["score/random_spread"]
        return is_ahead and self["score/best_steps"] > self["env_steps"] / 3

    @property
    def standing(self) -> str:
        """Sentence on the current score, or on the Elo rating in self-play."""
        if self.config.selfplay.enabled:
            initial = self.config.selfplay.initial_elo
            return f"The Elo rating has gone from {initial:g} to {self['selfplay/elo']:.0f}."
        random = self["score/random"]
        baseline = "" if math.isnan(random) else f", and a random policy {random:.4g}"
        return f"Recent episodes score {self.late_score:.4g}{baseline}."


@dataclass
class History(Stateful):
    """Running statistics of a run's scores."""

    state_fields = ("first_returns", "best", "best_steps", "lowest", "highest", "episodes")

    first_returns: list[float] = field(default_factory=list)
    """Returns of the untrained policy."""
    best: float = -math.inf
    best_steps: int = 0
    lowest: float = math.inf
    highest: float = -math.inf
    episodes: int = 0

    def read(
        self, episodes: Sequence[Episode], num_recent: int, recent_mean: float, curriculum_episodes: float = 0
    ) -> Metrics:
        """Update the statistics with any new episodes, and return the ``score/*`` metrics.

        :param episodes: all episodes so far
        :param num_recent: number of returns that ``recent_mean`` averages
        :param curriculum_episodes: number of initial episodes in easier stages, which set no best score
        """
        for row in episodes[self.episodes :]:
            self.lowest = min(self.lowest, row.min)
            self.highest = max(self.highest, row.max)
        self.episodes = len(episodes)
        metrics = {"score/recent_lives": recent_mean, "score/range": self.highest - self.lowest}
        half = bisect.bisect(episodes, episodes[-1].env_steps / 2, key=lambda row: row.env_steps)
        earlier = episodes[max(half - max(half // 5, 1), 0) : half][-100:]
        # With sparse rewards, a few recent returns are often all 0, so messages quote a longer mean.
        late = episodes[-min(max(len(episodes) // 4, 1), 100) :]
        metrics |= {"score/highest": self.highest, "score/late": fmean(row.score for row in late)}
        if earlier and half > curriculum_episodes:
            metrics["score/halfway"] = fmean(row.score for row in earlier)
        if num_recent >= ENOUGH_RETURNS and len(episodes) > curriculum_episodes:
            if recent_mean > self.best:
                self.best = recent_mean
                self.best_steps = episodes[-1].env_steps
            metrics |= {"score/best": self.best, "score/best_steps": self.best_steps}
        return metrics

    def record_first_returns(self, recent: list[float], has_learned: bool) -> None:
        """Keep the untrained policy's returns. Accept fewer once updates begin, as later ones are biased."""
        if len(self.first_returns) < (MIN_RETURNS if has_learned else ENOUGH_RETURNS):
            self.first_returns = recent
