"""Ops that combine the elements along an axis."""

from typing import Any

import numpy as np

from schemas.dims import Shape
from schemas.graph import INT32, INT64, Array, Operator, OpSpec, Values
from schemas.ops.elementwise import SIGNED_GRID, UNIT_GRID
from schemas.ops.spec import AXES, DATA, FREE, NOT_QUANTIZED, PARAMETER, SAME_SCALE, builtin
from schemas.ops.traits import aligned, along_last, entries, known, normal_axis, same_shape
from schemas.traits import (
    MOVABLE,
    NUMBERS,
    QUANTIZED,
    XNNPACK_RANK,
    AxisMap,
    Function,
    Move,
    OutputGrid,
    from_option,
)


def reduced_axes(x: Array, axes: Array) -> set[int]:
    return {normal_axis(axis, x.rank) for axis in np.ravel(known(axes, "the axes")).tolist()}


def _reduced(x: Array, axes: Array, keep_dims: bool = False, **_: Any) -> Shape:
    gone = reduced_axes(x, axes)
    return tuple(1 if i in gone else d for i, d in enumerate(x.shape) if keep_dims or i not in gone)


def _kept_axes(op: Operator) -> AxisMap:
    x, axes = op.inputs
    gone = () if op.options.get("keep_dims") else reduced_axes(x, axes)
    every = tuple(range(x.rank))
    return AxisMap(x.rank, [every, None], [tuple(axis for axis in every if axis not in gone)])


def _reduction(
    name: str, function: Function, result: OutputGrid, types: str, versions: str, **rest: Any
) -> OpSpec:
    def evaluate(x: Values, axes: Values, keep_dims: bool) -> Any:
        return function(x, axis=tuple({axis % x.ndim for axis in axes.flat}), keepdims=keep_dims)

    return builtin(
        name, [DATA, AXES], _reduced, evaluate, versions, result=result, types=types,
        table="ReducerOptions", fields={"keep_dims": False}, axes=_kept_axes, **rest,
    )  # fmt: skip


def _position(name: str, function: Function, table: str) -> OpSpec:
    return builtin(
        name, [DATA, AXES], _reduced, lambda x, axis, **_: function(x, axis.item()),
        "bool 3 2.9; i8 2 1.14; 1 1.9", result=NOT_QUANTIZED, types="f32 i32 i8 u8 bool qi8 qu8",
        table=table, fields={"output_type": INT64}, dtype=from_option("output_type"),
        axes=_kept_axes,
    )  # fmt: skip


def _cumsum(x: Values, axis: Values, exclusive: bool, reverse: bool) -> Any:
    flipped = (axis.item(),) * reverse
    x = np.flip(x, flipped)
    return np.flip(np.cumsum(x, axis.item()) - (x if exclusive else 0), flipped)


def _top_k(x: Values, k: Values) -> list[Values]:
    last_first = np.argsort(x[..., ::-1], axis=-1, stable=True)[..., ::-1][..., : k.item()]
    indices = x.shape[-1] - 1 - last_first
    return [np.take_along_axis(x, indices, -1), indices]


def _log_softmax(x: Values) -> Any:
    shifted = x - x.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def _response_normalization(x: Values, radius: int, bias: float, alpha: float, beta: float) -> Any:
    radius = min(radius, x.shape[-1])
    squares = np.pad(x * x, [(0, 0)] * 3 + [(radius, radius)])
    sums = np.lib.stride_tricks.sliding_window_view(squares, 2 * radius + 1, -1).sum(-1)
    return x / (bias + alpha * sums) ** beta


_ALL = f"{NUMBERS} {QUANTIZED}"
_LOG_GRID = OutputGrid("fixed", {"int8": (1 / 16, 127), "uint8": (1 / 16, 255)})

# fmt: off
MEAN = _reduction("MEAN", np.mean, FREE, _ALL, "i16 3 2.4; i8 2 1.14; 1 1.6", max_rank=XNNPACK_RANK)
SUM = _reduction("SUM", np.sum, FREE, _ALL, "i8 2 1.15; 1 1.10", max_rank=XNNPACK_RANK)
# Its quantized kernel rescales at every factor, which loses most of the result.
REDUCE_PROD = _reduction("REDUCE_PROD", np.prod, FREE, NUMBERS, "i8 2 2.6; i16 2 2.6; 1 1.11")
REDUCE_MAX = _reduction("REDUCE_MAX", np.max, SAME_SCALE, MOVABLE, "i16 3 2.5; i8 2 1.14; 1 1.11",
                        moves=Move.COMPARES, max_rank=XNNPACK_RANK)
REDUCE_MIN = _reduction("REDUCE_MIN", np.min, SAME_SCALE, MOVABLE, "i16 3 2.5; i8 2 1.14; 1 1.11",
                        moves=Move.COMPARES, max_rank=XNNPACK_RANK)
REDUCE_ANY = _reduction("REDUCE_ANY", np.any, NOT_QUANTIZED, "bool", "1 1.11")
REDUCE_ALL = _reduction("REDUCE_ALL", np.all, NOT_QUANTIZED, "bool", "1 2.6")
ARG_MAX = _position("ARG_MAX", np.argmax, "ArgMaxOptions")
ARG_MIN = _position("ARG_MIN", np.argmin, "ArgMinOptions")
CUMSUM = builtin(
    "CUMSUM", [DATA, AXES], same_shape, _cumsum, "1 2.4", result=FREE, types=NUMBERS,
    table="CumsumOptions", fields={"exclusive": False, "reverse": False}, axes=aligned)
TOPK_V2 = builtin(
    "TOPK_V2", [DATA, PARAMETER], lambda x, k: [(*x.shape[:-1], *entries(k))] * 2, _top_k,
    "i16 3 2.13; i8 2 1.14; 1 1.7", result=SAME_SCALE, types=MOVABLE,
    dtype=lambda spec, operands, options: [operands[0].dtype, INT32])
SOFTMAX = builtin(
    "SOFTMAX", [DATA], same_shape, lambda x, beta: np.exp(_log_softmax(x * beta)),
    "i16 3 2.3; i8 2 1.14; 1 1.5", result=UNIT_GRID, types=f"f32 {QUANTIZED}",
    table="SoftmaxOptions", fields={"beta": 1.0}, axes=along_last,
    min_rank=1, max_rank=XNNPACK_RANK)
LOG_SOFTMAX = builtin("LOG_SOFTMAX", [DATA], same_shape, _log_softmax, "i8 2 1.14; 1 1.14",
                      result=_LOG_GRID, types="f32 qi8 qu8", axes=along_last, min_rank=1)
L2_NORMALIZATION = builtin(
    "L2_NORMALIZATION", [DATA], same_shape,
    lambda x: x / np.maximum(np.linalg.norm(x, axis=-1, keepdims=True), 1e-6), "i8 2 1.14; 1 1.5",
    result=SIGNED_GRID, types="f32 qi8 qu8", table="L2NormOptions", axes=along_last)
LOCAL_RESPONSE_NORMALIZATION = builtin(
    "LOCAL_RESPONSE_NORMALIZATION", [DATA], same_shape, _response_normalization, "1 1.5",
    result=FREE, types="f32", table="LocalResponseNormalizationOptions",
    fields={"radius": 0, "bias": 1.0, "alpha": 1.0, "beta": 0.5}, max_rank=4)
# fmt: on
