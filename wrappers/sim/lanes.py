"""Kernels hold a number for each of 16 agents in one SIMD value.

Each row of an iterative solver depends on the one before, so only the agents can run side by side, and
the compiler does not find that by itself. With +, - and * defined, ``algebra`` works on these too.
"""

import operator
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic, models, overload, register_model
from numpy.typing import NDArray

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
