"""The course's client, for code written against ``unityagents`` 0.4.0.

Either change the import to ``from sb3_control.unityagents import UnityEnvironment``, or run the script
unchanged with ``python -m sb3_control.unityagents SCRIPT``.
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

# mypy: disable-error-code="import-not-found"
# In a checkout, wrappers/ is next to this package, where mypy does not look for its submodules.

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


_REMOVED_NUMPY_ALIASES = {
    **{kind.__name__: kind for kind in (float, int, object, str)},
    **{"float_": np.float64, "Inf": np.inf, "NINF": -np.inf, "NaN": np.nan, "product": np.prod},
}


@functools.cache
def install() -> None:
    """Patch this process so that course code from 2018 runs unchanged.

    Every module can then import ``unityagents`` or ``mlagents.envs``, and use removed aliases such as
    ``np.float`` and ``collections.Iterable``. Logging is set up at INFO. ``torch.load`` accepts checkpoints
    from a GPU and whole pickled models, so run only code and checkpoints that you trust.

    Example:
        >>> from sb3_control.unityagents import install
        >>> install()  # doctest: +SKIP
        >>> from unityagents import UnityEnvironment  # doctest: +SKIP
    """
    import torch

    # Use sys.path, not just sys.modules, so that a script's worker processes find it too.
    sys.path.insert(0, str(Path(__file__).with_name("alias")))
    logging.basicConfig(level=logging.INFO)  # Importing the original client did this.
    vars(np).update(_REMOVED_NUMPY_ALIASES)
    vars(collections).update({name: getattr(abc, name) for name in abc.__all__})
    device = None if torch.cuda.is_available() else "cpu"
    torch.load = _wrap_torch_load(torch.load, device)


def _wrap_torch_load(load: abc.Callable[..., object], device: str | None) -> abc.Callable[..., object]:
    """Wrap ``torch.load`` to allow whole pickled models by default, and to force ``device`` if given."""

    @functools.wraps(load)
    def legacy_load(f: object, map_location: object = None, *args: object, **kwargs: object) -> object:
        return load(f, device or map_location, *args, **{"weights_only": False} | kwargs)

    return legacy_load
