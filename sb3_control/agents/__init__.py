"""Subclasses of SB3's algorithms.

Their constructors take SB3's arguments. Further features, such as a separate learning rate for the critic or
prioritized replay, are set by the options of a run.
"""

from ..runs.migrate import register_pickled_names
from .off_policy import D4PG, DDPG, SAC, TD3
from .on_policy import A2C, PPO

__all__ = ["A2C", "D4PG", "DDPG", "PPO", "SAC", "TD3"]

register_pickled_names()
