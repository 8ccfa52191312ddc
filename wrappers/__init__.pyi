from .errors import (
    CannotRender as CannotRender,
    EditorStopped as EditorStopped,
    IsVector as IsVector,
    NotRepeatable as NotRepeatable,
    PlayerLost as PlayerLost,
    SceneError as SceneError,
    WorkerLost as WorkerLost,
)
from .gym.contract import find_env_spec as find_env_spec
from .gym.pettingzoo import PettingZooScene as PettingZooScene
from .gym.scene import GymScene as GymScene
from .gym.vector_scene import is_vector_env as is_vector_env, vector_scene as vector_scene
from .gymnasium_env import SceneEnv as SceneEnv, SceneVectorEnv as SceneVectorEnv
from .render import Window as Window, add_caption as add_caption
from .scene import (
    BUILTIN_ENVS as BUILTIN_ENVS,
    BuiltinEnv as BuiltinEnv,
    ConcatScene as ConcatScene,
    Gaussian as Gaussian,
    Parameter as Parameter,
    Parameters as Parameters,
    Remote as Remote,
    Scene as Scene,
    Statistics as Statistics,
)
from .sim.compiled import clock as clock, compiled as compiled
from .sim.crawler import CrawlerScene as CrawlerScene
from .sim.reacher import ReacherFeatures as ReacherFeatures, ReacherScene as ReacherScene
from .spec import (
    AgentSpec as AgentSpec,
    Engine as Engine,
    Sensor as Sensor,
    get_base_name as get_base_name,
    unity_spec as unity_spec,
)
from .state import (
    Stateful as Stateful,
    freeze_wrappers as freeze_wrappers,
    get_wrapper_state as get_wrapper_state,
    restore_members as restore_members,
    restore_wrapper as restore_wrapper,
    save_wrapper as save_wrapper,
    set_wrapper_state as set_wrapper_state,
    summarize_attributes as summarize_attributes,
    unsaved_attributes as unsaved_attributes,
)
from .step import (
    GROUP_RETURN as GROUP_RETURN,
    NO_AGENTS as NO_AGENTS,
    Array as Array,
    Flags as Flags,
    Floats as Floats,
    Info as Info,
    State as State,
    Step as Step,
    resize_rows as resize_rows,
)
from .transforms import (
    CurriculumStages as CurriculumStages,
    FiniteGuard as FiniteGuard,
    FrameStack as FrameStack,
    SceneWrapper as SceneWrapper,
    TakeTurns as TakeTurns,
    TimeLimit as TimeLimit,
    layers as layers,
    match_layout as match_layout,
    raw_view as raw_view,
)
from .unity.agents import (
    ANY_OTHER as ANY_OTHER,
    Decisions as Decisions,
    FixedPolicy as FixedPolicy,
    PolicyAssignment as PolicyAssignment,
)
from .unity.demonstrations import Demonstrations as Demonstrations, read_demonstration as read_demonstration
from .unity.executable import find_executable as find_executable
from .unity.mlagents_shim import environment_module as environment_module
from .unity.player import Player as Player
from .unity.scene import BehaviorScene as BehaviorScene, Players as Players, UnityScene as UnityScene
from .unity.session import PlayerSettings as PlayerSettings
from .user.base import Factory as Factory, get_wrapper_class as get_wrapper_class, is_vector as is_vector
from .user.offline import Flattening as Flattening, OfflineWrapper as OfflineWrapper
from .user.wrap import make_gym_scene as make_gym_scene, wrap_scene as wrap_scene
from .vec_env import SceneVecEnv as SceneVecEnv
