"""``SolveCallback`` works on any SB3 model. ``RunCallback`` and its parts serve a run directory."""

from .solve import SolveCallback

__all__ = ["SolveCallback"]
