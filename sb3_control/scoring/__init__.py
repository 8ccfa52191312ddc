"""How agents do now: which of their lives count, the episodes that those make, and the solve rule."""

from .board import Scoreboard
from .episode import ENDLESS_LIFE, LONG_LIFE, Episode, no_end_yet, not_scored, reaches, solves

__all__ = [
    "ENDLESS_LIFE",
    "LONG_LIFE",
    "Episode",
    "Scoreboard",
    "no_end_yet",
    "not_scored",
    "reaches",
    "solves",
]
