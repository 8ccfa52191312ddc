"""This solver sweeps sequential impulses over scalar constraint rows, for one block of lanes at once.

Every possible row has a fixed slot, which sets its place in the sweep. A slot is in use if any agent
needs it; for the others it holds zeros, and so changes nothing.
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

# MERGED: Kernels hold a number for each of 16 agents in one SIMD value.
# MERGED:
# MERGED: Each row of an iterative solver depends on the one before, so only the agents can run side by s
# MERGED: the compiler does not find that by itself. With +, - and * defined, ``algebra`` works on these

Table = NDArray[np.float32]
"""A table is C-ordered, and has the shape (rows, fields, LANES)."""
Lanes: TypeAlias = float
"""To a kernel's code, the value of all lanes is one number."""
Values: TypeAlias = Sequence[ir.Value]
Intrinsic: TypeAlias = tuple[Signature, Callable[..., object]]

LANES = 16
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _LanesType(types.Type):  # type: ignore[misc]
    pass


_lanes = _LanesType("lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _pointer(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values
) -> ir.Value:
    """Return a pointer to ``table[row, field, :]``."""
    kind = signature.args[0]
    table = context.make_array(kind)(context, builder, arguments[0])
    indices = [*arguments[1:3], context.get_constant(types.intp, 0)]
    return builder.bitcast(
        cgutils.get_item_pointer(context, builder, kind, table, indices), _VECTOR.as_pointer()
    )


def _read(_: object, table: types.Type, row: types.Type, field: types.Type) -> Intrinsic:
    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> ir.Value:
        return builder.load(_pointer(context, builder, signature, arguments), typ=_VECTOR, align=4)

    return _lanes(table, types.intp, types.intp), generate


def _write(_: object, table: types.Type, row: types.Type, field: types.Type, value: types.Type) -> Intrinsic:
    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> None:
        builder.store(arguments[3], _pointer(context, builder, signature, arguments), align=4)

    return types.void(table, types.intp, types.intp, _lanes), generate


def _broadcast(_: object, number: types.Type) -> Intrinsic:
    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> ir.Value:
        first = builder.insert_element(_VECTOR(None), arguments[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))

    return _lanes(types.float32), generate


def _clamp(_: object, value: types.Type, low: types.Type, high: types.Type) -> Intrinsic:
    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> ir.Value:
        value, low, high = arguments
        value = builder.select(builder.fcmp_ordered(">", value, low), value, low)
        return builder.select(builder.fcmp_ordered("<", value, high), value, high)

    return _lanes(_lanes, _lanes, _lanes), generate


def _define(operation: Callable[..., object], instruction: str) -> None:
    def typed(_: object, a: types.Type, b: types.Type) -> Intrinsic:
        def generate(
            context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values
        ) -> ir.Value:
            return getattr(builder, instruction)(*arguments, flags=("fast",))

        return _lanes(_lanes, _lanes), generate

    apply = intrinsic(typed)
    overload(operation)(lambda a, b: (lambda a, b: apply(a, b)) if a == b == _lanes else None)


read: Callable[[Table, int, int], Lanes] = intrinsic(_read)
write: Callable[[Table, int, int, Lanes], None] = intrinsic(_write)
broadcast: Callable[[float], Lanes] = intrinsic(_broadcast)
clamp: Callable[[Lanes, Lanes, Lanes], Lanes] = intrinsic(_clamp)
_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")


# MERGED: This solver sweeps sequential impulses over scalar constraint rows, for one block of lanes at o
# MERGED:
# MERGED: Every possible row has a fixed slot, which sets its place in the sweep. A slot is in use if any
# MERGED: needs it; for the others it holds zeros, and so changes nothing.

UNBOUNDED = 1e30
FRICTION_COEFFICIENT = 0.6
SWEEPS, SWEEPS_WITH_FRICTION = 12, 3

# What a slot holds. A friction row is bounded by the latest linear row: its contact's normal.
UNUSED, ANGULAR, LINEAR, FRICTION = 0, 1, 2, 3
KIND, FIRST, SECOND = 0, 1, 2

# A row's fields. Its impulse becomes KEEP * impulse - GAIN * J v - BIAS, within LOW and HIGH.
DIRECTION, FIRST_LEVER, SECOND_LEVER, FIRST_RESPONSE, SECOND_RESPONSE = 0, 3, 6, 9, 12
KEEP, GAIN, BIAS, SETTLED_BIAS, LOW, HIGH, IMPULSE, FIELDS = 15, 16, 17, 18, 19, 20, 21, 22
VELOCITY, SPIN = 0, 3  # a body's fields


class System(NamedTuple):
    slots: NDArray[np.int64]
    rows: NDArray[np.float32]
    speeds: NDArray[np.float32]
    inverse_masses: NDArray[np.float64]


class Jacobian(NamedTuple):
    """J v = direction · (v2 - v1) + second_lever · ω2 - first_lever · ω1. A response is I⁻¹ times a lever."""

    first: int
    second: int
    direction: Vec
    first_lever: Vec
    second_lever: Vec
    first_response: Vec
    second_response: Vec


class Rule(NamedTuple):
    """A rule has the error correction in each phase as a speed, the bounds, and for a spring its 1 / A."""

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
    return table[row, field, lane] * 1.0, table[row, field + 1, lane] * 1.0, table[row, field + 2, lane] * 1.0


@subroutine
def add_row(system: System, slot: int, lane: int, kind: int, j: Jacobian, rule: Rule) -> None:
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
    slots, rows, speeds, inverse_masses = system
    normal_impulse = broadcast(0.0)
    for slot in range(len(slots)):
        kind, first, second = slots[slot, KIND], slots[slot, FIRST], slots[slot, SECOND]
        if kind == UNUSED or (kind == FRICTION and not with_friction):
            continue
        rate = dot(_vec(rows, slot, SECOND_LEVER), _vec(speeds, second, SPIN))
        rate = rate - dot(_vec(rows, slot, FIRST_LEVER), _vec(speeds, first, SPIN))
        if kind != ANGULAR:
            parting = sub(_vec(speeds, second, VELOCITY), _vec(speeds, first, VELOCITY))
            rate = rate + dot(_vec(rows, slot, DIRECTION), parting)
        before, low, high = read(rows, slot, IMPULSE), read(rows, slot, LOW), read(rows, slot, HIGH)
        if kind == FRICTION:
            low, high = low * normal_impulse, high * normal_impulse
        wanted = read(rows, slot, KEEP) * before - read(rows, slot, bias) - read(rows, slot, GAIN) * rate
        impulse = clamp(wanted, low, high)
        write(rows, slot, IMPULSE, impulse)
        change = impulse - before
        _put(
            speeds,
            first,
            SPIN,
            sub(_vec(speeds, first, SPIN), scale(_vec(rows, slot, FIRST_RESPONSE), change)),
        )
        _put(
            speeds,
            second,
            SPIN,
            add(_vec(speeds, second, SPIN), scale(_vec(rows, slot, SECOND_RESPONSE), change)),
        )
        if kind != ANGULAR:
            push = scale(_vec(rows, slot, DIRECTION), change)
            on_first, on_second = (
                scale(push, broadcast(inverse_masses[first])),
                scale(push, broadcast(inverse_masses[second])),
            )
            _put(speeds, first, VELOCITY, sub(_vec(speeds, first, VELOCITY), on_first))
            _put(speeds, second, VELOCITY, add(_vec(speeds, second, VELOCITY), on_second))
        if kind == LINEAR:
            normal_impulse = impulse


@inline
def solve(system: System) -> NDArray[np.float32]:
    """Return the speeds that correct errors and move the bodies; leave those that the bodies keep."""
    for number in range(SWEEPS):
        sweep(system, BIAS, number >= SWEEPS - SWEEPS_WITH_FRICTION)
    moving = system.speeds.copy()
    for _ in range(SWEEPS):
        sweep(system, SETTLED_BIAS, True)
    system.slots[:, KIND] = UNUSED
    return moving
