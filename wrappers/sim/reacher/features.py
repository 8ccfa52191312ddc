"""These inputs are derived from Reacher's observation, which does not hold the hand's position."""

import math
from typing import Any

import numpy as np

from ...types import Floats
from ..algebra import Row, Y, add, cross, inline, kernel, quat_at, rotate, scale, sub, vec_at
from . import physics as arm

COUNT = 12


@inline
def _derive(obs: Row) -> tuple[float, ...]:
    """``obs[i]`` is a number under Numba, and a column of a batch under torch."""
    axis = rotate(quat_at(obs, arm.OBS_LOWER + arm.OBS_ROTATION), Y)
    hand = add(vec_at(obs, arm.OBS_LOWER), scale(axis, arm.HAND))
    lever = scale(axis, arm.HAND - arm.LOWER_CENTRE)
    spin = vec_at(obs, arm.OBS_LOWER + arm.OBS_SPIN)
    hand_velocity = add(vec_at(obs, arm.OBS_LOWER + arm.OBS_VELOCITY), cross(spin, lever))
    goal = vec_at(obs, arm.OBS_GOAL)
    goal_velocity = cross(scale(Y, obs[arm.OBS_SPEED] * (math.pi / 180 / arm.TICK)), goal)
    return axis + sub(goal, hand) + goal_velocity + sub(goal_velocity, hand_velocity)


@kernel
def _append(obs: Floats, out: Floats) -> None:
    for agent in range(len(obs)):
        for index in range(arm.OBSERVATION_SIZE):
            out[agent, index] = obs[agent, index]
        for index, value in enumerate(_derive(obs[agent])):
            out[agent, arm.OBSERVATION_SIZE + index] = value


class ReacherFeatures:
    """This appends the lower limb's axis, goal minus hand, the goal's velocity, and that minus the hand's."""

    count = COUNT
    frame_size = arm.OBSERVATION_SIZE
    derive: Any = staticmethod(_derive)

    def __call__(self, obs: Floats) -> Floats:
        """A row may be a stack of observations. The features are then those of the newest, its last."""
        size = self.frame_size
        if obs.ndim != 2 or obs.shape[1] < size or obs.shape[1] % size:
            raise ValueError(f"Expected a batch of Reacher's observations, got the shape {obs.shape}.")
        if obs.shape[1] > size:
            return np.concatenate([obs[:, :-size], self(obs[:, -size:])], axis=1, dtype=np.float32)
        out = np.empty((len(obs), size + COUNT), np.float32)
        _append(obs.astype(np.float64), out)
        return out
