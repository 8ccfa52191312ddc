"""Body of the course's Crawler, and the constraint rows of its joints and contacts.

Units are m, kg and s, in Unity's axes (y up). The torso's frame has x right, y up and z forward. A leg part's
frame has x across the leg, y up and z along the leg.
"""

import math
from typing import NamedTuple

import numpy as np

from ..step import Floats
from .algebra import (
    IDENTITY,
    ZERO,
    Body,
    Quat,
    Vec,
    X,
    Y,
    Z,
    add,
    axis_angle,
    conjugate,
    cross,
    dot,
    inline,
    length,
    load,
    multiply,
    rotate,
    scale,
    spin_from,
    sub,
    subroutine,
)
from .solver import (
    ANGULAR,
    FRICTION,
    FRICTION_COEFFICIENT,
    LINEAR,
    UNBOUNDED,
    Jacobian,
    Rule,
    System,
    add_row,
)

TICK, TICKS_PER_STEP = 0.01333, 5
GROUND_HEIGHT = 0.5
START, TARGET = (0.0, 2.25, 0.0), (1375.0, 4.0, 0.0)

# Bodies: the torso, then each leg's upper and lower part. The ground comes after them, and never moves.
LEGS, TORSO, PARTS, GROUND = 4, 0, 9, 9
LEG_SIGNS = ((1, -1), (-1, -1), (-1, 1), (1, 1))  # of the torso's x and z: rear right, rear left, ...
LEG_FRAMES = tuple(axis_angle(Y, math.atan2(x, z)) for x, z in LEG_SIGNS)
LEG_DROP = 0.15


def _per_part(torso: float, upper: float, lower: float) -> tuple[float, ...]:
    return (torso, *(upper, lower) * LEGS)


MASS = _per_part(1.0, 3.0, 1.0)
RADIUS = _per_part(0.315, 0.15, 0.15)
HALF_LENGTH = _per_part(0.0, 0.816 / 2 - 0.15, 1.326 / 2 - 0.15)  # of the segment between a capsule's caps
# Distances from the torso's center in the start pose.
JOINT_RADIAL = _per_part(0.0, 0.42, 1.20)
ORIGIN_RADIAL = _per_part(0.0, 0.90, 1.98)
CENTER_RADIAL = _per_part(0.0, 0.90, 2.0736)
INERTIA_ALONG = (*_per_part(0.0397, 0.0319, 0.0109), 1e30)
INERTIA_ACROSS = (*_per_part(0.0397, 0.1478, 0.1319), 1e30)
INVERSE_MASSES = np.array([*(1 / mass for mass in MASS), 0.0])

HIP_X = (math.radians(-60), 0.0)  # negative is raised
HIP_Y = (math.radians(-20), math.radians(20))
KNEE = (0.0, math.radians(150))  # positive bends down
LIMIT_MARGIN = 0.1  # rad
SPRING, DAMPER, MAX_FORCE = 40_000.0, 3_000.0, 10_000.0
DRIVE_SOFTNESS = 1 / (TICK * TICK * SPRING + TICK * DAMPER)

# Offsets in a part's motor command, laid out as in the observation. Each value is in [0, 1].
COMMAND_X, COMMAND_Y, STRENGTH, COMMAND_SIZE = 0, 1, 3, 4
# Offsets among a joint's solver slots.
DRIVE, LOCK, LIMIT, ANCHOR, SLOTS_PER_JOINT = 0, 3, 5, 7, 10

CONTACT_GAP = 0.02
RECOVERY = 0.8  # fraction of an overlap that one tick corrects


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
def apply_inverse_inertia(part: int, long_axis: Vec, lever: Vec) -> Vec:
    """Return I⁻¹ lever."""
    return spin_from(lever, long_axis, (INERTIA_ACROSS[part], INERTIA_ALONG[part]))


@inline
def leg_pose(torso: Body, leg: int, radial: float) -> tuple[Vec, Quat]:
    """Return the point at distance ``radial`` along a straight, level leg, and that leg's rotation."""
    frame = multiply(torso.rotation, LEG_FRAMES[leg])
    return add(torso.position, rotate(frame, (0.0, -LEG_DROP, radial))), frame


@inline
def point_along(body: Body, distance: float) -> Vec:
    """Return the point on the body's z axis at ``distance`` from its center of mass."""
    return add(body.position, scale(rotate(body.rotation, Z), distance))


_TORSO_AT_REST = Body(START, axis_angle(Y, math.pi / 2), ZERO, ZERO)  # facing world +x
_LEGS_AT_REST = [
    Body(*leg_pose(_TORSO_AT_REST, leg_of(p), CENTER_RADIAL[p]), ZERO, ZERO) for p in range(1, PARTS)
]
AT_REST = np.array([np.concatenate(body) for body in (_TORSO_AT_REST, *_LEGS_AT_REST)])

# Parts that can collide: all pairs that share no joint.
PAIRS = np.array([(a, b) for a in range(PARTS) for b in range(a + 1, PARTS) if parent_of(b) != a])
# Solver slots, in sweep order: joints, contacts between parts, contacts with the ground.
SLOTS_PER_CONTACT = 3  # the normal and two friction directions
PAIR_SLOTS = (PARTS - 1) * SLOTS_PER_JOINT
GROUND_SLOTS = PAIR_SLOTS + len(PAIRS) * SLOTS_PER_CONTACT
SLOTS = GROUND_SLOTS + 2 * PARTS * SLOTS_PER_CONTACT


class Joint(NamedTuple):
    """Indices and long axes of two bodies that are joined or in contact."""

    parent: int
    child: int
    parent_axis: Vec
    child_axis: Vec


@inline
def angular_jacobian(joint: Joint, axis: Vec) -> Jacobian:
    """Return the Jacobian of the child's angular velocity about ``axis``, relative to the parent's."""
    on_parent = apply_inverse_inertia(joint.parent, joint.parent_axis, axis)
    on_child = apply_inverse_inertia(joint.child, joint.child_axis, axis)
    return Jacobian(joint.parent, joint.child, ZERO, axis, axis, on_parent, on_child)


@inline
def linear_jacobian(joint: Joint, direction: Vec, from_parent: Vec, from_child: Vec) -> Jacobian:
    """Return the Jacobian of the speed at which the bodies separate along ``direction``, at the joint."""
    first, second = cross(from_parent, direction), cross(from_child, direction)
    on_parent = apply_inverse_inertia(joint.parent, joint.parent_axis, first)
    on_child = apply_inverse_inertia(joint.child, joint.child_axis, second)
    return Jacobian(joint.parent, joint.child, direction, first, second, on_parent, on_child)


@inline
def lock_rule(error: float) -> Rule:
    """Return the rule of an equality constraint, which corrects ``error`` in one tick."""
    return Rule(error / TICK, 0.0, -UNBOUNDED, UNBOUNDED, 0.0)


@inline
def limit_rule(gap: float, recovery: float) -> Rule:
    """Return the rule of an inequality constraint.

    An open gap may close in both solver phases. The first also corrects a fraction ``recovery`` of overlap.
    """
    return Rule((gap if gap > 0 else recovery * gap) / TICK, max(gap, 0.0) / TICK, 0.0, UNBOUNDED, 0.0)


@inline
def drive_rule(error: float, strength: float) -> Rule:
    """Return the rule of a spring-damper motor, whose maximum force scales with ``strength``."""
    speed, bound = TICK * SPRING * error * DRIVE_SOFTNESS, MAX_FORCE * strength * TICK
    return Rule(speed, speed, -bound, bound, DRIVE_SOFTNESS)


@inline
def lerp(limits: tuple[float, float], fraction: float) -> float:
    return limits[0] + fraction * (limits[1] - limits[0])


@inline
def add_slerp_drive(
    system: System, slot: int, lane: int, joint: Joint, target: Quat, actual: Quat, strength: float
) -> None:
    """Add the three rows of a motor that turns the child toward the ``target`` rotation.

    The error is the vector part of the rotation from target to actual, and J is its exact derivative.
    """
    error = multiply(conjugate(target), actual)
    sign = math.copysign(1.0, error[3])
    for index, unit in enumerate((X, Y, Z)):
        axis = rotate(target, scale(add(scale(unit, error[3]), cross(error[:3], unit)), sign / 2))
        jacobian = angular_jacobian(joint, axis)
        add_row(system, slot + index, lane, ANGULAR, jacobian, drive_rule(sign * error[index], strength))


@inline
def add_limit(
    system: System, slot: int, lane: int, joint: Joint, axis: Vec, angle: float, limits: tuple[float, float]
) -> None:
    """Add a row for the nearer joint limit, if the angle is close to it.

    One row serves both limits, since no range is so narrow that both are close.
    """
    below, above = angle - limits[0], limits[1] - angle
    if min(below, above) < LIMIT_MARGIN:
        inward = scale(axis, 1.0 if below < above else -1.0)
        jacobian = angular_jacobian(joint, inward)
        add_row(system, slot, lane, ANGULAR, jacobian, limit_rule(min(below, above), 1.0))


@subroutine
def add_joint(system: System, lane: int, bodies: Floats, part: int, command: Floats, slerp: bool) -> None:
    """Add the rows of the joint between ``part`` and its parent.

    The joint's x axis is the parent's, and a hip's y axis is the leg's.
    """
    hip, parent_part, slot = is_upper(part), parent_of(part), (part - 1) * SLOTS_PER_JOINT
    parent, child, radial = load(bodies[parent_part]), load(bodies[part]), JOINT_RADIAL[part]
    if hip:
        anchor, frame = leg_pose(parent, leg_of(part), radial)
    else:
        anchor, frame = point_along(parent, radial - CENTER_RADIAL[parent_part]), parent.rotation
    hinge, parent_y, parent_z = rotate(frame, X), rotate(frame, Y), rotate(frame, Z)
    child_x = rotate(child.rotation, X)
    child_y = rotate(child.rotation, Y)
    child_z = rotate(child.rotation, Z)
    joint = Joint(parent_part, part, parent_z, child_z)

    x_limits = HIP_X if hip else KNEE
    x_angle = math.atan2(dot(child_y, parent_z), dot(child_y, parent_y))
    x_angle += 2 * math.pi * (x_angle < (x_limits[0] + x_limits[1]) / 2 - math.pi)  # a knee bent past 180°
    y_angle = math.atan2(dot(hinge, child_z), dot(hinge, child_x)) if hip else 0.0
    x_target = lerp(x_limits, command[COMMAND_X])
    y_target = lerp(HIP_Y, command[COMMAND_Y]) if hip else 0.0
    strength = command[STRENGTH]

    # Motor
    if slerp:
        target = multiply(frame, multiply(axis_angle(X, x_target), axis_angle(Y, y_target)))
        add_slerp_drive(system, slot + DRIVE, lane, joint, target, child.rotation, strength)
    else:
        jacobian = angular_jacobian(joint, hinge)
        add_row(system, slot + DRIVE, lane, ANGULAR, jacobian, drive_rule(x_angle - x_target, strength))
        if hip:
            rule = drive_rule(y_angle - y_target, strength)
            add_row(system, slot + DRIVE + 1, lane, ANGULAR, angular_jacobian(joint, child_y), rule)
    # Locked axes and angle limits: a hip turns about x and y, and a knee about x only.
    jacobian = angular_jacobian(joint, cross(child_y, hinge))
    add_row(system, slot + LOCK, lane, ANGULAR, jacobian, lock_rule(dot(hinge, child_y)))
    add_limit(system, slot + LIMIT, lane, joint, hinge, x_angle, x_limits)
    if hip:
        add_limit(system, slot + LIMIT + 1, lane, joint, child_y, y_angle, HIP_Y)
    else:
        rule = lock_rule(dot(hinge, child_z))
        add_row(system, slot + LOCK + 1, lane, ANGULAR, angular_jacobian(joint, cross(child_z, hinge)), rule)
    # Keep the end of the child at the anchor.
    gap = sub(point_along(child, radial - CENTER_RADIAL[part]), anchor)
    for index, axis in enumerate((child_x, child_y, child_z)):
        jacobian = linear_jacobian(joint, axis, sub(anchor, parent.position), sub(anchor, child.position))
        add_row(system, slot + ANCHOR + index, lane, LINEAR, jacobian, lock_rule(dot(gap, axis)))


@inline
def velocity_at(body: Body, point: Vec) -> Vec:
    return add(body.velocity, cross(body.spin, sub(point, body.position)))


@subroutine
def add_contact(
    system: System,
    slot: int,
    lane: int,
    parts: tuple[int, int],
    bodies: tuple[Body, Body],
    point: Vec,
    normal: Vec,
    gap: float,
) -> None:
    """Add a contact's normal row and two friction rows, the first of them along the sliding direction.

    ``normal`` points from the first body to the second.
    """
    first, second = bodies
    pair = Joint(parts[0], parts[1], rotate(first.rotation, Z), rotate(second.rotation, Z))
    arms = sub(point, first.position), sub(point, second.position)
    add_row(system, slot, lane, LINEAR, linear_jacobian(pair, normal, *arms), limit_rule(gap, RECOVERY))
    relative = sub(velocity_at(second, point), velocity_at(first, point))
    sliding = sub(relative, scale(normal, dot(relative, normal)))
    if length(sliding) < 1e-6:  # Without sliding, any tangent will do.
        sliding = cross(normal, X if abs(normal[0]) < 0.7 else Y)
    sliding = scale(sliding, 1 / length(sliding))
    rule = Rule(0.0, 0.0, -FRICTION_COEFFICIENT, FRICTION_COEFFICIENT, 0.0)
    add_row(system, slot + 1, lane, FRICTION, linear_jacobian(pair, sliding, *arms), rule)
    add_row(system, slot + 2, lane, FRICTION, linear_jacobian(pair, cross(normal, sliding), *arms), rule)


@inline
def closest_points(a: Body, a_half: float, b: Body, b_half: float) -> tuple[Vec, Vec]:
    """Return the closest points on the center segments of two capsules, given their half lengths."""
    a_axis, b_axis, offset = rotate(a.rotation, Z), rotate(b.rotation, Z), sub(b.position, a.position)
    cosine, on_a, on_b = dot(a_axis, b_axis), dot(offset, a_axis), dot(offset, b_axis)
    s = min(max((on_a - cosine * on_b) / max(1 - cosine * cosine, 1e-9), -a_half), a_half)
    t = min(max(s * cosine - on_b, -b_half), b_half)
    s = min(max(t * cosine + on_a, -a_half), a_half)
    return add(a.position, scale(a_axis, s)), add(b.position, scale(b_axis, t))


@subroutine
def add_part_contacts(system: System, lane: int, bodies: Floats) -> None:
    """Add the contacts between one crawler's parts."""
    for index in range(len(PAIRS)):
        a, b = PAIRS[index, 0], PAIRS[index, 1]
        first, second, radii = load(bodies[a]), load(bodies[b]), RADIUS[a] + RADIUS[b]
        center_distance = length(sub(second.position, first.position))
        if center_distance > HALF_LENGTH[a] + HALF_LENGTH[b] + radii + CONTACT_GAP:
            continue
        on_first, on_second = closest_points(first, HALF_LENGTH[a], second, HALF_LENGTH[b])
        distance = length(sub(on_second, on_first))
        if distance - radii < CONTACT_GAP:
            normal = scale(sub(on_second, on_first), 1 / distance) if distance > 1e-9 else Y
            point, slot = add(on_first, scale(normal, RADIUS[a])), PAIR_SLOTS + index * SLOTS_PER_CONTACT
            add_contact(system, slot, lane, (a, b), (first, second), point, normal, distance - radii)


@subroutine
def add_ground_contacts(system: System, lane: int, bodies: Floats, part: int) -> bool:
    """Add the ground contacts of a sphere or of a capsule's two ends. Return whether the part touches."""
    body, touches = load(bodies[part]), False
    for end in range(2 if HALF_LENGTH[part] else 1):
        point = sub(point_along(body, (2 * end - 1) * HALF_LENGTH[part]), scale(Y, RADIUS[part]))
        gap = point[1] - GROUND_HEIGHT
        if gap < CONTACT_GAP:
            slot = GROUND_SLOTS + (2 * part + end) * SLOTS_PER_CONTACT
            ground = Body(point, IDENTITY, ZERO, ZERO)
            add_contact(system, slot, lane, (GROUND, part), (ground, body), point, Y, gap)
            touches = True
    return touches
