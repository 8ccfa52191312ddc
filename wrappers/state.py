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


_DEEPEST = 4
_CLASS = "__class__"
"""This key marks the attributes of an object, as against the items of a dict."""
_MOMENTS = ("mean", "var", "count")
_BOOKKEEPING = ("_saved_kwargs", "_metadata", "metadata", "_cached_spec")
_STATELESS = (
    *(types.NoneType, str, bytes, slice, range, frozenset, enum.Enum, np.dtype, os.PathLike),
    *(type, types.FunctionType, types.MethodType, types.ModuleType, io.IOBase, logging.Logger),
    *(gymnasium.Env, gymnasium.vector.VectorEnv, gymnasium.Space),
)


def get_wrapper_state(scene: Scene) -> list[list[State]]:
    return [[state_of(wrapper) for wrapper in copies] for copies in scene.gym_wrappers()]


def set_wrapper_state(scene: Scene, saved: Sequence[Sequence[State]]) -> None:
    """A scene with more agents than were saved takes their states in turn."""
    for copies, states in zip(scene.gym_wrappers(), saved, strict=False):
        for wrapper, state in zip(copies, cycle(states)):
            restore_wrapper(wrapper, state)


def restore_wrapper(wrapper: object, state: State) -> None:
    if hasattr(wrapper, "set_state"):
        wrapper.set_state(copy.deepcopy(state))
        return
    state = copy.deepcopy(state)
    if isinstance(wrapper, gymnasium.vector.VectorEnv):  # It may now serve another number of agents.
        for name, present in vars(wrapper).items():
            if isinstance(present, np.ndarray) and present.shape[:1] == (wrapper.num_envs,) and name in state:
                state[name] = np.resize(state[name], present.shape)
    _restore_members(vars(wrapper), state)


def freeze_wrappers(scene: Scene) -> None:
    for copies in scene.gym_wrappers():
        for wrapper in copies:
            freeze_wrapper(wrapper)


def freeze_wrapper(wrapper: object) -> None:
    """Stop Gymnasium's normalisers, and any running mean and variance, from learning."""
    if hasattr(wrapper, "update_running_mean"):
        wrapper.update_running_mean = False
    for _, value in [("", wrapper), *_walk(vars(wrapper), "", _DEEPEST)]:
        if hasattr(value, "update") and all(hasattr(value, name) for name in _MOMENTS):
            value.update = _ignore


def _ignore(*_: object, **__: object) -> None:
    pass


def unsaved_attributes(scene: Scene) -> list[str]:
    """Name what the wrappers hold, and a checkpoint cannot."""
    return [
        f"{type(wrapper).__name__}{name} (a {type(value).__name__})"
        for wrapper, *_ in scene.gym_wrappers()
        if not hasattr(wrapper, "get_state")
        for name, value in _walk(vars(wrapper), "", _DEEPEST)
        if _leaf(value) is None and _members(value) is None and not callable(value)
    ]


def attributes_of(scene: Scene) -> dict[str, str]:
    """Describe what the user's task and wrappers hold, to tell whether a resume has brought it back.

    A number is described by its value, and a collection by its size.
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


def state_of(wrapper: object) -> State:
    if hasattr(wrapper, "get_state"):
        return copy.deepcopy(dict(wrapper.get_state()))
    return copy.deepcopy(_saved_members(vars(wrapper), _DEEPEST))


def _leaf(value: Any) -> object:
    """Return the state of a value that is saved whole, and None for any other."""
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
    if hasattr(value, "requires_grad"):  # It is a tensor, and this package does not import torch.
        return value.detach()
    return value if isinstance(value, int | float) else None


def _members(value: object) -> dict[Any, Any] | None:
    if isinstance(value, list | tuple | deque):
        return dict(enumerate(value))
    return value if isinstance(value, dict) else getattr(value, "__dict__", None)


def _stateful(members: dict[Any, Any]) -> Iterator[tuple[Any, Any]]:
    for key, value in members.items():
        if isinstance(key, str | int) and key not in _BOOKKEEPING and not isinstance(value, _STATELESS):
            yield key, value


def _walk(members: dict[Any, Any], name: str, depth: int) -> Iterator[tuple[str, Any]]:
    for key, value in _stateful(members):
        yield f"{name}.{key}", value
        if depth and _leaf(value) is None:
            yield from _walk(_members(value) or {}, f"{name}.{key}", depth - 1)


def _saved_members(members: dict[Any, Any], depth: int) -> State:
    saved = {key: _saved(value, depth) for key, value in _stateful(members)}
    return {key: state for key, state in saved.items() if state is not None}


def _saved(value: object, depth: int) -> object:
    members = _members(value)
    if (leaf := _leaf(value)) is not None or members is None or not depth:
        return leaf
    saved = _saved_members(members, depth - 1)
    if isinstance(value, list | tuple | deque):
        return list(saved.values()) if len(saved) == len(value) else None
    if isinstance(value, dict):
        return saved
    return saved | {_CLASS: type(value).__name__} if saved else None


def _restore_members(members: dict[Any, Any], saved: State) -> None:
    for key, state in saved.items():
        if key != _CLASS:
            members[key] = _restored(members.get(key), state)


def _restored(present: Any, state: Any) -> object:
    """Return the saved value. An object that is there already gets the state in place."""
    if isinstance(present, np.random.Generator):
        present.bit_generator.state = state
    elif isinstance(present, np.random.RandomState):
        present.set_state(state)
    elif isinstance(present, random.Random):
        present.setstate(state)
    elif hasattr(present, "load_state_dict"):
        present.load_state_dict(state)
    elif isinstance(state, list):
        return _restored_sequence(present, state)
    elif isinstance(state, dict):
        present = _empty_like(state) if present is None else present
        _restore_members(_members(present) if present is not None else {}, state)  # type: ignore[arg-type]
    else:
        return state
    return present


def _restored_sequence(present: object, states: list[object]) -> object:
    old = dict(enumerate(present)) if isinstance(present, list | tuple | deque) else {}
    items = [_restored(old.get(index), state) for index, state in enumerate(states)]
    if isinstance(present, deque):
        return deque(items, present.maxlen)
    if isinstance(present, tuple):
        return getattr(present, "_make", tuple)(items)
    return items


def _empty_like(state: State) -> object:
    """A wrapper may make its running mean at its first step. Other objects cannot be made from a state."""
    if _CLASS not in state:
        return {}
    return RunningMeanStd() if state.keys() >= set(_MOMENTS) else None
