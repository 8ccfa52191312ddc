"""This package holds scenes of many agents, and their Gymnasium and SB3 adapters.

Importing this package registers ``sb3_control/Reacher-v0`` and ``sb3_control/Crawler-v0``.
Names that need torch, Numba or gRPC load on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING

import gymnasium

from .adapters.gym_env import SceneEnv
from .adapters.gym_vector_env import SceneVectorEnv
from .concat import ConcatScene
from .errors import EditorStopped, IsVector, NoPictures, NotRepeatable, PlayerLost, SceneError, WorkerLost
from .gym.scene import GymScene
from .gym.task import find_task
from .gym.vector_scene import is_vector_env, vector_scene
from .parameters import Gaussian, Parameter, Parameters
from .remote import Remote
from .scene import Scene
from .spec import AgentSpec, Engine, Sensor, unity_spec
from .statistics import Statistics
from .step import NOBODY, Step
from .tasks import TASKS, Task
from .transforms.base import SceneWrapper, layers
from .transforms.curriculum import Staged
from .transforms.frame_stack import FrameStack
from .transforms.guard import FiniteGuard
from .transforms.reorder import in_order_of
from .transforms.time_limit import TimeLimit
from .transforms.time_limit_apart import ApartTimeLimit
from .transforms.turns import TakingTurns
from .types import Array, Flags, Floats, Info, State
from .unity.cast import ANY_OTHER, Cast, Helper
from .unity.executable import find_executable
from .unity.roster import GROUP_RETURN, Decisions
from .user.base import Factory, class_of, is_vector
from .user.offline import Flattening, OfflineWrapper
from .user.state import (
    attributes_of,
    freeze_wrappers,
    get_wrapper_state,
    set_wrapper_state,
    unsaved_attributes,
)
from .user.wrap import task_view, wrap_scene, wrap_task

if TYPE_CHECKING:
    from .adapters.vec_env import SceneVecEnv
    from .render.canvas import captioned
    from .render.window import Window
    from .sim.compiled import clock, compiled
    from .sim.crawler import CrawlerScene
    from .sim.reacher import ReacherFeatures, ReacherScene
    from .unity.demonstrations import Demonstrations, read_demonstration
    from .unity.mlagents_shim import environment_module
    from .unity.scene import BehaviorScene, UnityScene, open_player
else:
    _LAZY = {
        "CrawlerScene": ".sim.crawler",
        "Demonstrations": ".unity.demonstrations",
        "read_demonstration": ".unity.demonstrations",
        "environment_module": ".unity.mlagents_shim",
        "ReacherFeatures": ".sim.reacher",
        "ReacherScene": ".sim.reacher",
        "SceneVecEnv": ".adapters.vec_env",
        "UnityScene": ".unity.scene",
        "BehaviorScene": ".unity.scene",
        "open_player": ".unity.scene",
        "Window": ".render.window",
        "captioned": ".render.canvas",
        "clock": ".sim.compiled",
        "compiled": ".sim.compiled",
    }

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_LAZY[name], __name__), name)


__all__ = [
    "ANY_OTHER",
    "GROUP_RETURN",
    "NOBODY",
    "TASKS",
    "AgentSpec",
    "ApartTimeLimit",
    "Array",
    "BehaviorScene",
    "Cast",
    "ConcatScene",
    "CrawlerScene",
    "Decisions",
    "Demonstrations",
    "EditorStopped",
    "Engine",
    "Factory",
    "FiniteGuard",
    "Flags",
    "Flattening",
    "Floats",
    "FrameStack",
    "Gaussian",
    "GymScene",
    "Helper",
    "Info",
    "IsVector",
    "NoPictures",
    "NotRepeatable",
    "OfflineWrapper",
    "Parameter",
    "Parameters",
    "PlayerLost",
    "ReacherFeatures",
    "ReacherScene",
    "Remote",
    "Scene",
    "SceneEnv",
    "SceneError",
    "SceneVecEnv",
    "SceneVectorEnv",
    "SceneWrapper",
    "Sensor",
    "Staged",
    "State",
    "Statistics",
    "Step",
    "TakingTurns",
    "Task",
    "TimeLimit",
    "UnityScene",
    "Window",
    "WorkerLost",
    "attributes_of",
    "captioned",
    "class_of",
    "clock",
    "compiled",
    "environment_module",
    "find_executable",
    "find_task",
    "freeze_wrappers",
    "get_wrapper_state",
    "in_order_of",
    "is_vector",
    "is_vector_env",
    "layers",
    "open_player",
    "read_demonstration",
    "set_wrapper_state",
    "task_view",
    "unity_spec",
    "unsaved_attributes",
    "vector_scene",
    "wrap_scene",
    "wrap_task",
]

for _task in TASKS.values():
    gymnasium.register(
        _task.id,
        entry_point=f"{_task.package}:{_task.name}Env",
        vector_entry_point=f"{_task.package}:{_task.name}VectorEnv",
    )
