"""Numba's compiler, with its cache where there is room for one."""

import functools
import logging
from collections.abc import Callable
from typing import TypeVar, cast

from numba import njit

F = TypeVar("F", bound=Callable[..., object])
log = logging.getLogger("sb3_control")


def compiled(function: F, **options: object) -> F:
    try:
        return cast(F, njit(cache=True, **options)(function))
    except RuntimeError:  # neither the package's folder nor the user's home can be written
        _warn_once()
        return cast(F, njit(**options)(function))


@functools.cache
def _warn_once() -> None:
    log.warning(
        "Numba has nowhere to cache, so every start compiles. Set NUMBA_CACHE_DIR to a writable folder."
    )
