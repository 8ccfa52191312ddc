"""Subclasses of SB3's algorithms that take our options. Each also takes SB3's own arguments."""

from ..runs.migrate import register_pickled_names
from .off_policy import D4PG, DDPG, SAC, TD3
from .on_policy import A2C, PPO

__all__ = ["A2C", "D4PG", "DDPG", "PPO", "SAC", "TD3"]

register_pickled_names()
