"""This module makes one copy of a Gymnasium task, or says why it cannot."""

import re
import warnings
from pathlib import Path

import gymnasium
from gymnasium.envs.registration import EnvSpec

from ..errors import NoPictures, SceneError
from ..types import Info
from .contract import GymEnv, under_contract
from .layers import time_limits

_PACKAGES = {"dm_control/": "shimmy", "ALE/": "ale_py", "MiniGrid-": "minigrid", "BabyAI-": "minigrid"}


def make_task(env_id: str, kwargs: Info, lengthen_to: int = 0) -> GymEnv:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*not in the possible render_modes")  # render() says so.
            env = gymnasium.make(env_id, **{"disable_env_checker": True} | kwargs)
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        raise SceneError(_not_imported(env_id, error)) from error
    except gymnasium.error.UnregisteredEnv as error:
        raise SceneError(_unregistered(env_id, error)) from error
    except (gymnasium.error.Error, TypeError) as error:
        if "render_mode" in kwargs and re.search("argument 'render_mode'|takes no arguments", str(error)):
            raise NoPictures(f"{env_id} draws no pictures: it takes no render_mode.") from error
        raise SceneError(f"Gymnasium cannot make {env_id}: {error}") from error
    _lengthen(env, lengthen_to)
    return under_contract(env, task_name(env_id))


def _lengthen(env: GymEnv, steps: int) -> None:
    """Raise each of Gymnasium's time limits that is below ``steps``."""
    for limit in time_limits(env):
        if limit._max_episode_steps < steps:
            limit._max_episode_steps, limit._cached_spec = steps, None


def find_task(env_id: str) -> EnvSpec:
    """Return what is registered under this id, without making it."""
    try:
        return gymnasium.spec(env_id)
    except gymnasium.error.Error as error:
        raise SceneError(_unregistered(env_id, error)) from error


def task_name(env_id: str) -> str:
    """Return the id without the fingerprint that a function's has."""
    return re.sub(r"^\w+/(.+)\.[0-9a-f]{8}-v0$", r"The task of \1()", env_id)


def _unregistered(env_id: str, error: Exception) -> str:
    """Return Gymnasium's message, and say how a task of the user's own is named."""
    module, _, name = env_id.rpartition(":")
    complaint = str(error).rstrip(".")
    complaint += "" if complaint.endswith("?") else "."
    if module:
        return f'{complaint} Importing {module} must run gymnasium.register("{name}", entry_point=CLASS).'
    if package := next((own for start, own in _PACKAGES.items() if name.startswith(start)), None):
        return f"{name} is registered by the package {package}. Install it, and write env={package}:{name}."
    if not isinstance(error, gymnasium.error.NameNotFound | gymnasium.error.NamespaceNotFound):
        return complaint
    nearby = (path.stem for path in sorted(Path().glob("*.py")) if _mentions(path, name))
    example = "".join(f", such as env={stem}:{name}" for stem in list(nearby)[:1])
    return f"{complaint} If a module of yours registers it, write env=MODULE:ID{example}."


def _mentions(path: Path, name: str) -> bool:
    try:
        with path.open("rb") as file:
            source = file.read(2**20)
    except OSError:
        return False
    return b"register" in source and name.encode() in source


def _not_imported(env_id: str, error: Exception) -> str:
    module, _, name = env_id.rpartition(":")
    dotted = ".".join(Path(module.removesuffix(".py")).parts).strip("./")
    if dotted != module:
        return f"{module} is a file's name. Give its module: env={dotted}:{name}."
    return f"{env_id} needs a package that is missing. {error}"
