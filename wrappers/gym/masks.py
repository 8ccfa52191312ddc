"""A Gymnasium task gives its masks as sb3-contrib asks for them, by a method ``action_masks``."""

from collections.abc import Sequence

import numpy as np
from gymnasium.spaces import Box

from ..masks import usable
from ..types import Flags
from .contract import GymEnv, breach
from .layers import layer_with


def has_masks(env: GymEnv) -> bool:
    """Masks do not hold behind a wrapper that has other actions."""
    owner = layer_with(env, "action_masks")
    is_offered = callable(getattr(owner, "action_masks", None))
    return is_offered and not isinstance(env.action_space, Box) and owner.action_space == env.action_space


def masks_of(envs: Sequence[GymEnv], branches: Sequence[int], name: str) -> Flags:
    rows = [np.hstack(list(env.get_wrapper_attr("action_masks")())).astype(bool) for env in envs]
    if misfits := [len(row) for row in rows if len(row) != sum(branches)]:
        raise breach(name, f"action_masks() gives {misfits[0]} values for {sum(branches)} choices")
    return usable(np.array(rows), branches)
