"""This package holds the course's client, for code that was written against ``unityagents`` 0.4.0.

Change one line, to ``from sb3_control.unityagents import UnityEnvironment``, or change none and run
``python -m sb3_control.unityagents SCRIPT``.
"""

# mypy: disable-error-code="import-not-found"
# In a checkout, wrappers/ lies beside this package, where mypy does not look for its parts.
from ..wrappers.course.brain import AllBrainInfo, BrainInfo, BrainParameters
from ..wrappers.course.environment import UnityEnvironment
from ..wrappers.course.exception import (
    UnityActionException,
    UnityEnvironmentException,
    UnityException,
    UnityTimeOutException,
)
from ..wrappers.course.simulator import AGENTS_VARIABLE
from .old_world import install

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
