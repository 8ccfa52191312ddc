"""A task that is given as a Python function gets a Gymnasium id of its own."""

import functools
import hashlib
import inspect
import re
import secrets
import types
import weakref
from collections.abc import Callable, Mapping

import gymnasium
import numpy as np

from . import wrappers
from .config.env import FUNCTIONS, Env
from .errors import UserError

EnvFunction = Callable[..., object]
_DEEPEST = 6
_local_classes: weakref.WeakKeyDictionary[type, str] = weakref.WeakKeyDictionary()


def function_id(make: EnvFunction) -> tuple[str, str]:
    """Return a name for the task that ``make`` returns, and an id that only functions which are alike
    share.
    """
    if wrappers.is_vector_env(make):  # Nothing tells whether another is alike.
        return "vector", f"{FUNCTIONS}/vector.{secrets.token_hex(4)}-v0"
    name = re.sub(r"[^\w.-]", "", getattr(getattr(make, "func", make), "__name__", "")) or "env"
    name = "env" if name == "lambda" else name
    fingerprint = hashlib.sha256(repr(_described(make, _DEEPEST)).encode()).hexdigest()[:8]
    return name, f"{FUNCTIONS}/{name}.{fingerprint}-v0"


def is_same_task(first: object, second: object) -> bool:
    """Compare two ids. A function goes by its name, since it may have been edited since."""
    names = (re.sub(rf"^({FUNCTIONS}/.+)\.\w+-v0$", r"\1", str(env_id)) for env_id in (first, second))
    return len(set(names)) == 1


def _described(value: object, depth: int) -> object:
    """Return plain data that tells ``value`` from others.

    What cannot be looked into is unlike anything else.
    """
    if value is None or isinstance(value, str | bytes | int | float | np.generic):
        return value
    if isinstance(value, np.ndarray):
        return value.shape, hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, type) and "<locals>" in value.__qualname__:
        return _local_classes.setdefault(value, secrets.token_hex())
    if isinstance(value, type | types.ModuleType | types.BuiltinFunctionType) or _is_a_librarys(value):
        return getattr(value, "__module__", None), getattr(value, "__name__", None)
    if depth == 0:
        return secrets.token_hex()
    return type(value).__name__, [_described(part, depth - 1) for part in _parts(value)]


def _is_a_librarys(value: object) -> bool:
    return isinstance(value, types.FunctionType) and "-packages" in value.__code__.co_filename


def _parts(value: object) -> list[object]:
    if isinstance(value, functools.partial):
        return [value.func, *value.args, value.keywords]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, types.FunctionType):
        names = inspect.getclosurevars(value)
        return [
            value.__code__,
            value.__defaults__,
            value.__kwdefaults__,
            {**names.globals, **names.nonlocals},
        ]
    if isinstance(value, types.CodeType):
        return [value.co_code, *value.co_names, *value.co_consts]
    if isinstance(value, Mapping):
        return [part for key in sorted(value, key=repr) for part in (key, value[key])]
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    return [type(value), vars(value)] if hasattr(value, "__dict__") else [repr(value)]


def bind(env: Env, make: EnvFunction | None) -> None:
    """Let the id of a task that was given as a function stand for ``make``, which takes ``env.kwargs``."""
    if make is None:
        return
    if not env.is_function:
        raise UserError(f"The run's task is {env.name}, which env= cannot replace. Use init_from=DIR.")
    if wrappers.is_vector_env(make):
        return _register(env, lambda **_: _as_task(make, is_ours=False))
    if not callable(make):
        raise UserError(f"env= takes a function that returns a Gymnasium env, not {make!r:.60}.")
    takes_render_mode = "render_mode" in env.kwargs or "render_mode" in inspect.signature(make).parameters

    def entry_point(**kwargs: object) -> object:
        if not takes_render_mode:
            kwargs.pop("render_mode", None)
        return _as_task(make(**kwargs), is_ours=True)

    _register(env, entry_point)


def _as_task(made: object, is_ours: bool) -> object:
    if wrappers.is_vector_env(made):
        raise wrappers.IsVector(made, is_ours)
    if not isinstance(made, gymnasium.Env):
        raise UserError(f"env= must return a Gymnasium env, but returned {made!r:.60}.")
    return made


def _register(env: Env, entry_point: EnvFunction) -> None:
    gymnasium.registry.pop(str(env.id), None)
    gymnasium.register(str(env.id), entry_point, disable_env_checker=True)  # type: ignore[arg-type]
