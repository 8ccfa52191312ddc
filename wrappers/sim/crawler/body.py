"""This module holds the parts of the course's Crawler. Unity's axes (y up), in m, kg and s.

The torso's frame has x right, y up and z forward. A leg part's has x across, y up and z along the leg.
"""

import math

import numpy as np

from ..algebra import ZERO, Quat, Vec, Y, Z, about, add, inline, multiply, rotate, scale
from ..rigid import Body, spin_from

TICK, TICKS_PER_STEP = 0.01333, 5
GROUND_HEIGHT = 0.5
START, TARGET = (0.0, 2.25, 0.0), (1375.0, 4.0, 0.0)

# Bodies: the torso, then each leg's upper and lower part. The ground comes after them, and never moves.
LEGS, TORSO, PARTS, GROUND = 4, 0, 9, 9
LEG_SIGNS = ((1, -1), (-1, -1), (-1, 1), (1, 1))  # of the torso's x and z: rear right, rear left, ...
LEG_FRAMES = tuple(about(Y, math.atan2(x, z)) for x, z in LEG_SIGNS)
LEG_DROP = 0.15


def _per_part(torso: float, upper: float, lower: float) -> tuple[float, ...]:
    return (torso, *(upper, lower) * LEGS)


MASS = _per_part(1.0, 3.0, 1.0)
RADIUS = _per_part(0.315, 0.15, 0.15)
HALF_LENGTH = _per_part(0.0, 0.816 / 2 - 0.15, 1.326 / 2 - 0.15)  # of the segment between a capsule's caps
# Distances from the torso's centre in the start pose.
JOINT_RADIAL = _per_part(0.0, 0.42, 1.20)
ORIGIN_RADIAL = _per_part(0.0, 0.90, 1.98)
CENTRE_RADIAL = _per_part(0.0, 0.90, 2.0736)
INERTIA_ALONG = (*_per_part(0.0397, 0.0319, 0.0109), 1e30)
INERTIA_ACROSS = (*_per_part(0.0397, 0.1478, 0.1319), 1e30)
INVERSE_MASSES = np.array([*(1 / mass for mass in MASS), 0.0])


@inline
def is_upper(part: int) -> bool:
    return part % 2 == 1


@inline
def leg_of(part: int) -> int:
    return (part - 1) // 2


@inline
def parent_of(part: int) -> int:
    return TORSO if is_upper(part) else part - 1


@inline
def response(part: int, long_axis: Vec, lever: Vec) -> Vec:
    """Return I⁻¹ lever."""
    return spin_from(lever, long_axis, (INERTIA_ACROSS[part], INERTIA_ALONG[part]))


@inline
def on_torso(torso: Body, leg: int, radial: float) -> tuple[Vec, Quat]:
    """Return the point at this distance along a straight, level leg, and that leg's frame."""
    frame = multiply(torso.rotation, LEG_FRAMES[leg])
    return add(torso.position, rotate(frame, (0.0, -LEG_DROP, radial))), frame


@inline
def along(body: Body, distance: float) -> Vec:
    return add(body.position, scale(rotate(body.rotation, Z), distance))


_TORSO_AT_REST = Body(START, about(Y, math.pi / 2), ZERO, ZERO)  # facing world +x
_LEGS_AT_REST = [
    Body(*on_torso(_TORSO_AT_REST, leg_of(p), CENTRE_RADIAL[p]), ZERO, ZERO) for p in range(1, PARTS)
]
AT_REST = np.array([np.concatenate(body) for body in (_TORSO_AT_REST, *_LEGS_AT_REST)])
