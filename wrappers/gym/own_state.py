"""A Gymnasium task may give its own state, by ``get_state()`` and ``set_state(state)``."""

import copy
import inspect
from typing import Any

import numpy as np

from .contract import GymEnv
from .layers import time_limits


def is_offered(env: GymEnv) -> bool:
    """Methods of these names that take other arguments, as MuJoCo's does, serve another purpose."""
    task: Any = env.unwrapped
    try:
        inspect.signature(task.get_state).bind()
        inspect.signature(task.set_state).bind(None)
    except (AttributeError, TypeError, ValueError):
        return False
    return True


def of(env: GymEnv) -> object:
    """Return None if the task offers none that a checkpoint can hold."""
    task: Any = env.unwrapped
    state = task.get_state() if is_offered(env) else None
    return copy.deepcopy(state) if _is_plain(state) else None


def restore(env: GymEnv, state: object, age: int) -> None:
    task: Any = env.unwrapped
    task.set_state(copy.deepcopy(state))
    for limit in time_limits(env):
        limit._elapsed_steps = max(limit._elapsed_steps or 0, age)  # type: ignore[assignment]


def _is_plain(value: object) -> bool:
    if isinstance(value, dict):
        return all(map(_is_plain, value.items()))
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biuf"
    return value is None or type(value) in (bool, int, float, str, bytes)
