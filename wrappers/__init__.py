"""Scenes of many agents, and their Gymnasium and SB3 adapters.

Importing this package registers ``sb3_control/Reacher-v0`` and ``sb3_control/Crawler-v0``.
Names that need torch, Numba or gRPC load on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING

import gymnasium

from .frame_stack import FrameStack
from .guard import FiniteGuard
from .gym_env import SceneEnv
from .gym_scene import GymScene
from .gym_task import find_task
from .gym_vector_env import SceneVectorEnv
from .layout import Layout
from .reordered import in_order_of
from .scene import (
    Array,
    EditorStopped,
    Flags,
    NoPictures,
    NotRepeatable,
    Parameters,
    PlayerLost,
    Scene,
    SceneError,
    State,
    Step,
)
from .scene_wrapper import SceneWrapper, layers
from .shaping import (
    Factory,
    attributes_of,
    freeze_wrappers,
    get_wrapper_state,
    set_wrapper_state,
    wrap_scene,
    wrap_task,
)
from .staged import Staged
from .tasks import TASKS, Task
from .time_limit import TimeLimit
from .time_limit_apart import ApartTimeLimit
from .unity.executable import find_executable
from .unity.remote import Remote
from .unity.statistics import Statistics

if TYPE_CHECKING:
    from .canvas import captioned
    from .sim.compiled import compiled
    from .sim.crawler import CrawlerScene
    from .sim.reacher import ReacherFeatures, ReacherScene
    from .unity.mlagents_shim import environment_module
    from .unity.players import Players
    from .unity.scene import UnityScene
    from .vec_env import SceneVecEnv
    from .window import Window
else:
    _LAZY = {
        "CrawlerScene": ".sim.crawler",
        "Players": ".unity.players",
        "environment_module": ".unity.mlagents_shim",
        "ReacherFeatures": ".sim.reacher",
        "ReacherScene": ".sim.reacher",
        "SceneVecEnv": ".vec_env",
        "UnityScene": ".unity.scene",
        "Window": ".window",
        "captioned": ".canvas",
        "compiled": ".sim.compiled",
    }

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_LAZY[name], __name__), name)


__all__ = [
    "TASKS",
    "ApartTimeLimit",
    "Array",
    "CrawlerScene",
    "EditorStopped",
    "Factory",
    "FiniteGuard",
    "Flags",
    "FrameStack",
    "GymScene",
    "Layout",
    "NoPictures",
    "NotRepeatable",
    "Parameters",
    "PlayerLost",
    "Players",
    "ReacherFeatures",
    "ReacherScene",
    "Remote",
    "Scene",
    "SceneEnv",
    "SceneError",
    "SceneVecEnv",
    "SceneVectorEnv",
    "SceneWrapper",
    "Staged",
    "State",
    "Statistics",
    "Step",
    "Task",
    "TimeLimit",
    "UnityScene",
    "Window",
    "attributes_of",
    "captioned",
    "compiled",
    "environment_module",
    "find_executable",
    "find_task",
    "freeze_wrappers",
    "get_wrapper_state",
    "in_order_of",
    "layers",
    "set_wrapper_state",
    "wrap_scene",
    "wrap_task",
]

for _task in TASKS.values():
    gymnasium.register(
        _task.id,
        entry_point=f"{_task.package}:{_task.name}Env",
        vector_entry_point=f"{_task.package}:{_task.name}VectorEnv",
    )
