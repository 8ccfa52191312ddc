"""Gymnasium envs and vector envs as a ``Scene``."""
