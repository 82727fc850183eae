"""Builtins in the op table's terms. One that has a row and no entry here is built by its row."""

import inspect
from collections.abc import Callable, Sequence
from functools import cache, partial, reduce
from typing import Any

import numpy as np

from converter.tflite.file import listed
from converter.tflite.options import options_of, row_for
from schemas import builder as b
from schemas import dims, ops
from schemas.diagnostics import UnsupportedNode
from schemas.graph import FLOAT32, INT32, Array, StoredOperator, constant
from schemas.ops.spec import TABLE, OpSpec
from schemas.ops.traits import entries, known, normal_axis

Lowering = Callable[..., Array | list[Array]]
# These choose between integer kernels, which is the quantizer's business.
RESET = {"pot_scale_int16": False, "asymmetric_quantize_inputs": False}
_signature = cache(inspect.signature)


def lower(
    stored: StoredOperator, operands: Sequence[Array], declared: Sequence[Array]
) -> list[Array]:
    if stored.builtin in FROM_ALL_OPTIONS:
        function, options = FROM_ALL_OPTIONS[stored.builtin], options_of(stored)
    elif row := row_for(stored, declared):
        spec, options = row
        options = {key: RESET.get(key, value) for key, value in options.items()}
        function = FROM_ROW_OPTIONS.get(spec, spec.results)
        if spec not in FROM_ROW_OPTIONS and len(operands) not in spec.arity:
            raise UnsupportedNode("the row takes another number of operands")
    else:
        raise UnsupportedNode("no row has this op with these options")
    try:
        _signature(function).bind(*operands, **options)
    except TypeError as error:
        raise UnsupportedNode(f"the op has other operands or options: {error}") from None
    results = function(*operands, **options)
    return results if isinstance(results, list) else [results]


def _numbers(parameter: Array) -> list[int]:
    return listed(np.ravel(known(parameter, "a parameter")))


def _reshape(x: Array, shape: Array | None = None, *, new_shape: Any = None) -> Array:
    if shape is None or shape.rank != 1 or shape.dtype != INT32:
        sizes = listed(new_shape)
        if shape is not None and not sizes:
            raise UnsupportedNode("the shape is no int32 vector")
        return b.reshape(x, [] if sizes == [0] else sizes)  # how old files spell a scalar
    return ops.RESHAPE(x, shape) if shape.value is None else b.reshape(x, entries(shape))


def _strided_slice(*operands: Array, offset: bool = False, **masks: int) -> Array:
    if offset:
        raise UnsupportedNode("the ends are offsets")
    x, begin, end, strides = operands
    return b.strided_slice(x, begin, end, strides, **masks)


def _split_v(x: Array, sizes: Array, axis: Array, **_: int) -> list[Array]:
    (index,) = _numbers(axis)
    return b.split_with_rest(x, _numbers(sizes), index)


def _split(axis: Array, x: Array, *, num_splits: int) -> list[Array]:
    (index,) = _numbers(axis)
    return b.split(x, [x.shape[index] // num_splits] * num_splits, index)


def _broadcast(x: Array, shape: Array) -> Array:
    sizes = entries(shape)
    if shape.value is None:
        return ops.BROADCAST_TO(b.with_rank(x, len(sizes)), shape)
    return b.broadcast_to(x, sizes)


def _select(condition: Array, x: Array, y: Array) -> Array:
    """A vector chooses whole rows."""
    aligned = b.expand_dims(condition, *range(condition.rank, x.rank))
    return ops.SELECT_V2(aligned, x, y)


def _gather(x: Array, indices: Array, *, axis: int, batch_dims: int) -> Array:
    if indices.data is not None and not batch_dims:
        return b.gather(x, indices, axis)
    batch_dims += indices.rank * (batch_dims < 0)
    return ops.GATHER(x, indices, axis=normal_axis(axis, x.rank), batch_dims=batch_dims)


def _layer(
    spec: OpSpec, x: Array, weights: Array, bias: Array | None = None, **options: Any
) -> Array:
    (channels,) = dims.fixed([weights.shape[spec.operand(1).channel_axis or 0]])
    if spec is ops.DEPTHWISE_CONV_2D:
        options["depth_multiplier"] = channels // dims.fixed(x.shape[-1:])[0]
    zeros = np.broadcast_to(np.float32(0), channels)
    return spec(x, weights, b.reshape(bias, [channels]) if bias else zeros, **options)


def _product(x: Array, y: Array, *, adj_x: bool, adj_y: bool, **_: bool) -> Array:
    """Weights go to FULLY_CONNECTED, where each channel can have a scale of its own."""
    if y.rank == 2 and y.data is not None and y.dtype == FLOAT32 and not adj_x:
        return b.matmul(x, b.transpose(y, (1, 0)) if adj_y else y)
    return ops.BATCH_MATMUL(x, y, adj_x=adj_x, adj_y=adj_y)


def _reduction(spec: OpSpec, x: Array, axes: Array, *, keep_dims: bool) -> Array:
    return b.reduce_axes(spec, x, _numbers(axes), keep_dims) if x.rank else x


def _blocks(function: Callable[..., Array], x: Array, block: Array, amounts: Array) -> Array:
    if amounts.value is None:
        raise UnsupportedNode("the amounts depend on data")
    return function(x, _numbers(block), amounts.value.tolist())


FROM_ALL_OPTIONS: dict[str, Lowering] = {
    "ADD_N": lambda *terms: reduce(ops.ADD, terms),
    "BROADCAST_ARGS": b.broadcast_args,
    "EMBEDDING_LOOKUP": lambda ids, table: ops.GATHER(table, ids),
    "EXPAND_DIMS": lambda x, axis: b.expand_dims(x, *_numbers(axis)),
    "FILL": lambda shape, value: _broadcast(value, shape),
    "PACK": lambda *parts, axis, values_count: b.stack(parts, axis),
    "RANK": lambda x: constant(x.rank, INT32),
    "RESHAPE": _reshape,
    "SELECT": _select,
    "SPLIT_V": _split_v,
    "SQUEEZE": lambda x, squeeze_dims=None: b.squeeze_listed(x, listed(squeeze_dims)),
    "STRIDED_SLICE": _strided_slice,
    "UNPACK": lambda x, num, axis: b.unstack(x, num, axis),
    "ZEROS_LIKE": lambda x: b.broadcast_to(constant(0, x.dtype), x.shape),
}
FROM_ROW_OPTIONS: dict[OpSpec, Lowering] = {
    ops.BATCH_MATMUL: _product,
    ops.BATCH_TO_SPACE_ND: partial(_blocks, b.batch_to_space),
    ops.BROADCAST_TO: _broadcast,
    ops.CONCATENATION: lambda *parts, axis: b.concat(parts, axis),
    ops.GATHER: _gather,
    ops.SHAPE: lambda x, out_type: b.shape_of(x, out_type),
    ops.SPACE_TO_BATCH_ND: partial(_blocks, b.space_to_batch),
    ops.SPLIT: _split,
    ops.TRANSPOSE: lambda x, order: b.transpose(x, _numbers(order)),
    **{s: partial(_layer, s) for s in (ops.CONV_2D, ops.DEPTHWISE_CONV_2D, ops.FULLY_CONNECTED)},
    **{s: partial(_reduction, s) for s in TABLE.values() if s.table == "ReducerOptions"},
}
