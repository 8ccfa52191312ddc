"""Sequential impulse solver for scalar constraint rows, vectorized over agents.

Each row depends on the one before, so only agents can run in parallel, which the compiler does not find by
itself. Kernels therefore hold one number for each of 16 agents in a SIMD value, one agent per lane. With +, -
and * defined on these values, the functions of ``algebra`` work on them too.

Every possible row has a fixed slot, which sets its place in the sweep. A slot is in use if any agent needs
it. In the other agents' lanes it holds zeros, and so has no effect.
"""

import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic, models, overload, register_model
from numpy.typing import NDArray

from .algebra import Vec, add, dot, inline, scale, sub, subroutine

Table = NDArray[np.float32]
"""C-ordered array of shape (rows, fields, LANES)."""
Lanes: TypeAlias = float
"""SIMD value of all lanes, which kernel code treats as one number."""
Values: TypeAlias = Sequence[ir.Value]
Intrinsic: TypeAlias = tuple[Signature, Callable[..., object]]

LANES = 16
_VECTOR = ir.VectorType(ir.FloatType(), LANES)

UNBOUNDED = 1e30
FRICTION_COEFFICIENT = 0.6
SWEEPS, SWEEPS_WITH_FRICTION = 12, 3

# Kinds of row. A friction row is bounded by the preceding linear row, which is its contact's normal.
UNUSED, ANGULAR, LINEAR, FRICTION = 0, 1, 2, 3
KIND, FIRST, SECOND = 0, 1, 2  # a slot's fields: its kind of row and its two bodies

# A row's fields. Its impulse becomes KEEP * impulse - GAIN * J v - BIAS, clipped to [LOW, HIGH].
DIRECTION, FIRST_LEVER, SECOND_LEVER, FIRST_RESPONSE, SECOND_RESPONSE = 0, 3, 6, 9, 12
KEEP, GAIN, BIAS, SETTLED_BIAS, LOW, HIGH, IMPULSE, FIELDS = 15, 16, 17, 18, 19, 20, 21, 22
VELOCITY, SPIN = 0, 3  # a body's fields


class _LanesType(types.Type):  # type: ignore[misc]
    pass


_lanes = _LanesType("lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _get_pointer(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
    """Return a pointer to ``table[row, field, :]``."""
    kind = signature.args[0]
    table = context.make_array(kind)(context, builder, args[0])
    indices = [*args[1:3], context.get_constant(types.intp, 0)]
    pointer = cgutils.get_item_pointer(context, builder, kind, table, indices)
    return builder.bitcast(pointer, _VECTOR.as_pointer())


def _read(_: object, table: types.Type, row: types.Type, field: types.Type) -> Intrinsic:
    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        return builder.load(_get_pointer(context, builder, signature, args), typ=_VECTOR, align=4)

    return _lanes(table, types.intp, types.intp), generate


def _write(_: object, table: types.Type, row: types.Type, field: types.Type, value: types.Type) -> Intrinsic:
    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> None:
        builder.store(args[3], _get_pointer(context, builder, signature, args), align=4)

    return types.void(table, types.intp, types.intp, _lanes), generate


def _broadcast(_: object, number: types.Type) -> Intrinsic:
    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        first = builder.insert_element(_VECTOR(None), args[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))

    return _lanes(types.float32), generate


def _clamp(_: object, value: types.Type, low: types.Type, high: types.Type) -> Intrinsic:
    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        value, low, high = args
        value = builder.select(builder.fcmp_ordered(">", value, low), value, low)
        return builder.select(builder.fcmp_ordered("<", value, high), value, high)

    return _lanes(_lanes, _lanes, _lanes), generate


def _define_operator(operation: Callable[..., object], instruction: str) -> None:
    """Implement a binary Python operator on SIMD values with an LLVM instruction."""

    def typed(_: object, a: types.Type, b: types.Type) -> Intrinsic:
        def generate(
            context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
        ) -> ir.Value:
            return getattr(builder, instruction)(*args, flags=("fast",))

        return _lanes(_lanes, _lanes), generate

    apply = intrinsic(typed)
    overload(operation)(lambda a, b: (lambda a, b: apply(a, b)) if a == b == _lanes else None)


read: Callable[[Table, int, int], Lanes] = intrinsic(_read)
write: Callable[[Table, int, int, Lanes], None] = intrinsic(_write)
broadcast: Callable[[float], Lanes] = intrinsic(_broadcast)
clamp: Callable[[Lanes, Lanes, Lanes], Lanes] = intrinsic(_clamp)
_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")


class System(NamedTuple):
    """Constraint rows and body velocities of up to ``LANES`` agents."""

    slots: NDArray[np.int64]
    rows: NDArray[np.float32]
    speeds: NDArray[np.float32]
    inverse_masses: NDArray[np.float64]


class Jacobian(NamedTuple):
    """Jacobian of one row between two bodies.

    J v = direction · (v2 - v1) + second_lever · ω2 - first_lever · ω1. A response is I⁻¹ times a lever.
    """

    first: int
    second: int
    direction: Vec
    first_lever: Vec
    second_lever: Vec
    first_response: Vec
    second_response: Vec


class Rule(NamedTuple):
    """Error correction and impulse bounds of one row.

    The corrections are speeds, one for each phase of ``solve``. ``softness`` is 1 / A for a spring, where
    A = tick² * stiffness + tick * damping, and 0 for a rigid constraint.
    """

    correction: float
    settled_correction: float
    low: float
    high: float
    softness: float


@inline
def new_system(slots: int, inverse_masses: NDArray[np.float64]) -> System:
    rows = np.empty((slots, FIELDS, LANES), np.float32)
    speeds = np.zeros((len(inverse_masses), 6, LANES), np.float32)
    return System(np.zeros((slots, 3), np.int64), rows, speeds, inverse_masses)


@inline
def put_lane(table: Table, row: int, field: int, lane: int, values: tuple[float, ...]) -> None:
    for offset in range(len(values)):
        table[row, field + offset, lane] = values[offset]


@inline
def lane_vec(table: Table, row: int, field: int, lane: int) -> Vec:
    """Return three consecutive fields of one lane, as float64."""
    return table[row, field, lane] * 1.0, table[row, field + 1, lane] * 1.0, table[row, field + 2, lane] * 1.0


@subroutine
def add_row(system: System, slot: int, lane: int, kind: int, j: Jacobian, rule: Rule) -> None:
    """Write one agent's constraint row. The first use of a slot zeroes it in all lanes."""
    slots, rows = system.slots, system.rows
    if slots[slot, KIND] == UNUSED:
        slots[slot, KIND], slots[slot, FIRST], slots[slot, SECOND] = kind, j.first, j.second
        for field in range(FIELDS):
            write(rows, slot, field, broadcast(0.0))
    response = dot(j.first_lever, j.first_response) + dot(j.second_lever, j.second_response)
    response += dot(j.direction, j.direction) * (
        system.inverse_masses[j.first] + system.inverse_masses[j.second]
    )
    gain = 1 / (response + rule.softness)
    put_lane(rows, slot, DIRECTION, lane, j.direction + j.first_lever + j.second_lever)
    put_lane(rows, slot, FIRST_RESPONSE, lane, j.first_response + j.second_response)
    biases = gain * rule.correction, gain * rule.settled_correction
    put_lane(rows, slot, KEEP, lane, (1 - gain * rule.softness, gain, *biases, rule.low, rule.high))


@inline
def _vec(table: Table, row: int, field: int) -> Vec:
    return read(table, row, field), read(table, row, field + 1), read(table, row, field + 2)


@inline
def _put(table: Table, row: int, field: int, value: Vec) -> None:
    write(table, row, field, value[0])
    write(table, row, field + 1, value[1])
    write(table, row, field + 2, value[2])


@subroutine
def sweep(system: System, bias: int, with_friction: bool) -> None:
    """Update each row's impulse once, in slot order, and apply the change to the velocities.

    :param bias: the field that holds this phase's error correction, ``BIAS`` or ``SETTLED_BIAS``
    """
    slots, rows, speeds, inverse_masses = system
    normal_impulse = broadcast(0.0)
    for slot in range(len(slots)):
        kind, first, second = slots[slot, KIND], slots[slot, FIRST], slots[slot, SECOND]
        if kind == UNUSED or (kind == FRICTION and not with_friction):
            continue
        velocity = dot(_vec(rows, slot, SECOND_LEVER), _vec(speeds, second, SPIN))
        velocity = velocity - dot(_vec(rows, slot, FIRST_LEVER), _vec(speeds, first, SPIN))
        if kind != ANGULAR:
            relative = sub(_vec(speeds, second, VELOCITY), _vec(speeds, first, VELOCITY))
            velocity = velocity + dot(_vec(rows, slot, DIRECTION), relative)
        previous, low, high = read(rows, slot, IMPULSE), read(rows, slot, LOW), read(rows, slot, HIGH)
        if kind == FRICTION:
            low, high = low * normal_impulse, high * normal_impulse
        raw = read(rows, slot, KEEP) * previous - read(rows, slot, bias) - read(rows, slot, GAIN) * velocity
        impulse = clamp(raw, low, high)
        write(rows, slot, IMPULSE, impulse)
        change = impulse - previous
        first_spin = sub(_vec(speeds, first, SPIN), scale(_vec(rows, slot, FIRST_RESPONSE), change))
        _put(speeds, first, SPIN, first_spin)
        second_spin = add(_vec(speeds, second, SPIN), scale(_vec(rows, slot, SECOND_RESPONSE), change))
        _put(speeds, second, SPIN, second_spin)
        if kind != ANGULAR:
            push = scale(_vec(rows, slot, DIRECTION), change)
            on_first = scale(push, broadcast(inverse_masses[first]))
            on_second = scale(push, broadcast(inverse_masses[second]))
            _put(speeds, first, VELOCITY, sub(_vec(speeds, first, VELOCITY), on_first))
            _put(speeds, second, VELOCITY, add(_vec(speeds, second, VELOCITY), on_second))
        if kind == LINEAR:
            normal_impulse = impulse


@inline
def solve(system: System) -> NDArray[np.float32]:
    """Solve the constraints in two phases, and free all slots.

    The first phase gives the velocities that correct position errors and move the bodies; they are returned.
    The second gives the settled velocities that the bodies keep; they are left in ``system.speeds``.
    """
    for index in range(SWEEPS):
        sweep(system, BIAS, index >= SWEEPS - SWEEPS_WITH_FRICTION)
    moving = system.speeds.copy()
    for _ in range(SWEEPS):
        sweep(system, SETTLED_BIAS, True)
    system.slots[:, KIND] = UNUSED
    return moving
