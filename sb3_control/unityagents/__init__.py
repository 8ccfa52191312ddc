"""This package holds the course's client, for code that was written against ``unityagents`` 0.4.0.

Change one line, to ``from sb3_control.unityagents import UnityEnvironment``, or change none and run
``python -m sb3_control.unityagents SCRIPT``.
"""

import collections
import functools
import logging
import sys
from collections import abc
from pathlib import Path

import numpy as np

from ..wrappers.course.academies import AGENTS_VARIABLE
from ..wrappers.course.brain import (
    AllBrainInfo,
    BrainInfo,
    BrainParameters,
    UnityActionException,
    UnityEnvironmentException,
    UnityException,
    UnityTimeOutException,
)
from ..wrappers.course.environment import UnityEnvironment

# MERGED: ``install`` gives course code the Python that it was written for in 2018.

_GONE_FROM_NUMPY = {
    **{kind.__name__: kind for kind in (float, int, object, str)},
    **{"float_": np.float64, "Inf": np.inf, "NINF": -np.inf, "NaN": np.nan, "product": np.prod},
}


@functools.cache
def install() -> None:
    """Let every module of this process import ``unityagents`` or ``mlagents.envs``, and use old names."""
    import torch

    # On the path, and not only in sys.modules, so that a script's worker processes find it too.
    sys.path.insert(0, str(Path(__file__).with_name("alias")))
    logging.basicConfig(level=logging.INFO)  # Importing the genuine client did this.
    vars(np).update(_GONE_FROM_NUMPY)
    vars(collections).update({name: getattr(abc, name) for name in abc.__all__})
    # Checkpoints from a GPU and whole pickled models load, as they did on their author's machine.
    place = None if torch.cuda.is_available() else "cpu"
    torch.load = _with_defaults(torch.load, place)


def _with_defaults(load: abc.Callable[..., object], place: str | None) -> abc.Callable[..., object]:
    @functools.wraps(load)
    def lenient(f: object, map_location: object = None, *more: object, **options: object) -> object:
        return load(f, place or map_location, *more, **{"weights_only": False} | options)

    return lenient


# MERGED: This package holds the course's client, for code that was written against ``unityagents`` 0.4.0
# MERGED:
# MERGED: Change one line, to ``from sb3_control.unityagents import UnityEnvironment``, or change none an
# MERGED: ``python -m sb3_control.unityagents SCRIPT``.

# mypy: disable-error-code="import-not-found"
# In a checkout, wrappers/ lies beside this package, where mypy does not look for its parts.

__all__ = [
    "AGENTS_VARIABLE",
    "AllBrainInfo",
    "BrainInfo",
    "BrainParameters",
    "UnityActionException",
    "UnityEnvironment",
    "UnityEnvironmentException",
    "UnityException",
    "UnityTimeOutException",
    "install",
]
