"""Arithmetic, comparisons, logic, casts and activations.

ONNX's own function bodies serve for the rarer activations, such as Mish and Shrink.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import TypeGuard

from converter.importers.common import elementwise
from converter.importers.common.lowering import choice
from converter.importers.onnx.protos import TensorProto
from converter.importers.onnx.registry import LOWERINGS, lowers
from converter.importers.onnx.storage import computed_type, stored_type
from converter.importers.onnx.values import Value
from schemas import builder as b
from schemas import dims, ops
from schemas.diagnostics import UnsupportedNode
from schemas.graph import FLOAT32, Array, constant
from schemas.ops.traits import normal_axis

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
OF_FLOAT8 = ("saturate", "round_mode")  # attributes for types that are refused
VARIADIC = {"Max": ops.MAXIMUM, "Min": ops.MINIMUM, "Sum": ops.ADD}
elementwise.register(LOWERINGS, UNARY, BINARY)
lowers("Elu")(partial(b.elu, alpha=1.0))
lowers("LeakyRelu")(partial(b.leaky_relu, alpha=0.01))
lowers("Where")(lambda condition, x, y: ops.SELECT_V2(condition, x, y))
lowers("Mean")(lambda *inputs: b.scale(reduce(ops.ADD, inputs), 1 / len(inputs)))
lowers("CastLike", ignores=OF_FLOAT8)(lambda x, like: b.cast(x, like.dtype))


@lowers("Identity")
def identity(x: Value) -> Value:
    return x


@lowers(*VARIADIC)
def variadic(*inputs: Array, op_type: str) -> Array:
    return reduce(VARIADIC[op_type], inputs)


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


@lowers("Cast", since=6, ignores=OF_FLOAT8)
def cast(x: Array, *, to: int) -> Array:
    if to in (TensorProto.FLOAT16, TensorProto.BFLOAT16):
        if x.data is not None:
            return constant(constant(x.data, stored_type(to)).data, FLOAT32)
        if to == TensorProto.BFLOAT16:
            raise UnsupportedNode("rounding to bfloat16 is not supported")
        x = b.cast(b.cast(x, FLOAT32), stored_type(to))
    return b.cast(x, computed_type(to))


@lowers("Clip")
def clip(x: Array, min: Array | float = -math.inf, max: Array | float = math.inf) -> Array:
    low, high = (b.reshape(end, ()) if _is_single(end) else end for end in (min, max))
    return b.clamp(x, low, high)


def _is_single(bound: Array | float) -> TypeGuard[Array]:
    return isinstance(bound, Array) and bound.shape == (1,)


@lowers("PRelu", since=7)
def prelu(x: Array, slope: Array) -> Array:
    if slope.data is not None and slope.data.size == 1 and x.dtype.kind == "f":
        return b.with_rank(b.leaky_relu(x, slope.data.item()), slope.rank)
    return ops.PRELU(x, slope)


@lowers("Selu", since=6)
def selu(x: Array, *, alpha: float = b.SELU_ALPHA, gamma: float = b.SELU_GAIN) -> Array:
    return b.scale(b.elu(x, alpha), gamma)


@lowers("Celu")
def celu(x: Array, *, alpha: float = 1.0) -> Array:
    return b.scale(ops.ELU(b.scale(x, 1 / alpha)), alpha) if alpha > 0 else _celu_in_full(x, alpha)


def _celu_in_full(x: Array, alpha: float) -> Array:
    curve = b.scale(b.expm1(b.scale(x, 1 / alpha)), alpha)
    return ops.ADD(ops.RELU(x), ops.MINIMUM(curve, 0))


@lowers("HardSigmoid")
def hard_sigmoid(x: Array, *, alpha: float = 0.2, beta: float = 0.5) -> Array:
    return b.hard_sigmoid(x, alpha, beta)


@lowers("Gelu")
def gelu(x: Array, *, approximate: str = "none") -> Array:
    return ops.GELU(x, approximate=choice("approximate", approximate, "none", "tanh") == "tanh")


def hardmax(x: Array) -> Array:
    return b.one_hot(ops.ARG_MAX(x, [x.rank - 1]), x.shape[-1], constant(1.0), constant(0.0))


def over_axis(function: Callable[[Array], Array], x: Array, *, axis: int = -1) -> Array:
    return b.along_last_axis(function, x, axis)


def over_tail(function: Callable[[Array], Array], x: Array, *, axis: int = 1) -> Array:
    """Before opset 13, all the axes from `axis` on count as one."""
    axis = normal_axis(axis, x.rank)
    rows = b.reshape(x, (*x.shape[:axis], dims.product(x.shape[axis:])))
    return b.reshape(function(rows), x.shape)


ON_ROWS: dict[str, Callable[[Array], Array]] = {
    "Hardmax": hardmax,
    "LogSoftmax": ops.LOG_SOFTMAX,
    "Softmax": ops.SOFTMAX,
}
for op_type, function in ON_ROWS.items():
    lowers(op_type)(partial(over_tail, function))
    lowers(op_type, since=13)(partial(over_axis, function))
