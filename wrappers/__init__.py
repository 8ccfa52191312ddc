"""Scenes of many agents, and their Gymnasium and SB3 adapters.

Importing this package registers ``sb3_control/Reacher-v0`` and ``sb3_control/Crawler-v0``.
Names that need torch, Numba or gRPC load on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING

import gymnasium

from .guard import FiniteGuard
from .gym_env import SceneEnv, SceneVectorEnv
from .gym_scene import GymScene
from .scene import Scene, SceneError, Step
from .time_limit import TimeLimit
from .unity.executable import find_executable

if TYPE_CHECKING:
    from .canvas import captioned
    from .features import ReacherFeatures
    from .sim.crawler import CrawlerScene
    from .sim.reacher import ReacherScene
    from .unity.scene import UnityScene
    from .vec_env import SceneVecEnv
    from .window import Window
else:
    _LAZY = {
        "CrawlerScene": ".sim.crawler",
        "ReacherFeatures": ".features",
        "ReacherScene": ".sim.reacher",
        "SceneVecEnv": ".vec_env",
        "UnityScene": ".unity.scene",
        "Window": ".window",
        "captioned": ".canvas",
    }

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_LAZY[name], __name__), name)


__all__ = [
    "CrawlerScene",
    "FiniteGuard",
    "GymScene",
    "ReacherFeatures",
    "ReacherScene",
    "Scene",
    "SceneEnv",
    "SceneError",
    "SceneVecEnv",
    "SceneVectorEnv",
    "Step",
    "TimeLimit",
    "UnityScene",
    "Window",
    "captioned",
    "find_executable",
]

for _task in ("Reacher", "Crawler"):
    gymnasium.register(
        f"sb3_control/{_task}-v0",
        entry_point=f"{__name__}.sim.{_task.lower()}:{_task}Env",
        vector_entry_point=f"{__name__}.sim.{_task.lower()}:{_task}VectorEnv",
    )
