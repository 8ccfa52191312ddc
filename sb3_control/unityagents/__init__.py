"""The course's client, for code that was written against ``unityagents`` 0.4.0.

Change one line, to ``from sb3_control.unityagents import UnityEnvironment``, or change none and run
``python -m sb3_control.unityagents SCRIPT``.
"""

from ..wrappers.course import (  # type: ignore[import-not-found]  # in a checkout, it lies beside this package
    AGENTS_VARIABLE,
    AllBrainInfo,
    BrainInfo,
    BrainParameters,
    UnityActionException,
    UnityEnvironment,
    UnityEnvironmentException,
    UnityException,
    UnityTimeOutException,
)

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
]
