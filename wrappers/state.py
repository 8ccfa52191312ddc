"""Save and restore the state of our own components, and of the user's Gymnasium wrappers.

Ours declare their state with ``Stateful``. A user's wrapper with ``get_state`` and ``set_state`` decides for
itself. Gymnasium's have no such methods, so of any other wrapper we keep the numbers, arrays and generators
that its attributes hold.
"""

import copy
import enum
import io
import logging
import os
import random
import types
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import cycle
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium.wrappers.utils import RunningMeanStd

from .scene import Scene
from .step import State, resize_rows

_MAX_DEPTH = 4
"""Levels of nesting that are searched for state within a wrapper's attributes."""
_CLASS_KEY = "__class__"
"""Key that distinguishes the saved attributes of an object from the items of a dict."""
_MOMENTS = ("mean", "var", "count")
_IGNORED_NAMES = ("_saved_kwargs", "_metadata", "metadata", "_cached_spec")
_STATELESS_TYPES = (
    *(types.NoneType, str, bytes, slice, range, frozenset, enum.Enum, np.dtype, os.PathLike),
    *(type, types.FunctionType, types.MethodType, types.ModuleType, io.IOBase, logging.Logger),
    *(gymnasium.Env, gymnasium.vector.VectorEnv, gymnasium.Space),
)


class Stateful:
    """Mixin that saves and restores the attributes named in ``state_fields``.

    The key of a field is its name without a leading underscore. A field that has ``get_state``, or torch's
    ``state_dict``, is saved through that. Other fields must be arrays, deques or plain values.
    """

    state_fields: ClassVar[tuple[str, ...]] = ()
    agent_fields: ClassVar[dict[str, float]] = {}
    """Attributes that are arrays with one row per agent, each with the value that a new agent starts with."""

    def resize(self, num_agents: int) -> None:
        """Change the number of agents. Those that remain keep their state."""
        for name, fill in self.agent_fields.items():
            setattr(self, name, resize_rows(getattr(self, name), num_agents, fill))

    def get_state(self) -> State:
        return {name.lstrip("_"): _save_field(getattr(self, name)) for name in self.state_fields}

    def set_state(self, state: State) -> None:
        for name in self.state_fields:
            current, saved = getattr(self, name), state[name.lstrip("_")]
            if name in self.agent_fields and np.ndim(
                saved
            ):  # A run may resume with another number of agents.
                saved = resize_rows(np.asarray(saved), len(current), self.agent_fields[name])
            setattr(self, name, _restore_field(current, saved))


def _save_field(value: Any) -> object:
    if hasattr(value, "get_state"):
        return value.get_state()
    if hasattr(value, "state_dict"):
        return value.state_dict()
    if isinstance(value, deque | list):
        return list(map(_save_field, value))
    return value.copy() if isinstance(value, np.ndarray | dict) else value


def _restore_field(current: Any, saved: Any) -> object:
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


def get_wrapper_state(scene: Scene) -> list[list[State]]:
    """Return the state of every instance of each of the user's wrappers, innermost first."""
    return [[save_wrapper(wrapper) for wrapper in instances] for instances in scene.gym_wrappers()]


def set_wrapper_state(scene: Scene, saved: Sequence[Sequence[State]]) -> None:
    """Restore the user's wrappers. If there are more agents than saved states, the states repeat."""
    for instances, states in zip(scene.gym_wrappers(), saved, strict=False):
        for wrapper, state in zip(instances, cycle(states)):
            restore_wrapper(wrapper, state)


def restore_wrapper(wrapper: object, state: State) -> None:
    state = copy.deepcopy(state)
    if hasattr(wrapper, "set_state"):
        wrapper.set_state(state)
        return
    if isinstance(wrapper, gymnasium.vector.VectorEnv):  # The number of agents may have changed.
        for name, current in vars(wrapper).items():
            if isinstance(current, np.ndarray) and current.shape[:1] == (wrapper.num_envs,) and name in state:
                state[name] = np.resize(state[name], current.shape)
    restore_members(vars(wrapper), state)


def freeze_wrappers(scene: Scene) -> None:
    for instances in scene.gym_wrappers():
        for wrapper in instances:
            freeze_wrapper(wrapper)


def freeze_wrapper(wrapper: object) -> None:
    """Stop Gymnasium's normalizers, and any running mean and variance, from updating."""
    if hasattr(wrapper, "update_running_mean"):
        wrapper.update_running_mean = False
    for _, value in [("", wrapper), *_walk(vars(wrapper), "", _MAX_DEPTH)]:
        if hasattr(value, "update") and all(hasattr(value, name) for name in _MOMENTS):
            value.update = _skip_update


def _skip_update(*_: object, **__: object) -> None:
    pass


def unsaved_attributes(scene: Scene) -> list[str]:
    """Return a description of each wrapper attribute that a checkpoint cannot store."""
    return [
        f"{type(wrapper).__name__}{name} (a {type(value).__name__})"
        for wrapper, *_ in scene.gym_wrappers()
        if not hasattr(wrapper, "get_state")
        for name, value in _walk(vars(wrapper), "", _MAX_DEPTH)
        if _get_leaf_state(value) is None and _get_members(value) is None and not callable(value)
    ]


def summarize_attributes(scene: Scene) -> dict[str, str]:
    """Summarize the attributes of the user's env and wrappers, to check whether a resume restored them.

    A number is summarized by its value, and a collection by its length.
    """
    owners = [instances[0] for instances in scene.gym_wrappers()]
    if scene.backend == "gymnasium":
        owners.insert(0, getattr(scene.owners("unwrapped")[0], "unwrapped", None))
    return {
        f"{type(owner).__name__}.{name}": repr(value if isinstance(value, int | float) else len(value))
        for owner in owners
        if not (type(owner).__module__.startswith("gymnasium.") or hasattr(owner, "set_state"))
        for name, value in getattr(owner, "__dict__", {}).items()
        if isinstance(value, int | float | dict | list | set)
    }


def save_wrapper(wrapper: object) -> State:
    if hasattr(wrapper, "get_state"):
        return copy.deepcopy(dict(wrapper.get_state()))
    return copy.deepcopy(_save_members(vars(wrapper), _MAX_DEPTH))


def _get_leaf_state(value: Any) -> object:
    """Return the state of a value that is saved as a whole, or None for any other value."""
    if isinstance(value, np.ndarray | np.generic):
        return value if value.dtype.kind in "biuf" else None
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if isinstance(value, np.random.RandomState):
        return value.get_state(legacy=False)
    if isinstance(value, random.Random):
        return value.getstate()
    if hasattr(value, "load_state_dict"):
        return dict(value.state_dict())
    if hasattr(value, "requires_grad"):  # A tensor; this package does not import torch.
        return value.detach()
    return value if isinstance(value, int | float) else None


def _get_members(value: object) -> dict[Any, Any] | None:
    """Return the items or attributes of a value, or None if it has neither."""
    if isinstance(value, list | tuple | deque):
        return dict(enumerate(value))
    return value if isinstance(value, dict) else getattr(value, "__dict__", None)


def _iter_stateful(members: dict[Any, Any]) -> Iterator[tuple[Any, Any]]:
    for key, value in members.items():
        if (
            isinstance(key, str | int)
            and key not in _IGNORED_NAMES
            and not isinstance(value, _STATELESS_TYPES)
        ):
            yield key, value


def _walk(members: dict[Any, Any], name: str, depth: int) -> Iterator[tuple[str, Any]]:
    """Yield the dotted name and the value of every nested member that may hold state."""
    for key, value in _iter_stateful(members):
        yield f"{name}.{key}", value
        if depth and _get_leaf_state(value) is None:
            yield from _walk(_get_members(value) or {}, f"{name}.{key}", depth - 1)


def _save_members(members: dict[Any, Any], depth: int) -> State:
    saved = {key: _save_value(value, depth) for key, value in _iter_stateful(members)}
    return {key: state for key, state in saved.items() if state is not None}


def _save_value(value: object, depth: int) -> object:
    """Return the state of a value, or None if it has none. A sequence is saved in full or not at all."""
    members = _get_members(value)
    if (leaf := _get_leaf_state(value)) is not None or members is None or not depth:
        return leaf
    saved = _save_members(members, depth - 1)
    if isinstance(value, list | tuple | deque):
        return list(saved.values()) if len(saved) == len(value) else None
    if isinstance(value, dict):
        return saved
    return saved | {_CLASS_KEY: type(value).__name__} if saved else None


def restore_members(members: dict[Any, Any], saved: State) -> None:
    for key, state in saved.items():
        if key != _CLASS_KEY:
            members[key] = _restore_value(members.get(key), state)


def _restore_value(current: Any, state: Any) -> object:
    """Return the restored value. An existing object is updated in place."""
    if isinstance(current, np.random.Generator):
        current.bit_generator.state = state
    elif isinstance(current, np.random.RandomState):
        current.set_state(state)
    elif isinstance(current, random.Random):
        current.setstate(state)
    elif hasattr(current, "load_state_dict"):
        current.load_state_dict(state)
    elif isinstance(state, list):
        return _restore_sequence(current, state)
    elif isinstance(state, dict):
        current = _make_empty(state) if current is None else current
        restore_members(_get_members(current) if current is not None else {}, state)  # type: ignore[arg-type]
    else:
        return state
    return current


def _restore_sequence(current: object, states: list[object]) -> object:
    old = dict(enumerate(current)) if isinstance(current, list | tuple | deque) else {}
    items = [_restore_value(old.get(index), state) for index, state in enumerate(states)]
    if isinstance(current, deque):
        return deque(items, current.maxlen)
    if isinstance(current, tuple):
        return getattr(current, "_make", tuple)(items)
    return items


def _make_empty(state: State) -> object:
    """Return an empty object to restore ``state`` into, or None if none can be built.

    A wrapper may create its running mean only at its first step. Other classes cannot be rebuilt.
    """
    if _CLASS_KEY not in state:
        return {}
    return RunningMeanStd() if state.keys() >= set(_MOMENTS) else None
