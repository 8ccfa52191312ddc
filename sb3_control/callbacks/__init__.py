"""``SolveCallback``, which works with any SB3 model, and the components that a run's ``Trainer`` calls."""

from .solve import SolveCallback

__all__ = ["SolveCallback"]
