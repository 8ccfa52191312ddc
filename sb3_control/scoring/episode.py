"""This module defines an episode and the solve rule."""

from collections.abc import Sequence
from statistics import fmean, pstdev
from typing import NamedTuple

LONG_LIFE, ENDLESS_LIFE = 10_000, 100_000
"""After so many steps without an episode, a task of no known limit gets a warning, and then an error."""


class Episode(NamedTuple):
    """This is one life of every agent. This is a row of ``scores.csv``."""

    episode: int
    score: float
    min: float
    max: float
    window_mean: float
    env_steps: int
    wall_seconds: float

    def metrics(self) -> dict[str, float]:
        """Return the figures under the names that trackers show."""
        return {
            "env_steps": self.env_steps,
            "episode": self.episode,
            "score/mean": self.score,
            "score/min": self.min,
            "score/max": self.max,
            "score/window_mean": self.window_mean,
            "time/wall_seconds": self.wall_seconds,
        }


def final_episodes(count: int) -> int:
    """Return how many of a run's episodes make its final score: the last tenth, from 1 to 10."""
    return min(max(count // 10, 1), 10)


def final_score(rows: Sequence[Episode]) -> float | None:
    return fmean(row.score for row in rows[-final_episodes(len(rows)) :]) if rows else None


def shown(score: float, sign: str = "") -> str:
    """Return a score with two decimals, or with three digits if it is small."""
    return f"{score:{sign}.3g}" if 0 < abs(score) < 0.1 else f"{score:{sign}.2f}"


def shown_std(returns: Sequence[float]) -> str:
    """Return a clause on how far single agents' returns differ. One return tells nothing of that."""
    return (
        f", std {shown(pstdev(returns))} among {len(returns):,} agents' returns" if len(returns) > 1 else ""
    )


def no_end_yet(steps: int) -> str:
    return (
        f"No episode has ended in {steps:,} steps. If the task never ends one, set env.max_episode_steps=N."
    )


def not_scored(lives: int) -> str:
    return f"Lives that had a non-finite value, and were not scored: {lives:,}."


def reaches(score: float, threshold: float | None) -> bool:
    # A return is a sum of a thousand floats, so one that is exactly at the threshold may round below it.
    return threshold is not None and score >= threshold - 1e-9


def solves(row: Episode, threshold: float | None, window: int, easier: float = 0) -> bool:
    return row.episode >= easier + window and reaches(row.window_mean, threshold)
