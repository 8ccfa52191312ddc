"""Declare which attributes of an object go into a checkpoint."""

from collections import deque
from typing import Any, ClassVar

import numpy as np

from .step import State


class Stateful:
    """Mixin that saves and restores the attributes named in ``state_fields``.

    The key of a field is its name without a leading underscore. A field that has ``get_state``, or torch's
    ``state_dict``, is saved through that. Other fields must be arrays, deques or plain values.
    """

    state_fields: ClassVar[tuple[str, ...]] = ()

    def get_state(self) -> State:
        return {name.lstrip("_"): _save(getattr(self, name)) for name in self.state_fields}

    def set_state(self, state: State) -> None:
        for name in self.state_fields:
            setattr(self, name, _restore(getattr(self, name), state[name.lstrip("_")]))


def _save(value: Any) -> object:
    if hasattr(value, "get_state"):
        return value.get_state()
    if hasattr(value, "state_dict"):
        return value.state_dict()
    if isinstance(value, deque | list):
        return list(map(_save, value))
    return value.copy() if isinstance(value, np.ndarray | dict) else value


def _restore(current: Any, saved: Any) -> object:
    if hasattr(current, "set_state"):
        current.set_state(saved)
    elif hasattr(current, "load_state_dict"):
        current.load_state_dict(saved)
    elif isinstance(current, deque):
        return deque(saved, current.maxlen)
    elif isinstance(current, np.ndarray):
        # Unlike a plain assignment, this raises if the shape does not fit.
        return np.full(current.shape, saved, current.dtype)
    else:
        return saved
    return current
