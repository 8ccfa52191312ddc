"""This module holds the constraint rows of the Crawler's contacts: between its parts, and with the ground."""

import numpy as np

from ...types import Floats
from ..algebra import (
    IDENTITY,
    ZERO,
    Vec,
    X,
    Y,
    Z,
    add,
    cross,
    dot,
    inline,
    length,
    rotate,
    scale,
    sub,
    subroutine,
)
from ..rigid import Body, load
from ..solver import FRICTION, FRICTION_COEFFICIENT, LINEAR, Rule, System, add_row
from . import body as crawler
from .body import GROUND, HALF_LENGTH, PARTS, RADIUS
from .joints import SLOTS_PER_JOINT, Joint, one_sided, parting

CONTACT_GAP = 0.02
RECOVERY = 0.8  # One tick undoes this share of an overlap.

PAIRS = np.array([(a, b) for a in range(PARTS) for b in range(a + 1, PARTS) if crawler.parent_of(b) != a])
SLOTS_PER_CONTACT = 3
PAIR_SLOTS = (PARTS - 1) * SLOTS_PER_JOINT
GROUND_SLOTS = PAIR_SLOTS + len(PAIRS) * SLOTS_PER_CONTACT
SLOTS = GROUND_SLOTS + 2 * PARTS * SLOTS_PER_CONTACT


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
    """``normal`` points from the first body to the second. Friction's first row follows their sliding."""
    first, second = bodies
    pair = Joint(parts[0], parts[1], rotate(first.rotation, Z), rotate(second.rotation, Z))
    arms = sub(point, first.position), sub(point, second.position)
    add_row(system, slot, lane, LINEAR, parting(pair, normal, *arms), one_sided(gap, RECOVERY))
    relative = sub(velocity_at(second, point), velocity_at(first, point))
    sliding = sub(relative, scale(normal, dot(relative, normal)))
    if length(sliding) < 1e-6:
        sliding = cross(normal, X if abs(normal[0]) < 0.7 else Y)
    sliding = scale(sliding, 1 / length(sliding))
    rule = Rule(0.0, 0.0, -FRICTION_COEFFICIENT, FRICTION_COEFFICIENT, 0.0)
    add_row(system, slot + 1, lane, FRICTION, parting(pair, sliding, *arms), rule)
    add_row(system, slot + 2, lane, FRICTION, parting(pair, cross(normal, sliding), *arms), rule)


@inline
def closest_points(a: Body, a_half: float, b: Body, b_half: float) -> tuple[Vec, Vec]:
    """Return the closest points on the two bodies' segments."""
    a_axis, b_axis, offset = rotate(a.rotation, Z), rotate(b.rotation, Z), sub(b.position, a.position)
    cosine, on_a, on_b = dot(a_axis, b_axis), dot(offset, a_axis), dot(offset, b_axis)
    s = min(max((on_a - cosine * on_b) / max(1 - cosine * cosine, 1e-9), -a_half), a_half)
    t = min(max(s * cosine - on_b, -b_half), b_half)
    s = min(max(t * cosine + on_a, -a_half), a_half)
    return add(a.position, scale(a_axis, s)), add(b.position, scale(b_axis, t))


@subroutine
def add_part_contacts(system: System, lane: int, bodies: Floats) -> None:
    for index in range(len(PAIRS)):
        a, b = PAIRS[index, 0], PAIRS[index, 1]
        first, second, radii = load(bodies[a]), load(bodies[b]), RADIUS[a] + RADIUS[b]
        if (
            length(sub(second.position, first.position))
            > HALF_LENGTH[a] + HALF_LENGTH[b] + radii + CONTACT_GAP
        ):
            continue
        on_first, on_second = closest_points(first, HALF_LENGTH[a], second, HALF_LENGTH[b])
        distance = length(sub(on_second, on_first))
        if distance - radii < CONTACT_GAP:
            normal = scale(sub(on_second, on_first), 1 / distance) if distance > 1e-9 else Y
            point, slot = add(on_first, scale(normal, RADIUS[a])), PAIR_SLOTS + index * SLOTS_PER_CONTACT
            add_contact(system, slot, lane, (a, b), (first, second), point, normal, distance - radii)


@subroutine
def add_ground_contacts(system: System, lane: int, bodies: Floats, part: int) -> bool:
    """Add the contacts of a sphere, or of both ends of a capsule. Return whether the part touches."""
    body, touches = load(bodies[part]), False
    for end in range(2 if HALF_LENGTH[part] else 1):
        point = sub(crawler.along(body, (2 * end - 1) * HALF_LENGTH[part]), scale(Y, RADIUS[part]))
        gap = point[1] - crawler.GROUND_HEIGHT
        if gap < CONTACT_GAP:
            slot, ground = (
                GROUND_SLOTS + (2 * part + end) * SLOTS_PER_CONTACT,
                Body(point, IDENTITY, ZERO, ZERO),
            )
            add_contact(system, slot, lane, (GROUND, part), (ground, body), point, Y, gap)
            touches = True
    return touches
