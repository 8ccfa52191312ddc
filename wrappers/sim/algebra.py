"""Vector, quaternion and rigid-body math for Numba kernels.

Vectors and quaternions (x, y, z, w) are tuples, which Numba keeps in registers. Free bodies move as in Unity,
with no gyroscopic term and a cap on angular velocity, which the simulators call ``spin``.

Numba's cache notices edits to a kernel's own file only: after changing this one, delete ``__pycache__``.
"""

import math
from typing import Any, NamedTuple, TypeAlias, cast

from numba.extending import register_jitable

from ..step import Floats
from .compiled import F, compiled

Vec = tuple[float, float, float]
Quat = tuple[float, float, float, float]
Row: TypeAlias = Any
"""An array, a tuple or torch columns: anything whose items are numbers or batches of numbers."""

ZERO, X, Y, Z = (0.0, 0.0, 0.0), (1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0)
IDENTITY = (0.0, 0.0, 0.0, 1.0)

GRAVITY = (0.0, -9.81, 0.0)  # m/s²
ANGULAR_DRAG = 0.05  # 1/s

# Offsets in a body's row of a state array. Position and velocity are those of the center of mass.
POSITION, ROTATION, SPIN, VELOCITY, BODY_SIZE = 0, 3, 7, 10, 13


def kernel(function: F, fastmath: bool = True) -> F:
    """Compile an entry point and cache it on disk. The functions it calls inherit ``fastmath``."""
    return compiled(function, fastmath=fastmath, error_model="numpy")


def strict_kernel(function: F) -> F:
    """Compile an entry point that calls a ``subroutine``, without ``fastmath``.

    Numba optimizes a subroutine twice, on its own and within the cached kernel. The compiling process runs
    the first version and later processes the second. With ``fastmath`` the two would round differently.
    """
    return kernel(function, fastmath=False)


def inline(function: F) -> F:
    """Let kernels inline a function, which stays plain Python for other callers."""
    return cast(F, register_jitable(forceinline=True, error_model="numpy")(function))


def subroutine(function: F) -> F:
    """Compile a function once for all callers, without reference counting. It must not allocate."""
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
def axis_angle(axis: Vec, angle: float) -> Quat:
    """Return the rotation by ``angle`` radians about a unit axis."""
    x, y, z = scale(axis, math.sin(angle / 2))
    return x, y, z, math.cos(angle / 2)


@inline
def integrate_rotation(q: Quat, spin: Vec, seconds: float) -> Quat:
    """Return ``q`` rotated at the angular velocity ``spin``, normalized and with its sign kept."""
    speed = max(length(spin), 1e-12)
    x, y, z, w = multiply(axis_angle(scale(spin, 1 / speed), speed * seconds), q)
    inverse_norm = 1 / math.sqrt(x * x + y * y + z * z + w * w)
    return x * inverse_norm, y * inverse_norm, z * inverse_norm, w * inverse_norm


class Body(NamedTuple):
    """State of a rigid body."""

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
    """Return the change in angular velocity that an angular impulse causes.

    :param axis: the body's axis of symmetry, as a unit vector
    :param inertia: the moments of inertia across and along that axis
    """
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
    """Advance the pose by one tick at the given velocities, without changing the body's own."""
    position = add(body.position, scale(velocity, tick))
    return Body(position, integrate_rotation(body.rotation, spin, tick), body.spin, body.velocity)
