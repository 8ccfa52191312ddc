"""This module holds the constraint rows of the Crawler's hips and knees."""

import math
from typing import NamedTuple

from ...types import Floats
from ..algebra import (
    ZERO,
    Quat,
    Vec,
    X,
    Y,
    Z,
    about,
    add,
    conjugate,
    cross,
    dot,
    inline,
    multiply,
    rotate,
    scale,
    sub,
    subroutine,
)  # fmt: skip
from ..rigid import load
from ..solver import ANGULAR, LINEAR, UNBOUNDED, Jacobian, Rule, System, add_row
from . import body as crawler
from .body import TICK

HIP_X = (math.radians(-60), 0.0)  # negative is raised
HIP_Y = (math.radians(-20), math.radians(20))
KNEE = (0.0, math.radians(150))  # positive bends down
LIMIT_MARGIN = 0.1  # rad
SPRING, DAMPER, MAX_FORCE = 40_000.0, 3_000.0, 10_000.0
DRIVE_SOFTNESS = 1 / (TICK * TICK * SPRING + TICK * DAMPER)

COMMAND_X, COMMAND_Y, STRENGTH, COMMAND_SIZE = 0, 1, 3, 4  # a part's command, each in [0, 1], as observed
DRIVE, LOCK, LIMIT, ANCHOR, SLOTS_PER_JOINT = 0, 3, 5, 7, 10


class Joint(NamedTuple):
    parent: int
    child: int
    parent_axis: Vec
    child_axis: Vec


@inline
def turning(joint: Joint, axis: Vec) -> Jacobian:
    """Return the Jacobian of the child's spin against its parent's, about ``axis``."""
    on_parent = crawler.response(joint.parent, joint.parent_axis, axis)
    on_child = crawler.response(joint.child, joint.child_axis, axis)
    return Jacobian(joint.parent, joint.child, ZERO, axis, axis, on_parent, on_child)


@inline
def parting(joint: Joint, direction: Vec, from_parent: Vec, from_child: Vec) -> Jacobian:
    """Return the Jacobian of the speed at which child and parent part along ``direction``, at their joint."""
    first, second = cross(from_parent, direction), cross(from_child, direction)
    on_parent = crawler.response(joint.parent, joint.parent_axis, first)
    on_child = crawler.response(joint.child, joint.child_axis, second)
    return Jacobian(joint.parent, joint.child, direction, first, second, on_parent, on_child)


@inline
def held(error: float) -> Rule:
    return Rule(error / TICK, 0.0, -UNBOUNDED, UNBOUNDED, 0.0)


@inline
def one_sided(gap: float, recovery: float) -> Rule:
    """An open gap may close in both phases; ``recovery`` of an overlap is undone in the first."""
    return Rule((gap if gap > 0 else recovery * gap) / TICK, max(gap, 0.0) / TICK, 0.0, UNBOUNDED, 0.0)


@inline
def driven(error: float, strength: float) -> Rule:
    speed, bound = TICK * SPRING * error * DRIVE_SOFTNESS, MAX_FORCE * strength * TICK
    return Rule(speed, speed, -bound, bound, DRIVE_SOFTNESS)


@inline
def within(limits: tuple[float, float], share: float) -> float:
    return limits[0] + share * (limits[1] - limits[0])


@inline
def add_slerp_drive(
    system: System, slot: int, lane: int, joint: Joint, target: Quat, actual: Quat, strength: float
) -> None:
    """The error is the vector part of the rotation from target to actual, and J its exact derivative."""
    error = multiply(conjugate(target), actual)
    sign = math.copysign(1.0, error[3])
    for index, unit in enumerate((X, Y, Z)):
        axis = rotate(target, scale(add(scale(unit, error[3]), cross(error[:3], unit)), sign / 2))
        add_row(
            system, slot + index, lane, ANGULAR, turning(joint, axis), driven(sign * error[index], strength)
        )


@inline
def add_limit(
    system: System, slot: int, lane: int, joint: Joint, axis: Vec, angle: float, limits: tuple[float, float]
) -> None:
    """One row serves both ends, since no range is so narrow that both are near."""
    below, above = angle - limits[0], limits[1] - angle
    if min(below, above) < LIMIT_MARGIN:
        inwards = scale(axis, 1.0 if below < above else -1.0)
        add_row(system, slot, lane, ANGULAR, turning(joint, inwards), one_sided(min(below, above), 1.0))


@subroutine
def add_joint(system: System, lane: int, bodies: Floats, part: int, command: Floats, slerp: bool) -> None:
    """The rows of the joint above ``part``. Its x axis is the parent's, and a hip's y axis the leg's."""
    hip, above, slot = crawler.is_upper(part), crawler.parent_of(part), (part - 1) * SLOTS_PER_JOINT
    parent, child, radial = load(bodies[above]), load(bodies[part]), crawler.JOINT_RADIAL[part]
    if hip:
        anchor, frame = crawler.on_torso(parent, crawler.leg_of(part), radial)
    else:
        anchor, frame = crawler.along(parent, radial - crawler.CENTRE_RADIAL[above]), parent.rotation
    hinge, parent_y, parent_z = rotate(frame, X), rotate(frame, Y), rotate(frame, Z)
    child_x, child_y, child_z = (
        rotate(child.rotation, X),
        rotate(child.rotation, Y),
        rotate(child.rotation, Z),
    )
    joint = Joint(above, part, parent_z, child_z)

    x_limits = HIP_X if hip else KNEE
    x_angle = math.atan2(dot(child_y, parent_z), dot(child_y, parent_y))
    x_angle += 2 * math.pi * (x_angle < (x_limits[0] + x_limits[1]) / 2 - math.pi)  # a knee bent past 180°
    y_angle = math.atan2(dot(hinge, child_z), dot(hinge, child_x)) if hip else 0.0
    x_target, y_target = (
        within(x_limits, command[COMMAND_X]),
        within(HIP_Y, command[COMMAND_Y]) if hip else 0.0,
    )
    strength = command[STRENGTH]

    if slerp:
        target = multiply(frame, multiply(about(X, x_target), about(Y, y_target)))
        add_slerp_drive(system, slot + DRIVE, lane, joint, target, child.rotation, strength)
    else:
        add_row(
            system, slot + DRIVE, lane, ANGULAR, turning(joint, hinge), driven(x_angle - x_target, strength)
        )
        if hip:
            rule = driven(y_angle - y_target, strength)
            add_row(system, slot + DRIVE + 1, lane, ANGULAR, turning(joint, child_y), rule)
    add_row(
        system, slot + LOCK, lane, ANGULAR, turning(joint, cross(child_y, hinge)), held(dot(hinge, child_y))
    )
    add_limit(system, slot + LIMIT, lane, joint, hinge, x_angle, x_limits)
    if hip:
        add_limit(system, slot + LIMIT + 1, lane, joint, child_y, y_angle, HIP_Y)
    else:
        rule = held(dot(hinge, child_z))
        add_row(system, slot + LOCK + 1, lane, ANGULAR, turning(joint, cross(child_z, hinge)), rule)
    gap = sub(crawler.along(child, radial - crawler.CENTRE_RADIAL[part]), anchor)
    for index, axis in enumerate((child_x, child_y, child_z)):
        jacobian = parting(joint, axis, sub(anchor, parent.position), sub(anchor, child.position))
        add_row(system, slot + ANCHOR + index, lane, LINEAR, jacobian, held(dot(gap, axis)))
