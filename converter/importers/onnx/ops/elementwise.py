"""Arithmetic, comparisons, logic and casts."""

import math
from functools import reduce

from converter.importers.common import elementwise
from converter.importers.common.lowering import choice
from converter.importers.onnx.protos import TensorProto
from converter.importers.onnx.registry import LOWERINGS, lowers
from converter.importers.onnx.storage import computed_type, stored_type
from converter.importers.onnx.values import Value
from schemas import builder as b
from schemas import ops
from schemas.diagnostics import UnsupportedNode
from schemas.graph import FLOAT32, Array, constant

UNARY: dict[str, elementwise.Unary] = {
    "BitwiseNot": b.bitwise_not,
    "HardSwish": ops.HARD_SWISH,
    "IsNaN": lambda x: ops.NOT_EQUAL(x, x),
    "Not": ops.LOGICAL_NOT,
    "Round": ops.ROUND,
}
BINARY: dict[str, elementwise.Binary] = {
    "And": ops.LOGICAL_AND,
    "Equal": ops.EQUAL,
    "GreaterOrEqual": ops.GREATER_EQUAL,
    "LessOrEqual": ops.LESS_EQUAL,
    "Or": ops.LOGICAL_OR,
    "Xor": ops.NOT_EQUAL,
}
VARIADIC = {"Max": ops.MAXIMUM, "Min": ops.MINIMUM, "Sum": ops.ADD}
elementwise.register(LOWERINGS, UNARY, BINARY)


@lowers("Identity")
def identity(x: Value) -> Value:
    return x


@lowers(*VARIADIC)
def variadic(*inputs: Array, op_type: str) -> Array:
    return reduce(VARIADIC[op_type], inputs)


@lowers("Mean")
def mean(*inputs: Array) -> Array:
    return b.scale(reduce(ops.ADD, inputs), 1 / len(inputs))


@lowers("Pow")
def power(x: Array, y: Array) -> Array:
    if x.dtype.kind != "f" and y.dtype.kind == "f":
        return b.cast(ops.POW(b.cast(x, y.dtype), y), x.dtype)
    return ops.POW(x, b.cast(y, x.dtype))


@lowers("Mod")
def mod(x: Array, y: Array, *, fmod: int = 0) -> Array:
    return b.truncated_mod(x, y) if fmod else ops.FLOOR_MOD(x, y)


@lowers("BitShift")
def bit_shift(x: Array, count: Array, *, direction: str) -> Array:
    is_left = choice("direction", direction, "LEFT", "RIGHT") == "LEFT"
    return (b.shift_left if is_left else b.shift_right)(x, count)


@lowers("BitCast")
def bit_cast(x: Array, *, to: int) -> Array:
    dtype = stored_type(to)
    if dtype.itemsize != x.dtype.itemsize or to == TensorProto.BFLOAT16:
        raise UnsupportedNode(
            "floats are computed in float32, so other widths have lost their bits"
        )
    return b.cast(b.bitcast(x, dtype), computed_type(to))


@lowers("IsInf")
def is_inf(x: Array, *, detect_negative: int = 1, detect_positive: int = 1) -> Array:
    if not detect_negative and not detect_positive:
        return b.broadcast_to(constant(False), x.shape)
    tested = ops.ABS(x) if detect_negative and detect_positive else x
    return ops.EQUAL(tested, math.inf if detect_positive else -math.inf)


@lowers("Where")
def where(condition: Array, x: Array, y: Array) -> Array:
    return ops.SELECT_V2(condition, x, y)


# `saturate` and `round_mode` concern only the 8-bit floats, which are refused.
@lowers("Cast", since=6)
def cast(x: Array, *, to: int, saturate: int = 1, round_mode: str = "up") -> Array:
    if to in (TensorProto.FLOAT16, TensorProto.BFLOAT16):
        if x.data is not None:
            return constant(constant(x.data, stored_type(to)).data, FLOAT32)
        if to == TensorProto.BFLOAT16:
            raise UnsupportedNode("rounding to bfloat16 is not supported")
        x = b.cast(b.cast(x, FLOAT32), stored_type(to))
    return b.cast(x, computed_type(to))


@lowers("CastLike")
def cast_like(x: Array, like: Array, *, saturate: int = 1, round_mode: str = "up") -> Array:
    return b.cast(x, like.dtype)
