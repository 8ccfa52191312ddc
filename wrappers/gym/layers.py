"""This module walks through the wrappers of a Gymnasium env."""

from collections.abc import Iterator
from typing import Any

import gymnasium
from gymnasium.wrappers import TimeLimit

from .contract import GymEnv


def layers(env: GymEnv) -> Iterator[GymEnv]:
    """Yield the layers from the outermost wrapper to the task itself."""
    yield env
    if isinstance(env, gymnasium.Wrapper):
        yield from layers(env.env)


def time_limits(env: GymEnv) -> Iterator[TimeLimit[Any, Any]]:
    return (layer for layer in layers(env) if isinstance(layer, TimeLimit))


def layer_with(env: GymEnv, attribute: str) -> GymEnv:
    """Return the outermost that has the attribute, or else the task itself."""
    *wrappers, task = layers(env)
    return next((layer for layer in wrappers if hasattr(layer, attribute)), task)
