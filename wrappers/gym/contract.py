"""Create a Gymnasium env, and check that it follows the API. Each failure becomes a one-line error."""

import inspect
import re
import warnings
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Dict, Discrete, MultiDiscrete, Space, Tuple
from gymnasium.wrappers import OrderEnforcing, TimeLimit

from ..errors import CannotRender, SceneError
from ..step import Info

GymEnv = gymnasium.Env[Any, Any]
_STEP_RESULT = "(observation, reward, terminated, truncated, info)"
_PACKAGES = {"dm_control/": "shimmy", "ALE/": "ale_py", "MiniGrid-": "minigrid", "BabyAI-": "minigrid"}
"""Packages that register well-known envs, by the prefix of the env id."""


class ContractChecker(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Check the first ``reset`` and ``step`` in full, and later ones only where that is cheap.

    Values beyond the bounds of a ``Box`` pass, as they do in SB3: many well-known envs produce them.
    """

    allow_vector_reward = False
    """Whether a reward may be a vector, because an outer wrapper will reduce it to a scalar."""

    def __init__(self, env: GymEnv, name: str) -> None:
        super().__init__(env)
        self._error = partial(contract_error, name)
        self._stepped = False
        for attribute in ("observation_space", "action_space"):
            if not isinstance(space := getattr(env, attribute, None), Space):
                found = "nothing" if space is None else f"a {type(space).__module__}.{type(space).__name__}"
                raise self._error(f"its {attribute} is {found}, not one of gymnasium.spaces")

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        if not self._stepped:
            try:
                inspect.signature(self.env.reset).bind(seed=0, options=None)
            except TypeError:
                raise self._error("its reset must be `def reset(self, *, seed=None, options=None)`") from None
        result: object = self.env.reset(seed=seed, options=options)
        if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], Mapping)):
            raise self._error(f"reset must return (observation, info), but returns {_format(result)}")
        if not self._stepped:
            self._check_observation(result[0], "reset")
        return result[0], dict(result[1])

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, Info]:
        result: object = self.env.step(action)
        if not (isinstance(result, tuple | list) and len(result) == 5):
            raise self._error(f"step must return {_STEP_RESULT}, but returns {_format(result)}")
        obs, reward, terminated, truncated, info = result
        if not isinstance(info, Mapping):
            raise self._error(f"the info of step must be a dict, but is {_format(info)}")
        if not self._stepped:
            self._check_observation(obs, "step")
            self._stepped = True
        terminated = bool(self._to_scalar(terminated, "terminated"))
        truncated = bool(self._to_scalar(truncated, "truncated"))
        if self.allow_vector_reward and isinstance(reward, np.ndarray | list | tuple) and np.size(reward) > 1:
            return obs, reward, terminated, truncated, _copy_info(info)
        return obs, float(self._to_scalar(reward, "the reward")), terminated, truncated, _copy_info(info)

    def _to_scalar(self, value: object, name: str) -> float:
        if isinstance(value, int | float):
            return value
        array = _to_numeric(value)
        if array is None or array.size != 1:
            raise self._error(f"{name} must be one value, but is {_format(value)}")
        return float(array.item())

    def _check_observation(self, obs: object, method: str) -> None:
        if mismatch := next(find_mismatches(self.observation_space, obs), None):
            raise self._error(f"in {method}, {mismatch}")


def contract_error(name: str, what: object) -> SceneError:
    return SceneError(f"{name} breaks Gymnasium's contract: {what}.")


def add_contract_checker(env: GymEnv, name: str) -> GymEnv:
    """Insert the checker beneath the wrappers of ``gymnasium.make``, whose errors are less clear."""
    if isinstance(env, TimeLimit | OrderEnforcing):
        env.env = add_contract_checker(env.env, name)
        return env
    return ContractChecker(env, name)


def find_mismatches(space: Space[Any], value: Any, name: str = "the observation") -> Iterator[str]:
    """Yield a message for each difference in type or shape between ``value`` and ``space``."""
    if isinstance(space, Dict):
        if not (isinstance(value, Mapping) and set(space.spaces) <= set(value)):
            yield f"{name} is {_format(value)}, but observation_space declares the keys {list(space.spaces)}"
            return
        for key, member in space.spaces.items():
            yield from find_mismatches(member, value[key], f"{name}[{key!r}]")
    elif isinstance(space, Tuple):
        if not (isinstance(value, tuple | list | np.ndarray) and len(value) == len(space)):
            yield f"{name} is {_format(value)}, but observation_space declares a tuple of {len(space)}"
            return
        for index, member in enumerate(space.spaces):
            yield from find_mismatches(member, value[index], f"{name}[{index}]")
    elif space.shape is None:  # Such as text, which a wrapper may still convert to numbers.
        return
    elif (array := _to_numeric(value)) is None or _squeeze(array.shape) != _squeeze(space.shape or ()):
        yield f"{name} is {_format(value)}, but observation_space declares the shape {space.shape}"
    elif isinstance(space, Discrete | MultiDiscrete) and not _is_in_range(space, array):
        yield f"{name} is {array.tolist()}, but observation_space declares {space}"


def _copy_info(info: Mapping[str, object], depth: int = 4) -> Info:
    """Copy the arrays and dicts in ``info``, which the env may overwrite, even in the next reset."""
    copy: Info = dict(info)
    for key, value in info.items():
        if isinstance(value, np.ndarray):
            copy[key] = value.copy()
        elif depth and isinstance(value, dict):
            copy[key] = _copy_info(value, depth - 1)
    return copy


def _is_in_range(space: Discrete | MultiDiscrete, value: np.ndarray[Any, Any]) -> bool:
    count = space.n if isinstance(space, Discrete) else space.nvec
    return value.dtype.kind != "f" and bool(((space.start <= value) & (value < space.start + count)).all())


def _squeeze(shape: tuple[int, ...]) -> list[int]:
    return [side for side in shape if side != 1]


def _to_numeric(value: object) -> np.ndarray[Any, Any] | None:
    """Return ``value`` as a numeric array, or None if it is not one."""
    try:
        array = np.asarray(value)
    # A ragged sequence, or a tensor that NumPy cannot read.
    except (ValueError, TypeError, RuntimeError):
        return None
    return array if array.dtype.kind in "biuf" else None


def _format(value: object) -> str:
    if isinstance(value, Mapping):
        return f"a dict with the keys {list(value)!r:.100}"
    if isinstance(value, np.ndarray):
        dtype = "" if value.dtype.kind in "biuf" else f" of {value.dtype}"
        return f"an array of shape {value.shape}{dtype}"
    if isinstance(value, tuple | list):
        return f"a {type(value).__name__} of {len(value)} values"
    return f"{value!r:.60}"


def _iter_layers(env: GymEnv) -> Iterator[GymEnv]:
    """Yield the layers from the outermost wrapper to the unwrapped env."""
    yield env
    if isinstance(env, gymnasium.Wrapper):
        yield from _iter_layers(env.env)


def find_time_limits(env: GymEnv) -> Iterator[TimeLimit[Any, Any]]:
    return (layer for layer in _iter_layers(env) if isinstance(layer, TimeLimit))


def find_owner(env: GymEnv, attribute: str) -> GymEnv:
    """Return the outermost wrapper that has ``attribute``, or else the unwrapped env."""
    *wrappers, unwrapped = _iter_layers(env)
    return next((layer for layer in wrappers if hasattr(layer, attribute)), unwrapped)


def make_gym_env(env_id: str, kwargs: Info, lengthen_to: int = 0) -> GymEnv:
    """Create one env with a ``ContractChecker``, or raise a ``SceneError`` that says why that failed.

    :param lengthen_to: shorter Gymnasium time limits are raised to this number of steps
    """
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*not in the possible render_modes")  # render() reports it.
            env = gymnasium.make(env_id, **{"disable_env_checker": True} | kwargs)
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        raise SceneError(_explain_import_error(env_id, error)) from error
    except gymnasium.error.UnregisteredEnv as error:
        raise SceneError(_explain_unregistered(env_id, error)) from error
    except (gymnasium.error.Error, TypeError) as error:
        if "render_mode" in kwargs and re.search("argument 'render_mode'|takes no arguments", str(error)):
            raise CannotRender(f"{env_id} renders no images: it takes no render_mode.") from error
        raise SceneError(f"Gymnasium cannot make {env_id}: {error}") from error
    for limit in find_time_limits(env):
        if limit._max_episode_steps < lengthen_to:
            limit._max_episode_steps, limit._cached_spec = lengthen_to, None
    return add_contract_checker(env, get_env_name(env_id))


def find_env_spec(env_id: str) -> EnvSpec:
    """Return the spec that is registered under ``env_id``, without creating the env."""
    try:
        return gymnasium.spec(env_id)
    except gymnasium.error.Error as error:
        raise SceneError(_explain_unregistered(env_id, error)) from error


def get_env_name(env_id: str) -> str:
    """Return the env's name for messages, without the hash in the id of an env factory."""
    return re.sub(r"^\w+/(.+)\.[0-9a-f]{8}-v0$", r"The env of \1()", env_id)


def _explain_unregistered(env_id: str, error: Exception) -> str:
    """Return Gymnasium's message, with advice on how to refer to a custom or third-party env."""
    module, _, name = env_id.rpartition(":")
    message = str(error).rstrip(".")
    message += "" if message.endswith("?") else "."
    if module:
        return f'{message} Importing {module} must run gymnasium.register("{name}", entry_point=CLASS).'
    if package := next((package for prefix, package in _PACKAGES.items() if name.startswith(prefix)), None):
        return f"{name} is registered by the package {package}. Install it, and write env={package}:{name}."
    if not isinstance(error, gymnasium.error.NameNotFound | gymnasium.error.NamespaceNotFound):
        return message
    nearby = (path.stem for path in sorted(Path().glob("*.py")) if _may_register(path, name))
    example = "".join(f", such as env={stem}:{name}" for stem in list(nearby)[:1])
    return f"{message} If a module of yours registers it, write env=MODULE:ID{example}."


def _may_register(path: Path, name: str) -> bool:
    """Return whether a source file appears to register the env ``name``."""
    try:
        with path.open("rb") as file:
            source = file.read(2**20)
    except OSError:
        return False
    return b"register" in source and name.encode() in source


def _explain_import_error(env_id: str, error: Exception) -> str:
    module, _, name = env_id.rpartition(":")
    dotted = ".".join(Path(module.removesuffix(".py")).parts).strip("./")
    if dotted != module:
        return f"{module} is a file's name. Give its module: env={dotted}:{name}."
    return f"{env_id} needs a package that is missing. {error}"
