"""Free rigid bodies as Unity moves them: no gyroscopic term, and a cap on spin."""

from typing import NamedTuple

from ..types import Floats
from .algebra import Quat, Vec, add, dot, inline, length, put, quat_at, scale, turn, vec_at

GRAVITY = (0.0, -9.81, 0.0)  # m/s²
ANGULAR_DRAG = 0.05  # 1/s

# A body's row in a state array. Position and velocity are those of the centre of mass.
POSITION, ROTATION, SPIN, VELOCITY, BODY_SIZE = 0, 3, 7, 10, 13


class Body(NamedTuple):
    position: Vec
    rotation: Quat
    spin: Vec
    velocity: Vec


@inline
def load(row: Floats) -> Body:
    return Body(vec_at(row, POSITION), quat_at(row, ROTATION), vec_at(row, SPIN), vec_at(row, VELOCITY))


@inline
def store(row: Floats, body: Body) -> None:
    put(row, POSITION, body.position)
    put(row, ROTATION, body.rotation)
    put(row, SPIN, body.spin)
    put(row, VELOCITY, body.velocity)


@inline
def spin_from(impulse: Vec, axis: Vec, inertia: tuple[float, float]) -> Vec:
    """Return the spin that an angular impulse gives a body with inertia (across, along) its unit ``axis``."""
    across, along = inertia
    return add(scale(impulse, 1 / across), scale(axis, dot(axis, impulse) * (1 / along - 1 / across)))


@inline
def accelerate(body: Body, extra_spin: Vec, max_spin: float, tick: float) -> Body:
    """Apply gravity, extra spin, angular drag and the cap on spin, in that order."""
    spin = scale(add(body.spin, extra_spin), 1 - ANGULAR_DRAG * tick)
    spin = scale(spin, max_spin / max(length(spin), max_spin))
    return Body(body.position, body.rotation, spin, add(body.velocity, scale(GRAVITY, tick)))


@inline
def move(body: Body, velocity: Vec, spin: Vec, tick: float) -> Body:
    """Move the body at these speeds for a tick; it keeps its own."""
    position = add(body.position, scale(velocity, tick))
    return Body(position, turn(body.rotation, spin, tick), body.spin, body.velocity)
