"""A number for each of 16 agents in one SIMD value, for kernels.

Each row of an iterative solver depends on the one before, so only the agents can run side by side, and
the compiler does not find that by itself. With +, - and * defined, ``algebra`` works on these too.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _LanesType(types.Type):  # type: ignore[misc]
    pass


_lanes = _LanesType("lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """To ``table[row, field, :]``."""
    kind = signature.args[0]
    table = context.make_array(kind)(context, builder, arguments[0])
    indices = [*arguments[1:3], context.get_constant(types.intp, 0)]
    return builder.bitcast(
        cgutils.get_item_pointer(context, builder, kind, table, indices), _VECTOR.as_pointer()
    )


def _read(_: Any, table: Any, row: Any, field: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, arguments), typ=_VECTOR, align=4)

    return _lanes(table, types.intp, types.intp), generate


def _write(_: Any, table: Any, row: Any, field: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[3], _pointer(context, builder, signature, arguments), align=4)

    return types.void(table, types.intp, types.intp, _lanes), generate


def _spread(_: Any, number: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), arguments[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))

    return _lanes(types.float32), generate


def _clamp(_: Any, value: Any, low: Any, high: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value, low, high = arguments
        value = builder.select(builder.fcmp_ordered(">", value, low), value, low)
        return builder.select(builder.fcmp_ordered("<", value, high), value, high)

    return _lanes(_lanes, _lanes, _lanes), generate


def _define(operation: Any, instruction: str) -> None:
    def typed(_: Any, a: Any, b: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*arguments, flags=("fast",))

        return _lanes(_lanes, _lanes), generate

    apply = intrinsic(typed)
    overload(operation)(lambda a, b: (lambda a, b: apply(a, b)) if a == b == _lanes else None)


# Tables are C-ordered float32 arrays of shape (rows, fields, LANES).
read: Callable[[Any, int, int], Any] = intrinsic(_read)
write: Callable[[Any, int, int, Any], None] = intrinsic(_write)
spread: Callable[[float], Any] = intrinsic(_spread)
clamp: Callable[[Any, Any, Any], Any] = intrinsic(_clamp)
_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
