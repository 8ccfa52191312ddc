"""Physics of the course's Reacher: two limbs on universal joints, and a circling goal.

Units are m, kg and s, in Unity's axes (y up), relative to the arm's base. Contacts are left out.
"""

import math
from typing import NamedTuple

import numpy as np

from ..step import Floats
from .algebra import (
    ZERO,
    Body,
    Vec,
    X,
    Y,
    Z,
    accelerate,
    add,
    cross,
    dot,
    inline,
    kernel,
    length,
    load,
    move,
    put,
    rotate,
    scale,
    spin_from,
    store,
    sub,
    vec_at,
)

TICK = 0.02
TICKS_PER_STEP = 4
MAX_TORQUE = 150.0
MAX_SPIN = 7.0  # rad/s, before the joints act
REWARD_PER_TICK = 0.01
GOAL_ORBIT, GOAL_HEIGHT = 8.0, -1.0

# Each limb has a mass of 1. Lengths run along its local y, from its origin.
UPPER_INERTIA = (2.750735, 0.122059)  # across, along
LOWER_INERTIA = (3.858919, 0.256818)
LOWER_CENTER = 1.454545
HAND, HAND_RADIUS = 3.0, 1.0
SHOULDER_ON_UPPER, ELBOW_ON_UPPER, ELBOW_ON_LOWER = -4.02, 3.0, -3.0
SHOULDER = (0.0, 0.02, 0.0)

HANGING = (1.0, 0.0, 0.0, -4.371139e-08)
UPPER_AT_REST = Body((0.0, -4.0, 0.0), HANGING, ZERO, ZERO)
LOWER_AT_REST = Body((0.0, -10.0 - LOWER_CENTER, 0.0), HANGING, ZERO, ZERO)

UPPER, LOWER = 0, 1
ANGLE, SPEED = 0, 1  # of the goal: degrees, and degrees per tick

OBS_UPPER, OBS_LOWER, OBS_GOAL, OBS_HAND, OBS_SPEED, OBSERVATION_SIZE = 0, 13, 26, 29, 32, 33
OBS_ROTATION, OBS_SPIN, OBS_VELOCITY = 3, 7, 10  # within a limb's block, after its origin
ACTION_SIZE = 4

# A value per constraint row: the shoulder's gap (3) and lock (1), then the elbow's.
Rows = tuple[float, ...]
ROWS = 8
SHOULDER_GAP, SHOULDER_LOCK, ELBOW_GAP, ELBOW_LOCK = 0, 3, 4, 7
UNIT = tuple(tuple(float(row == column) for column in range(ROWS)) for row in range(ROWS))


class Joints(NamedTuple):
    """Geometry that determines the Jacobian J: the limbs' long axes and each joint's locked axis."""

    upper: Vec
    lower: Vec
    shoulder_lock: Vec
    elbow_lock: Vec


class Motion(NamedTuple):
    """Linear and angular velocities of both limbs."""

    upper_velocity: Vec
    upper_spin: Vec
    lower_velocity: Vec
    lower_spin: Vec


@inline
def get_levers(joints: Joints) -> tuple[Vec, Vec, Vec]:
    """Return the lever arms from the centers of mass to the shoulder, and to the elbow on each limb."""
    return (
        scale(joints.upper, SHOULDER_ON_UPPER),
        scale(joints.upper, ELBOW_ON_UPPER),
        scale(joints.lower, ELBOW_ON_LOWER - LOWER_CENTER),
    )


@inline
def measure_joints(upper: Body, lower: Body) -> tuple[Joints, Rows]:
    """Return the joints' geometry and their constraint errors C."""
    upper_x, upper_z = rotate(upper.rotation, X), rotate(upper.rotation, Z)
    lower_z = rotate(lower.rotation, Z)
    joints = Joints(
        rotate(upper.rotation, Y), rotate(lower.rotation, Y), cross(upper_z, X), cross(lower_z, upper_x)
    )
    to_shoulder, to_elbow, lower_to_elbow = get_levers(joints)
    shoulder = sub(add(upper.position, to_shoulder), SHOULDER)
    elbow = sub(add(lower.position, lower_to_elbow), add(upper.position, to_elbow))
    return joints, (*shoulder, dot(upper_z, X), *elbow, dot(lower_z, upper_x))


@inline
def error_rates(joints: Joints, motion: Motion) -> Rows:
    """Return J v, the time derivative of the constraint errors."""
    to_shoulder, to_elbow, lower_to_elbow = get_levers(joints)
    shoulder = add(motion.upper_velocity, cross(motion.upper_spin, to_shoulder))
    elbow = sub(
        add(motion.lower_velocity, cross(motion.lower_spin, lower_to_elbow)),
        add(motion.upper_velocity, cross(motion.upper_spin, to_elbow)),
    )
    elbow_twist = dot(sub(motion.lower_spin, motion.upper_spin), joints.elbow_lock)
    return (*shoulder, dot(motion.upper_spin, joints.shoulder_lock), *elbow, elbow_twist)


@inline
def apply_impulses(joints: Joints, motion: Motion, impulses: Rows | Floats) -> Motion:
    """Return v + M⁻¹ Jᵀ impulses."""
    to_shoulder, to_elbow, lower_to_elbow = get_levers(joints)
    shoulder, elbow = vec_at(impulses, SHOULDER_GAP), vec_at(impulses, ELBOW_GAP)
    elbow_twist = scale(joints.elbow_lock, impulses[ELBOW_LOCK])
    on_upper = sub(
        add(cross(to_shoulder, shoulder), scale(joints.shoulder_lock, impulses[SHOULDER_LOCK])),
        add(cross(to_elbow, elbow), elbow_twist),
    )
    on_lower = add(cross(lower_to_elbow, elbow), elbow_twist)
    return Motion(
        add(motion.upper_velocity, sub(shoulder, elbow)),
        add(motion.upper_spin, spin_from(on_upper, joints.upper, UPPER_INERTIA)),
        add(motion.lower_velocity, elbow),
        add(motion.lower_spin, spin_from(on_lower, joints.lower, LOWER_INERTIA)),
    )


@inline
def unit_response(joints: Joints, impulses: Rows) -> Rows:
    """Return J M⁻¹ Jᵀ impulses, which for a unit impulse is one column of that matrix."""
    return error_rates(joints, apply_impulses(joints, Motion(ZERO, ZERO, ZERO, ZERO), impulses))


@inline
def invert_response(joints: Joints, matrix: Floats) -> None:
    """Write the inverse of J M⁻¹ Jᵀ into the flat ``matrix``, by Gauss-Jordan elimination.

    The matrix is positive definite, so it needs no pivoting.
    """
    # Unrolled, so that the compiler folds the zeros of each unit impulse away.
    put(matrix, 0 * ROWS, unit_response(joints, UNIT[0]))
    put(matrix, 1 * ROWS, unit_response(joints, UNIT[1]))
    put(matrix, 2 * ROWS, unit_response(joints, UNIT[2]))
    put(matrix, 3 * ROWS, unit_response(joints, UNIT[3]))
    put(matrix, 4 * ROWS, unit_response(joints, UNIT[4]))
    put(matrix, 5 * ROWS, unit_response(joints, UNIT[5]))
    put(matrix, 6 * ROWS, unit_response(joints, UNIT[6]))
    put(matrix, 7 * ROWS, unit_response(joints, UNIT[7]))
    # Also unrolled: with constant indices, the matrix stays in registers.
    _eliminate(matrix, 0)
    _eliminate(matrix, 1)
    _eliminate(matrix, 2)
    _eliminate(matrix, 3)
    _eliminate(matrix, 4)
    _eliminate(matrix, 5)
    _eliminate(matrix, 6)
    _eliminate(matrix, 7)


@inline
def _eliminate(matrix: Floats, pivot: int) -> None:
    inverse = 1 / matrix[pivot * ROWS + pivot]
    matrix[pivot * ROWS + pivot] = 1.0
    for column in range(ROWS):
        matrix[pivot * ROWS + column] *= inverse
    for row in range(ROWS):
        if row != pivot:
            factor = matrix[row * ROWS + pivot]
            matrix[row * ROWS + pivot] = 0.0
            for column in range(ROWS):
                matrix[row * ROWS + column] -= factor * matrix[pivot * ROWS + column]


@inline
def constrain(
    joints: Joints, motion: Motion, errors: Rows, gain: float, inverse: Floats, impulses: Floats
) -> Motion:
    """Return the motion after the impulses that give J v = -gain C."""
    rates = error_rates(joints, motion)
    for row in range(ROWS):
        total = 0.0
        for column in range(ROWS):
            total -= inverse[row * ROWS + column] * (rates[column] + gain * errors[column])
        impulses[row] = total
    return apply_impulses(joints, motion, impulses)


@inline
def goal_position(degrees: float) -> Vec:
    angle = math.radians(degrees)
    return GOAL_ORBIT * math.sin(angle), GOAL_HEIGHT, GOAL_ORBIT * math.cos(angle)


@inline
def point_on_lower(lower: Body, distance: float) -> Vec:
    """Return the point on the lower limb's axis at ``distance`` from its origin."""
    return add(lower.position, scale(rotate(lower.rotation, Y), distance - LOWER_CENTER))


@inline
def in_goal(lower: Body, degrees: float, goal_size: float) -> bool:
    """Return whether the hand overlaps the goal."""
    return length(sub(point_on_lower(lower, HAND), goal_position(degrees))) <= goal_size / 2 + HAND_RADIUS


@inline
def tick(upper: Body, lower: Body, action: Floats, inverse: Floats, impulses: Floats) -> tuple[Body, Body]:
    """Advance one arm by one physics tick. ``inverse`` and ``impulses`` are scratch arrays."""
    joints, errors = measure_joints(upper, lower)
    on_upper = scale((action[0], 0.0, action[1]), MAX_TORQUE * TICK)
    on_lower = scale((action[2], 0.0, action[3]), MAX_TORQUE * TICK)
    upper = accelerate(upper, spin_from(on_upper, joints.upper, UPPER_INERTIA), MAX_SPIN, TICK)
    lower = accelerate(lower, spin_from(on_lower, joints.lower, LOWER_INERTIA), MAX_SPIN, TICK)
    invert_response(joints, inverse)
    free = Motion(upper.velocity, upper.spin, lower.velocity, lower.spin)
    # The limbs move at velocities that correct the joint errors, but keep those without the correction.
    moving = constrain(joints, free, errors, 1 / TICK, inverse, impulses)
    settled = constrain(joints, free, errors, 0.0, inverse, impulses)
    upper = Body(upper.position, upper.rotation, settled.upper_spin, settled.upper_velocity)
    lower = Body(lower.position, lower.rotation, settled.lower_spin, settled.lower_velocity)
    return (
        move(upper, moving.upper_velocity, moving.upper_spin, TICK),
        move(lower, moving.lower_velocity, moving.lower_spin, TICK),
    )


@kernel
def step(limbs: Floats, goals: Floats, actions: Floats, goal_size: float, rewards: Floats) -> None:
    """Advance every arm by one env step. Actions must be in [-1, 1]."""
    inverse, impulses = np.empty(ROWS * ROWS), np.empty(ROWS)
    for arm in range(len(limbs)):
        upper, lower = load(limbs[arm, UPPER]), load(limbs[arm, LOWER])
        hits = 0
        for _ in range(TICKS_PER_STEP):
            goals[arm, ANGLE] += goals[arm, SPEED]
            hits += in_goal(lower, goals[arm, ANGLE], goal_size)
            upper, lower = tick(upper, lower, actions[arm], inverse, impulses)
        rewards[arm] = hits * REWARD_PER_TICK
        store(limbs[arm, UPPER], upper)
        store(limbs[arm, LOWER], lower)


@kernel
def observe(limbs: Floats, goals: Floats, obs: Floats) -> None:
    """Write the observations into ``obs``, in the player's layout."""
    for arm in range(len(limbs)):
        upper, lower = load(limbs[arm, UPPER]), load(limbs[arm, LOWER])
        put(obs[arm], OBS_UPPER, upper.position + upper.rotation + upper.spin + upper.velocity)
        put(obs[arm], OBS_LOWER, point_on_lower(lower, 0.0) + lower.rotation + lower.spin + lower.velocity)
        put(obs[arm], OBS_GOAL, goal_position(goals[arm, ANGLE]))
        put(obs[arm], OBS_HAND, Y)  # The player sends the hand's local position, which never changes.
        obs[arm, OBS_SPEED] = goals[arm, SPEED]
