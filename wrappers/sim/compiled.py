"""This module holds Numba's compiler, with its cache where there is room for one."""

import functools
import logging
import sys
import time
from collections.abc import Callable
from typing import TypeVar, cast

from numba import njit
from numba.core import event

from ..scene import BUILTIN_ENVS

F = TypeVar("F", bound=Callable[..., object])
log = logging.getLogger("sb3_control")


def compiled(function: F, **options: object) -> F:
    try:
        return cast(F, njit(cache=True, **options)(function))
    except RuntimeError:  # Neither the package's folder nor the user's home can be written.
        _warn_once()
        return cast(F, njit(**options)(function))


@functools.cache
def _warn_once() -> None:
    log.warning(
        "Numba has nowhere to cache, so every start compiles. Set NUMBA_CACHE_DIR to a writable folder."
    )


class _CompileNotice(event.Listener):  # type: ignore[misc]
    """This says that a simulator is being compiled. Loading one from the cache is no such event."""

    def __init__(self) -> None:
        self._unsaid = {task.package: task for task in BUILTIN_ENVS.values()}

    def on_start(self, compilation: event.Event) -> None:
        package = compilation.data["dispatcher"].py_func.__module__.partition("_physics")[0]
        if task := self._unsaid.pop(package, None):
            news = f"Compiling the {task.name} simulator once, for about {task.compile_seconds} s."
            if log.isEnabledFor(logging.INFO):  # Training shows the log, and elsewhere nobody does.
                log.info(news)
            else:
                print(news, file=sys.stderr, flush=True)

    def on_end(self, compilation: event.Event) -> None:
        pass


event.register("numba:compile", _CompileNotice())

_compiling = event.TimingListener()
event.register("numba:compiler_lock", _compiling)


def clock() -> float:
    """Return seconds that stand still while Numba compiles, or loads from its cache."""
    return time.perf_counter() - float(_compiling.duration if _compiling.done else 0)
