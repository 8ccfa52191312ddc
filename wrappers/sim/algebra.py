"""This module holds vectors and quaternions (x, y, z, w) as tuples, which Numba keeps in registers.

Numba's cache notices edits to a kernel's own file only: after changing this one, delete ``__pycache__``.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

from numba.extending import register_jitable

from ..step import Floats
from .compiled import compiled

# MERGED: This module holds vectors and quaternions (x, y, z, w) as tuples, which Numba keeps in register
# MERGED:
# MERGED: Numba's cache notices edits to a kernel's own file only: after changing this one, delete ``__py

Vec = tuple[float, float, float]
Quat = tuple[float, float, float, float]
Row: TypeAlias = Any
"""This is whatever an index turns into a number, or into a batch of numbers: an array, a tuple, torch's
columns.
"""
F = TypeVar("F", bound=Callable[..., object])

ZERO, X, Y, Z = (0.0, 0.0, 0.0), (1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0)
IDENTITY = (0.0, 0.0, 0.0, 1.0)


def kernel(function: F, fastmath: bool = True) -> F:
    """Compile an entry point, and cache it on disk. What it calls inherits ``fastmath``."""
    return compiled(function, fastmath=fastmath, error_model="numpy")


def strict_kernel(function: F) -> F:
    """Compile an entry point that calls a ``subroutine``.

    Numba optimizes a subroutine once alone and again within the cached kernel, and runs the first version
    only until the process ends. With ``fastmath`` the two would round differently.
    """
    return kernel(function, fastmath=False)


def inline(function: F) -> F:
    """Let kernels inline a function, which stays plain Python for other callers."""
    return cast(F, register_jitable(forceinline=True, error_model="numpy")(function))


def subroutine(function: F) -> F:
    """Compile a function that allocates nothing once for all its callers, and without reference counts."""
    return cast(F, register_jitable(_nrt=False, error_model="numpy")(function))


@inline
def vec_at(values: Row, start: int) -> Vec:
    return values[start], values[start + 1], values[start + 2]


@inline
def quat_at(values: Row, start: int) -> Quat:
    return values[start], values[start + 1], values[start + 2], values[start + 3]


@inline
def put(values: Row, start: int, items: tuple[float, ...]) -> None:
    for offset in range(len(items)):
        values[start + offset] = items[offset]


@inline
def add(a: Vec, b: Vec) -> Vec:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


@inline
def sub(a: Vec, b: Vec) -> Vec:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@inline
def scale(a: Vec, factor: float) -> Vec:
    return a[0] * factor, a[1] * factor, a[2] * factor


@inline
def dot(a: Vec, b: Vec) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def cross(a: Vec, b: Vec) -> Vec:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inline
def length(a: Vec) -> float:
    return math.sqrt(dot(a, a))


@inline
def rotate(q: Quat, v: Vec) -> Vec:
    twice = scale(cross(q[:3], v), 2.0)
    return add(add(v, scale(twice, q[3])), cross(q[:3], twice))


@inline
def conjugate(q: Quat) -> Quat:
    return -q[0], -q[1], -q[2], q[3]


@inline
def multiply(p: Quat, q: Quat) -> Quat:
    x, y, z = add(add(scale(q[:3], p[3]), scale(p[:3], q[3])), cross(p[:3], q[:3]))
    return x, y, z, p[3] * q[3] - dot(p[:3], q[:3])


@inline
def about(axis: Vec, angle: float) -> Quat:
    """Return the rotation by ``angle`` radians about a unit axis."""
    x, y, z = scale(axis, math.sin(angle / 2))
    return x, y, z, math.cos(angle / 2)


@inline
def turn(q: Quat, spin: Vec, seconds: float) -> Quat:
    """Return ``q`` after spinning for a time, normalised and with its sign kept."""
    rate = max(length(spin), 1e-12)
    x, y, z, w = multiply(about(scale(spin, 1 / rate), rate * seconds), q)
    unit = 1 / math.sqrt(x * x + y * y + z * z + w * w)
    return x * unit, y * unit, z * unit, w * unit


# MERGED: Free rigid bodies as Unity moves them: no gyroscopic term, and a cap on spin.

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
