"""Ops that rearrange, select or repeat elements."""

from collections.abc import Callable
from typing import Any

import numpy as np

from schemas import dims
from schemas.dims import Dim, Shape
from schemas.errors import Inexpressible, InvalidOperands
from schemas.graph import INT32, INT64, Array, Operator, Values
from schemas.ops.spec import (
    AXES,
    DATA,
    NOT_QUANTIZED,
    PARAMETER,
    PER_AXIS,
    SAME_SCALE,
    SELECTOR,
    AxisMap,
    Operand,
    OpSpec,
    builtin,
)
from schemas.ops.traits import (
    COPYABLE,
    MOVABLE,
    NUMBERS,
    XNNPACK_RANK,
    agree,
    aligned,
    always,
    entries,
    from_option,
    known,
    normal_axis,
    same_shape,
    with_dim,
)


def _row(
    name: str,
    operands: list[Operand],
    infer: Callable[..., Any],
    evaluate: Callable[..., Any],
    versions: str,
    **rest: Any,
) -> OpSpec:
    traits = {"result": SAME_SCALE, "types": f"{MOVABLE} bool", "versions": versions, **rest}
    return builtin(name, *operands, infer=infer, evaluate=evaluate, **traits)


def _reshaped(x: Array, target: Array) -> tuple[Dim | None, ...]:
    shape = entries(target)
    if None in shape:  # it may turn out to be -1
        return tuple(None if dim == -1 else dim for dim in shape)
    total = dims.product(x.shape)
    if -1 in shape:
        rest = dims.product(dim for dim in shape if dim != -1)
        shape[shape.index(-1)] = total // rest if rest != 0 else 0
    if any(isinstance(dim, int) and dim < 0 for dim in shape):
        raise InvalidOperands(f"{shape} is no shape")
    agree(total, dims.product(shape), f"the element counts of {list(x.shape)} and {shape}")
    return tuple(shape)


def _transposed(x: Array, perm: Array) -> Shape:
    order = known(perm, "the permutation")
    if sorted(order) != list(range(x.rank)):
        raise InvalidOperands(f"{order} is no permutation of {x.rank} axes")
    return tuple(x.shape[axis] for axis in order)


def _joined(*parts: Array, axis: int) -> Shape:
    shape = parts[0].shape
    axis = normal_axis(axis, len(shape))
    for part in parts[1:]:
        agree(len(shape), part.rank, "the ranks of the parts")
        pairs = enumerate(zip(shape, part.shape, strict=True))
        shape = tuple(
            a + b if i == axis else agree(a, b, "the parts' sizes") for i, (a, b) in pairs
        )
    return shape


def _split(axis: Array, x: Array, num_splits: int) -> list[Shape]:
    index = normal_axis(known(axis, "the axis"), x.rank)
    return [with_dim(x.shape, index, x.shape[index] // num_splits)] * num_splits


def _sliced(x: Array, begin: Array, size: Array) -> tuple[Dim | None, ...]:
    rows = zip(x.shape, entries(begin), entries(size), strict=True)
    return tuple(n if n != -1 else None if start is None else d - start for d, start, n in rows)


def _slice(x: Values, begin: Values, size: Values) -> Any:
    return x[tuple(slice(b, None if n == -1 else b + n) for b, n in zip(begin, size, strict=True))]


def slice_bounds(size: Dim, start: Dim | None, stop: Dim | None, step: int) -> tuple[Dim, Dim]:
    """The first index and the count of a Python slice. Raises Undecidable on an unknown sign."""
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def clamp(index: Dim | None, default: Dim) -> Dim:
        if index is None:
            return default
        if isinstance(index, int) and index <= -dims.UNBOUNDED:
            return low
        return dims.maximum(index + size, low) if index < 0 else dims.minimum(index, high)

    first = clamp(start, low if step > 0 else high)
    last = clamp(stop, high if step > 0 else low)
    distance = last - first if step > 0 else first - last
    return first, dims.maximum(dims.ceil_div(distance, abs(step)), 0)


def _masked(values: list[Any], mask: int) -> list[Any]:
    return [None if mask >> axis & 1 else value for axis, value in enumerate(values)]


def _strided(
    x: Array, begin: Array, end: Array, strides: Array, begin_mask: int, end_mask: int
) -> tuple[Dim | None, ...]:
    def count(axis: int, start: Dim | None, stop: Dim | None, step: int | None) -> Dim | None:
        given = [(start, begin_mask), (stop, end_mask), (step, 0)]
        if step is None or any(v is None and not mask >> axis & 1 for v, mask in given):
            return None
        try:
            return slice_bounds(x.shape[axis], start, stop, step)[1]
        except dims.Undecidable:
            return None

    starts, stops = _masked(entries(begin), begin_mask), _masked(entries(end), end_mask)
    return tuple(map(count, range(x.rank), starts, stops, entries(strides)))


def _strided_slice(
    x: Values, begin: Values, end: Values, strides: Values, begin_mask: int, end_mask: int
) -> Any:
    starts, stops = _masked(begin.tolist(), begin_mask), _masked(end.tolist(), end_mask)
    return x[tuple(map(slice, starts, stops, strides.tolist()))]


def _padded(x: Array, paddings: Array, *_: Array, **__: Any) -> tuple[Dim | None, ...]:
    amounts = entries(paddings)
    rows = zip(x.shape, amounts[::2], amounts[1::2], strict=True)
    return tuple(
        None if None in (before, after) else d + before + after for d, before, after in rows
    )


def _pad(x: Values, paddings: Values, value: Any = 0) -> Any:
    return np.pad(x, paddings, constant_values=np.ravel(value)[0])


def _pad_axes(op: Operator) -> AxisMap:
    axes = aligned(op)
    return axes._replace(operands=[axes.operands[0], None, None][: len(op.inputs)])


def _tiled(x: Array, repeats: Array) -> tuple[Dim | None, ...]:
    return tuple(
        None if n is None else d * n for d, n in zip(x.shape, entries(repeats), strict=True)
    )


def _gathered(x: Array, indices: Array, axis: int, batch_dims: int) -> Shape:
    axis = normal_axis(axis, x.rank)
    return (*x.shape[:axis], *indices.shape[batch_dims:], *x.shape[axis + 1 :])


def _gather(x: Values, indices: Values, axis: int, batch_dims: int) -> Any:
    if batch_dims:
        rest = (axis % x.ndim - 1, batch_dims - 1)
        return np.stack([_gather(row, each, *rest) for row, each in zip(x, indices, strict=True)])
    return np.take(x, indices, axis)


def _gather_axes(op: Operator) -> AxisMap | None:
    x, indices = op.inputs
    if indices.rank != 1 or op.options["batch_dims"]:
        return None
    return AxisMap(x.rank, [tuple(range(x.rank)), None], [tuple(range(x.rank))])


def _gathered_nd(x: Array, indices: Array) -> Shape:
    if not isinstance(depth := indices.shape[-1], int):
        raise Inexpressible("the length of an index must be constant")
    return (*indices.shape[:-1], *x.shape[depth:])


def _scatter_nd(indices: Values, updates: Values, shape: Values) -> Any:
    result = np.zeros(shape, updates.dtype)
    np.add.at(result, tuple(np.moveaxis(indices, -1, 0)), updates)
    return result


def _to_depth_shape(x: Array, block_size: int) -> Shape:
    n, h, w, c = x.shape
    return n, h // block_size, w // block_size, c * block_size**2


def _to_depth(x: Values, block_size: int) -> Any:
    n, h, w, _ = x.shape
    blocks = x.reshape(n, h // block_size, block_size, w // block_size, -1)
    return blocks.swapaxes(2, 3).reshape(n, h // block_size, w // block_size, -1)


def _to_space_shape(x: Array, block_size: int) -> Shape:
    n, h, w, c = x.shape
    return n, h * block_size, w * block_size, c // block_size**2


def _to_space(x: Values, block_size: int) -> Any:
    n, h, w, _ = x.shape
    blocks = x.reshape(n, h, w, block_size, -1)
    return blocks.swapaxes(2, 3).reshape(n, h * block_size, w * block_size, -1)


def _to_batch_shape(x: Array, block: Array, paddings: Array) -> tuple[Dim | None, ...]:
    counts, amounts = known(block, "the block"), entries(paddings)
    rows = zip(x.shape[1:3], counts, amounts[::2], amounts[1::2], strict=True)
    sizes = [None if None in (p, q) else (size + p + q) // n for size, n, p, q in rows]
    return (x.shape[0] * dims.product(counts), *sizes, x.shape[3])


def _to_batch(x: Values, block: Values, paddings: Values) -> Any:
    x = np.pad(x, [(0, 0), *paddings, (0, 0)])
    return np.concatenate([x[:, i :: block[0], j :: block[1]] for i, j in np.ndindex(*block)])


def _from_batch_shape(x: Array, block: Array, crops: Array) -> tuple[Dim | None, ...]:
    counts, amounts = known(block, "the block"), entries(crops)
    rows = zip(x.shape[1:3], counts, amounts[::2], amounts[1::2], strict=True)
    sizes = [None if None in (p, q) else size * n - p - q for size, n, p, q in rows]
    return (x.shape[0] // dims.product(counts), *sizes, x.shape[3])


def _from_batch(x: Values, block: Values, crops: Values) -> Any:
    (top, bottom), (left, right), (height, width) = *crops, x.shape[1:3] * block
    whole = x.reshape(*block, -1, *x.shape[1:]).transpose(2, 3, 0, 4, 1, 5)
    return whole.reshape(-1, height, width, x.shape[3])[
        :, top : height - bottom, left : width - right
    ]


def _range_shape(*operands: Array) -> tuple[Dim | None]:
    start, limit, delta = (entries(operand)[0] for operand in operands)
    if start is None or limit is None or delta is None or isinstance(delta, dims.Poly):
        return (None,)
    if operands[0].dtype.kind == "f":
        if dims.is_static([start, limit]):
            return (max(int(np.ceil(np.float32(limit - start) / np.float32(delta))), 0),)
        if any(isinstance(x, float) and not x.is_integer() for x in (start, limit, delta)):
            return (None,)
        start, limit, delta = (int(x) if isinstance(x, float) else x for x in (start, limit, delta))
    distance = limit - start if delta > 0 else start - limit
    return (dims.maximum(dims.ceil_div(distance, abs(delta)), 0),)


def _range(start: Values, limit: Values, delta: Values) -> Any:
    return start + delta * np.arange(max(np.ceil((limit - start) / delta), 0), dtype=start.dtype)


_PAD_VERSIONS = "bool 5 2.20; rank5 4 2.6; i16 3 2.4; i8 2 1.14"
_BLOCKS = f"{NUMBERS} i8 u8 qi8 qu8"

# fmt: off
RESHAPE = _row("RESHAPE", [DATA, PARAMETER], _reshaped, lambda x, shape: x.reshape(shape), "1 1.5",
               types=f"{COPYABLE} f16")
TRANSPOSE = _row("TRANSPOSE", [DATA, PARAMETER], _transposed, np.transpose,
                 "rank7 8 2.22; rank6 6 2.12; i16 5 2.4; rank5 4 2.3; bool 3 1.15; i8 2 1.14;"
                 "1 1.6", types=COPYABLE)
CONCATENATION = _row("CONCATENATION", [DATA], _joined,
                     lambda *parts, axis: np.concatenate(parts, axis),
                     "u32 4 2.14; i16 3 2.3; i8 2 1.14; 1 1.5", types=f"{MOVABLE} bool u32",
                     table="ConcatenationOptions", fields={"axis": 0}, axes=aligned,
                     max_rank=XNNPACK_RANK)
SPLIT = _row("SPLIT", [AXES, DATA], _split,
             lambda axis, x, num_splits: np.split(x, num_splits, axis),
             "i16 4 2.3; i32 3 1.14; i8 2 1.14; 1 1.5", types=MOVABLE,
             table="SplitOptions", fields={"num_splits": 1}, axes=aligned, max_rank=XNNPACK_RANK)
SLICE = _row("SLICE", [DATA, PER_AXIS, PER_AXIS], _sliced, _slice,
             "u32 6 2.14; rank5 5 2.5; i16 4 2.4; i8 2 1.14; 1 1.14", types=COPYABLE, axes=aligned)
STRIDED_SLICE = _row("STRIDED_SLICE", [DATA, PER_AXIS, PER_AXIS, PER_AXIS], _strided,
                     _strided_slice, "u32 7 2.14; rank5 4 2.2; bool 3 2.1; i8 2 1.14; 1 1.6",
                     table="StridedSliceOptions", fields={"begin_mask": 0, "end_mask": 0},
                     types=COPYABLE, axes=aligned)
PAD = _row("PAD", [DATA, PER_AXIS], _padded, _pad, f"{_PAD_VERSIONS}; 1 1.5", axes=aligned,
           max_rank=5)
PADV2 = _row("PADV2", [DATA, PER_AXIS, DATA], _padded, _pad, f"{_PAD_VERSIONS}; 1 1.9",
             axes=_pad_axes, max_rank=5)
MIRROR_PAD = _row("MIRROR_PAD", [DATA, PER_AXIS], _padded,
                  lambda x, paddings, mode: np.pad(x, paddings, mode.lower()),
                  "i16 3 2.12; i8 2 2.3; 1 1.13.1", types=COPYABLE, table="MirrorPadOptions",
                  fields={"mode": "REFLECT"}, axes=aligned)
TILE = _row("TILE", [DATA, PER_AXIS], _tiled, np.tile, "i8 3 2.8; 1 1.10.1", types=COPYABLE,
            axes=aligned)
BROADCAST_TO = _row("BROADCAST_TO", [DATA, PER_AXIS], lambda x, shape: tuple(entries(shape)),
                    np.broadcast_to, "i8 3 2.5; i16 3 2.5; 2 2.5", types=COPYABLE, axes=aligned)
REVERSE_V2 = _row("REVERSE_V2", [DATA, AXES], same_shape, lambda x, axes: np.flip(x, tuple(axes)),
                  "i8 3 2.5; bool 2 2.2; 1 1.14",  # several axes have to stay adjacent
                  axes=lambda op: aligned(op) if op.inputs[1].shape == (1,) else None)
GATHER = _row("GATHER", [DATA, SELECTOR], _gathered, _gather,
              "int4 7 2.15; batch_dims 5 2.5; i16 4 2.4; bool 3 1.15; i8 2 1.14; 1 1.6",
              table="GatherOptions", fields={"axis": 0, "batch_dims": 0}, axes=_gather_axes)
GATHER_ND = _row("GATHER_ND", [DATA, SELECTOR], _gathered_nd,
                 lambda x, indices: x[tuple(np.moveaxis(indices, -1, 0))],
                 "bool 5 2.16; i16 3 2.5; 1 1.14")
# Untouched cells get the code 0 and not the zero point, so no quantized kernel is listed.
SCATTER_ND = _row("SCATTER_ND", [PARAMETER, DATA, PARAMETER],
                  lambda indices, updates, shape: tuple(entries(shape)), _scatter_nd, "1 2.1",
                  types=f"{NUMBERS} i8 u8 bool")
SPACE_TO_DEPTH = _row("SPACE_TO_DEPTH", [DATA], _to_depth_shape, _to_depth, "i8 2 1.14; 1 1.5",
                      types=_BLOCKS, table="SpaceToDepthOptions", fields={"block_size": 1},
                      max_rank=4)
DEPTH_TO_SPACE = _row("DEPTH_TO_SPACE", [DATA], _to_space_shape, _to_space, "i8 2 2.5; 1 2.1",
                      types=_BLOCKS, table="DepthToSpaceOptions", fields={"block_size": 1},
                      max_rank=4)
SPACE_TO_BATCH_ND = _row("SPACE_TO_BATCH_ND", [DATA, PARAMETER, PARAMETER], _to_batch_shape,
                         _to_batch, "i16 4 2.12; i8 2 1.14; 1 1.6", types=MOVABLE, max_rank=4)
BATCH_TO_SPACE_ND = _row("BATCH_TO_SPACE_ND", [DATA, PARAMETER, PARAMETER], _from_batch_shape,
                         _from_batch, "i16 4 2.12; i8 2 1.14; 1 1.6", types=MOVABLE, max_rank=4)
WHERE = _row("WHERE", [DATA], lambda x: (None, x.rank), np.argwhere, "1 1.14", types="bool",
             result=NOT_QUANTIZED, dtype=always(INT64))
SHAPE = _row("SHAPE", [DATA], lambda x, out_type: (x.rank,), lambda x, out_type: np.array(x.shape),
             "1 1.10", result=NOT_QUANTIZED, types=f"{COPYABLE} f16",
             table="ShapeOptions", fields={"out_type": INT32}, dtype=from_option("out_type"))
RANGE = _row("RANGE", [DATA, DATA, DATA], _range_shape, _range, "i64 2 2.14; 1 1.13",
             result=NOT_QUANTIZED, types=NUMBERS, max_rank=1)
# fmt: on
