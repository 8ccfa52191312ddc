"""Numba compilation with a disk cache, a notice for the user, and a clock that excludes compile time."""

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
    """Apply ``numba.njit``, with a disk cache if a folder for it is writable."""
    try:
        return cast(F, njit(cache=True, **options)(function))
    except RuntimeError:  # Neither the package's folder nor the user's home can be written.
        _warn_no_cache()
        return cast(F, njit(**options)(function))


@functools.cache
def _warn_no_cache() -> None:
    log.warning(
        "Numba has nowhere to cache, so every start compiles. Set NUMBA_CACHE_DIR to a writable folder."
    )


class _CompileNotice(event.Listener):  # type: ignore[misc]
    """Listener that announces when a simulator is compiled. Loading from the cache does not trigger it."""

    def __init__(self) -> None:
        self._unannounced = {env.package: env for env in BUILTIN_ENVS.values()}

    def on_start(self, compilation: event.Event) -> None:
        package = compilation.data["dispatcher"].py_func.__module__.partition("_physics")[0]
        if env := self._unannounced.pop(package, None):
            message = f"Compiling the {env.name} simulator once, for about {env.compile_seconds} s."
            if log.isEnabledFor(logging.INFO):  # Only training displays the log.
                log.info(message)
            else:
                print(message, file=sys.stderr, flush=True)

    def on_end(self, compilation: event.Event) -> None:
        pass


event.register("numba:compile", _CompileNotice())

_compile_timer = event.TimingListener()
event.register("numba:compiler_lock", _compile_timer)


def clock() -> float:
    """Return ``time.perf_counter()`` minus the time Numba has spent compiling or loading its cache."""
    return time.perf_counter() - float(_compile_timer.duration if _compile_timer.done else 0)
