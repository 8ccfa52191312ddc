"""The state of the user's wrappers, for a resumed run and for a policy that depends on it.

A wrapper with ``get_state`` and ``set_state`` decides for itself. Gymnasium's have no such methods, so of
any other we keep the attributes that are numbers, arrays, queues of those, running moments or generators.
"""

import copy
import enum
from collections import deque
from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np

from ..scene import Scene, State


def get_wrapper_state(scene: Scene) -> list[list[State]]:
    return [[_state_of(wrapper) for wrapper in copies] for copies in scene.gym_wrappers()]


def set_wrapper_state(scene: Scene, saved: Sequence[Sequence[State]]) -> None:
    """A scene with more agents than were saved takes their states in turn."""
    for copies, states in zip(scene.gym_wrappers(), saved, strict=False):
        for wrapper, state in zip(copies, cycle(states)):
            _restore(wrapper, copy.deepcopy(state))


def freeze_wrappers(scene: Scene) -> None:
    """Stop Gymnasium's normalisers from learning."""
    for copies in scene.gym_wrappers():
        for wrapper in copies:
            if hasattr(wrapper, "update_running_mean"):
                wrapper.update_running_mean = False


def attributes_of(scene: Scene) -> dict[str, str]:
    """A trace of what the user's task and wrappers hold, to tell whether a resume has brought it back.

    Of a number it has the value, and of a collection the size.
    """
    owners = [copies[0] for copies in scene.gym_wrappers()]
    if scene.backend == "gymnasium":
        owners.insert(0, getattr(scene.owners("unwrapped")[0], "unwrapped", None))
    return {
        f"{type(owner).__name__}.{name}": repr(value if isinstance(value, int | float) else len(value))
        for owner in owners
        if not (type(owner).__module__.startswith("gymnasium.") or hasattr(owner, "set_state"))
        for name, value in getattr(owner, "__dict__", {}).items()
        if isinstance(value, int | float | dict | list | set)
    }


def _state_of(wrapper: object) -> State:
    if hasattr(wrapper, "get_state"):
        return copy.deepcopy(dict(wrapper.get_state()))
    state: State = {}
    for name, value in wrapper.__dict__.items():
        if _is_moments(value):
            state[name] = {"mean": value.mean, "var": value.var, "count": value.count}
        elif isinstance(value, np.random.Generator):
            state[name] = value.bit_generator.state
        elif isinstance(value, deque | list) and all(map(_is_numeric, value)):
            state[name] = list(value)
        elif _is_numeric(value):
            state[name] = value
    return copy.deepcopy(state)


def _restore(wrapper: object, state: State) -> None:
    if hasattr(wrapper, "set_state"):
        wrapper.set_state(state)
        return
    for name, value in state.items():
        present: Any = getattr(wrapper, name, None)
        if _is_moments(present):
            present.mean, present.var, present.count = value["mean"], value["var"], value["count"]
        elif isinstance(present, np.random.Generator):
            present.bit_generator.state = value
        else:
            setattr(wrapper, name, deque(value, present.maxlen) if isinstance(present, deque) else value)


def _is_moments(value: object) -> bool:
    """Gymnasium's ``RunningMeanStd``, SB3's, or the like."""
    return all(_is_numeric(getattr(value, name, None)) for name in ("mean", "var", "count"))


def _is_numeric(value: object) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biuf"
    return isinstance(value, int | float) and not isinstance(value, enum.Enum)
