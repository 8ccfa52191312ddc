"""This package says which lives count, which episodes they make, and when a task is solved."""

from .board import Scoreboard
from .episode import (
    ENDLESS_LIFE,
    LONG_LIFE,
    Episode,
    final_episodes,
    final_score,
    no_end_yet,
    not_scored,
    reaches,
    shown,
    shown_std,
    solves,
)

__all__ = [
    "ENDLESS_LIFE",
    "LONG_LIFE",
    "Episode",
    "Scoreboard",
    "final_episodes",
    "final_score",
    "no_end_yet",
    "not_scored",
    "reaches",
    "shown",
    "shown_std",
    "solves",
]
