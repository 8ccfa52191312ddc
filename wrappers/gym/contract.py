"""This module holds an env to Gymnasium's contract, and names a breach in one line."""

import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Dict, Discrete, MultiDiscrete, Space, Tuple
from gymnasium.wrappers import OrderEnforcing, TimeLimit

from ..errors import SceneError
from ..types import Info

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
