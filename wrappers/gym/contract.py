"""This module holds an env to Gymnasium's contract, and names a breach in one line."""

import inspect
import re
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Dict, Discrete, MultiDiscrete, Space, Tuple
from gymnasium.wrappers import OrderEnforcing, TimeLimit

from ..errors import CannotRender, SceneError
from ..step import Info

# MERGED: This module holds an env to Gymnasium's contract, and names a breach in one line.

GymEnv = gymnasium.Env[Any, Any]
_STEP = "(observation, reward, terminated, truncated, info)"


class Contract(gymnasium.Wrapper[Any, Any, Any, Any]):
    """This checks all of the first reset and step, and after those what costs nothing.

    Values beyond a ``Box``'s bounds pass, as they do in SB3: many well-known tasks have them.
    """

    passes_vectors = False
    """Whether a reward may be a vector, since a wrapper is still to make one number of it."""

    def __init__(self, env: GymEnv, name: str) -> None:
        super().__init__(env)
        self._name = name
        self._stepped = False
        for attribute in ("observation_space", "action_space"):
            if not isinstance(space := getattr(env, attribute, None), Space):
                found = "nothing" if space is None else f"a {type(space).__module__}.{type(space).__name__}"
                raise breach(self._name, f"its {attribute} is {found}, not one of gymnasium.spaces")

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        if not self._stepped:
            self._check_signature()
        result: object = self.env.reset(seed=seed, options=options)
        if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], Mapping)):
            raise breach(self._name, f"reset must return (observation, info), but returns {_kind(result)}")
        if not self._stepped:
            self._check_observation(result[0], "reset")
        return result[0], dict(result[1])

    def _check_signature(self) -> None:
        try:
            inspect.signature(self.env.reset).bind(seed=0, options=None)
        except TypeError:
            raise breach(
                self._name, "its reset must be `def reset(self, *, seed=None, options=None)`"
            ) from None

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, Info]:
        result: object = self.env.step(action)
        if not (isinstance(result, tuple | list) and len(result) == 5):
            raise breach(self._name, f"step must return {_STEP}, but returns {_kind(result)}")
        obs, reward, terminated, truncated, info = result
        if not isinstance(info, Mapping):
            raise breach(self._name, f"the info of step must be a dict, but is {_kind(info)}")
        if not self._stepped:
            self._check_observation(obs, "step")
            self._stepped = True
        ends = bool(self._one(terminated, "terminated")), bool(self._one(truncated, "truncated"))
        if self.passes_vectors and isinstance(reward, np.ndarray | list | tuple) and np.size(reward) > 1:
            return obs, reward, *ends, _copied(info)
        return obs, float(self._one(reward, "the reward")), *ends, _copied(info)

    def _one(self, value: object, name: str) -> float:
        if isinstance(value, int | float):
            return value
        array = _numbers(value)
        if array is None or array.size != 1:
            raise breach(self._name, f"{name} must be one value, but is {_kind(value)}")
        return float(array.item())

    def _check_observation(self, obs: object, method: str) -> None:
        if misfit := next(misfits(self.observation_space, obs), None):
            raise breach(self._name, f"in {method}, {misfit}")


def breach(name: str, what: object) -> SceneError:
    return SceneError(f"{name} breaks Gymnasium's contract: {what}.")


def under_contract(env: GymEnv, name: str) -> GymEnv:
    """The check goes beneath the wrappers of ``gymnasium.make``, which would fail first, and less clearly."""
    if isinstance(env, TimeLimit | OrderEnforcing):
        env.env = under_contract(env.env, name)
        return env
    return Contract(env, name)


def misfits(space: Space[Any], value: Any, name: str = "the observation") -> Iterator[str]:
    """Yield how ``value`` differs in kind or shape from what ``space`` declares."""
    if isinstance(space, Dict):
        if not (isinstance(value, Mapping) and set(space.spaces) <= set(value)):
            yield f"{name} is {_kind(value)}, but observation_space declares the keys {list(space.spaces)}"
            return
        for key, member in space.spaces.items():
            yield from misfits(member, value[key], f"{name}[{key!r}]")
    elif isinstance(space, Tuple):
        if not (isinstance(value, tuple | list | np.ndarray) and len(value) == len(space)):
            yield f"{name} is {_kind(value)}, but observation_space declares a tuple of {len(space)}"
            return
        for index, member in enumerate(space.spaces):
            yield from misfits(member, value[index], f"{name}[{index}]")
    elif space.shape is None:  # A wrapper may yet make numbers of it, as of text.
        return
    elif (array := _numbers(value)) is None or _sides(array.shape) != _sides(space.shape or ()):
        yield f"{name} is {_kind(value)}, but observation_space declares the shape {space.shape}"
    elif isinstance(space, Discrete | MultiDiscrete) and not _is_choice(space, array):
        yield f"{name} is {array.tolist()}, but observation_space declares {space}"


def _copied(info: Mapping[str, object], depth: int = 4) -> Info:
    """The env may write into its arrays and dicts again, as early as in the reset that follows."""
    copy: Info = dict(info)
    for key, value in info.items():
        if isinstance(value, np.ndarray):
            copy[key] = value.copy()
        elif depth and isinstance(value, dict):
            copy[key] = _copied(value, depth - 1)
    return copy


def _is_choice(space: Discrete | MultiDiscrete, value: np.ndarray[Any, Any]) -> bool:
    count = space.n if isinstance(space, Discrete) else space.nvec
    return value.dtype.kind != "f" and bool(((space.start <= value) & (value < space.start + count)).all())


def _sides(shape: tuple[int, ...]) -> list[int]:
    return [side for side in shape if side != 1]


def _numbers(value: object) -> np.ndarray[Any, Any] | None:
    try:
        array = np.asarray(value)
    # The rows are ragged, or it is a tensor that NumPy cannot read.
    except (ValueError, TypeError, RuntimeError):
        return None
    return array if array.dtype.kind in "biuf" else None


def _kind(value: object) -> str:
    if isinstance(value, Mapping):
        return f"a dict with the keys {list(value)!r:.100}"
    if isinstance(value, np.ndarray):
        return f"an array of shape {value.shape}" + (
            "" if value.dtype.kind in "biuf" else f" of {value.dtype}"
        )
    if isinstance(value, tuple | list):
        return f"a {type(value).__name__} of {len(value)} values"
    return f"{value!r:.60}"


# MERGED: This module walks through the wrappers of a Gymnasium env.


def layers(env: GymEnv) -> Iterator[GymEnv]:
    """Yield the layers from the outermost wrapper to the task itself."""
    yield env
    if isinstance(env, gymnasium.Wrapper):
        yield from layers(env.env)


def time_limits(env: GymEnv) -> Iterator[TimeLimit[Any, Any]]:
    return (layer for layer in layers(env) if isinstance(layer, TimeLimit))


def layer_with(env: GymEnv, attribute: str) -> GymEnv:
    """Return the outermost that has the attribute, or else the task itself."""
    *wrappers, task = layers(env)
    return next((layer for layer in wrappers if hasattr(layer, attribute)), task)


# MERGED: This module makes one copy of a Gymnasium task, or says why it cannot.

_PACKAGES = {"dm_control/": "shimmy", "ALE/": "ale_py", "MiniGrid-": "minigrid", "BabyAI-": "minigrid"}


def make_gym_env(env_id: str, kwargs: Info, lengthen_to: int = 0) -> GymEnv:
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
            raise CannotRender(f"{env_id} draws no pictures: it takes no render_mode.") from error
        raise SceneError(f"Gymnasium cannot make {env_id}: {error}") from error
    _lengthen(env, lengthen_to)
    return under_contract(env, env_name(env_id))


def _lengthen(env: GymEnv, steps: int) -> None:
    """Raise each of Gymnasium's time limits that is below ``steps``."""
    for limit in time_limits(env):
        if limit._max_episode_steps < steps:
            limit._max_episode_steps, limit._cached_spec = steps, None


def find_env_spec(env_id: str) -> EnvSpec:
    """Return what is registered under this id, without making it."""
    try:
        return gymnasium.spec(env_id)
    except gymnasium.error.Error as error:
        raise SceneError(_unregistered(env_id, error)) from error


def env_name(env_id: str) -> str:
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
