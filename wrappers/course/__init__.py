"""The course's client, which users import from ``sb3_control.unityagents``."""

from .brain import AllBrainInfo, BrainInfo, BrainParameters
from .environment import UnityEnvironment
from .exception import UnityActionException, UnityEnvironmentException, UnityException, UnityTimeOutException
from .simulator import AGENTS_VARIABLE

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
