"""Subclasses of SB3's algorithms that take our options. Each also takes SB3's own arguments."""

from ..runs.migrate import register_pickled_names
from .algorithms import A2C, D4PG, DDPG, PPO, SAC, TD3

__all__ = ["A2C", "D4PG", "DDPG", "PPO", "SAC", "TD3"]

register_pickled_names()
