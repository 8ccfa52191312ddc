"""SB3 callbacks. ``SolveCallback`` works on any model; the others serve a run directory."""

from .solve import SolveCallback

__all__ = ["SolveCallback"]
