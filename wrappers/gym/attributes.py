"""The parameters of a Gymnasium task are its attributes that hold a number."""

import difflib
from numbers import Integral, Real

import numpy as np

from ..errors import SceneError
from ..parameters import Parameters, drawn
from .contract import GymEnv
from .layers import layer_with


def check_attributes(env: GymEnv, parameters: Parameters, task: str) -> None:
    for name in parameters:
        if not isinstance(getattr(layer_with(env, name), name, None), Real):
            known = [key for key, value in vars(env.unwrapped).items() if isinstance(value, Real)]
            listed = difflib.get_close_matches(name, known, n=1) or [key for key in known if key[0] != "_"]
            raise SceneError(
                f"{task} has no number {name} among its attributes. It has: {', '.join(listed) or 'none'}."
            )


def set_attributes(env: GymEnv, parameters: Parameters, life_seed: int) -> None:
    """A whole number stays an ``int``, where the task has one."""
    for name, value in drawn(parameters, np.random.default_rng([life_seed, 1])).items():
        owner = layer_with(env, name)
        is_whole = isinstance(getattr(owner, name), Integral) and float(value).is_integer()
        setattr(owner, name, int(value) if is_whole else float(value))
