"""Activations. ONNX's own function bodies serve for the rarer ones, such as Mish and Celu."""

import math
from collections.abc import Callable
from functools import partial

from converter.importers.common.lowering import choice
from converter.importers.onnx.registry import lowers
from schemas import builder as b
from schemas import dims, ops
from schemas.graph import Array, constant
from schemas.ops.traits import normal_axis


@lowers("Relu")
def relu(x: Array) -> Array:
    return b.clamp(x, 0)


@lowers("Clip")
def clip(x: Array, min: Array | float = -math.inf, max: Array | float = math.inf) -> Array:
    return b.clamp(x, min, max)


@lowers("LeakyRelu")
def leaky_relu(x: Array, *, alpha: float = 0.01) -> Array:
    return b.leaky_relu(x, alpha)


@lowers("PRelu", since=7)
def prelu(x: Array, slope: Array) -> Array:
    if slope.data is not None and slope.data.size == 1 and x.dtype.kind == "f":
        return leaky_relu(x, alpha=slope.data.item())
    return ops.PRELU(x, slope)


@lowers("Elu")
def elu(x: Array, *, alpha: float = 1.0) -> Array:
    return b.elu(x, alpha)


@lowers("Selu", since=6)
def selu(x: Array, *, alpha: float = b.SELU_ALPHA, gamma: float = b.SELU_GAIN) -> Array:
    return b.scale(b.elu(x, alpha), gamma)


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
