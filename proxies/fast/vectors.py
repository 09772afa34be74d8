"""A vector of 16 floats for Numba, which LLVM maps to whatever registers the CPU has.

Numba's own vectoriser keeps running sums in memory; these stay in registers. Offsets count
floats from the start of a C-contiguous float32 array, and are not checked.
Numba's cache watches kernels.py alone: touch that file after changing this one.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.extending import intrinsic, models, overload, register_model

LANES = 16
_FLOATS = ir.VectorType(ir.FloatType(), LANES)


class Vector(types.Type):
    """One value for each of 16 images."""


_VECTOR = Vector("Vector")
register_model(Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _instruction(result: Any, *arguments: Any) -> Callable[[Callable[..., Any]], Any]:
    """Turn a function that emits LLVM code into one that kernels can call."""

    def define(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            operands = [
                context.make_array(kind)(context, builder, value).data
                if isinstance(kind, types.Array)
                else value
                for kind, value in zip(signature.args, values, strict=True)
            ]
            return emit(builder, *operands)

        def typed(*given: Any) -> Any:
            kinds = (wanted or kind for wanted, kind in zip(arguments, given, strict=True))
            return result(*kinds), generate

        # Numba reads the number of arguments from the Python signature.
        by_count = {
            1: lambda _, a: typed(a),
            2: lambda _, a, b: typed(a, b),
            3: lambda _, a, b, c: typed(a, b, c),
            4: lambda _, a, b, c, d: typed(a, b, c, d),
        }
        return intrinsic(by_count[len(arguments)])

    return define


def _repeat(builder: Any, value: Any) -> Any:
    index = ir.IntType(32)
    first = builder.insert_element(_FLOATS(None), value, index(0))
    return builder.shuffle_vector(first, first, ir.VectorType(index, LANES)(None))


def _address(builder: Any, data: Any, offset: Any) -> Any:
    return builder.bitcast(builder.gep(data, [offset]), _FLOATS.as_pointer())


@_instruction(_VECTOR, types.float32)
def fill(builder: Any, value: Any) -> Any:
    """The same number in every lane."""
    return _repeat(builder, value)


@_instruction(_VECTOR, None, types.intp)
def broadcast(builder: Any, data: Any, offset: Any) -> Any:
    """One element of an array in every lane."""
    return _repeat(builder, builder.load(builder.gep(data, [offset])))


@_instruction(_VECTOR, None, types.intp)
def load(builder: Any, data: Any, offset: Any) -> Any:
    """Consecutive elements of an array."""
    return builder.load(_address(builder, data, offset), align=4, typ=_FLOATS)


@_instruction(types.void, None, types.intp, _VECTOR)
def store(builder: Any, data: Any, offset: Any, vector: Any) -> None:
    """Write consecutive elements of an array."""
    builder.store(vector, _address(builder, data, offset), align=4)


@_instruction(_VECTOR, _VECTOR, _VECTOR, _VECTOR, _VECTOR)
def if_less(builder: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """In each lane, `then if left < right else otherwise`."""
    return builder.select(builder.fcmp_ordered("<", left, right), then, otherwise)


@_instruction(_VECTOR, _VECTOR, _VECTOR, _VECTOR, _VECTOR)
def if_equal(builder: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """In each lane, `then if left == right else otherwise`."""
    return builder.select(builder.fcmp_ordered("==", left, right), then, otherwise)


@_instruction(_VECTOR, _VECTOR, _VECTOR)
def at_least(builder: Any, vector: Any, floor: Any) -> Any:
    """Raise each lane to the floor. NaN stays NaN, so that divergence still shows."""
    return builder.select(builder.fcmp_ordered("<", vector, floor), floor, vector)


@_instruction(types.float32, _VECTOR)
def total(builder: Any, vector: Any) -> Any:
    """The sum of the lanes, in a fixed order."""
    index, count = ir.IntType(32), LANES
    while count := count // 2:
        halves = [ir.VectorType(index, count)(list(range(at, at + count))) for at in (0, count)]
        vector = builder.fadd(*(builder.shuffle_vector(vector, vector, half) for half in halves))
    return builder.extract_element(vector, index(0))


def _arithmetic(name: str, *operators: Any) -> None:
    # "contract" lets a product and a sum become one fused instruction.
    apply = _instruction(_VECTOR, _VECTOR, _VECTOR)(
        lambda builder, a, b: getattr(builder, name)(a, b, flags=["contract"])
    )
    for each in operators:
        overload(each)(lambda a, b: (lambda a, b: apply(a, b)) if a == b == _VECTOR else None)


_arithmetic("fadd", operator.add, operator.iadd)
_arithmetic("fsub", operator.sub)
_arithmetic("fmul", operator.mul)
