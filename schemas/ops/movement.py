"""Ops that rearrange, join, pad or repeat elements, or move blocks of a picture."""

from typing import Any

import numpy as np

from schemas import dims
from schemas.diagnostics import InvalidOperands
from schemas.dims import Dim, Shape
from schemas.graph import INT32, Array, Operator, Values
from schemas.ops.spec import (
    ANY_NUMBER,
    AXES,
    DATA,
    NOT_QUANTIZED,
    PARAMETER,
    PER_AXIS,
    mover,
)
from schemas.ops.traits import agree, aligned, entries, known, normal_axis, same_shape, with_dim
from schemas.traits import (
    COPYABLE,
    MOVABLE,
    NUMBERS,
    XNNPACK_RANK,
    AxisMap,
    Move,
    from_option,
)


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


def _padded(x: Array, paddings: Array, *_: Array, **__: Any) -> tuple[Dim | None, ...]:
    amounts = entries(paddings)
    rows = zip(x.shape, amounts[::2], amounts[1::2], strict=True)
    return tuple(None if None in ends else size + sum(ends) for size, *ends in rows)


def _pad(x: Values, paddings: Values, value: Any = 0) -> Any:
    return np.pad(x, paddings, constant_values=np.ravel(value)[0])


def _pad_axes(op: Operator) -> AxisMap:
    axes = aligned(op)
    return axes._replace(operands=[axes.operands[0], None, None][: len(op.inputs)])


def _tiled(x: Array, repeats: Array) -> tuple[Dim | None, ...]:
    rows = zip(x.shape, entries(repeats), strict=True)
    return tuple(None if count is None else size * count for size, count in rows)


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
    (top, bottom), (left, right) = crops
    height, width = x.shape[1:3] * block
    whole = x.reshape(*block, -1, *x.shape[1:]).transpose(2, 3, 0, 4, 1, 5)
    picture = whole.reshape(-1, height, width, x.shape[3])
    return picture[:, top : height - bottom, left : width - right]


_BLOCKS = f"{NUMBERS} i8 u8 qi8 qu8"
_BATCH_VERSIONS = "i16 4 2.12; not_rank4 3 2.3; i8 2 1.14; 1 1.6"
_PAD_VERSIONS = "bool 5 2.20; rank5 4 2.6; i16 3 2.4; i8 2 1.14"

# fmt: off
RESHAPE = mover("RESHAPE", [DATA, PARAMETER], _reshaped, lambda x, shape: x.reshape(shape), "1 1.5",
                moves=Move.REARRANGES, types=f"{COPYABLE} f16")
TRANSPOSE = mover("TRANSPOSE", [DATA, PARAMETER], _transposed, np.transpose,
                  "rank7 8 2.22; rank6 6 2.12; i16 5 2.4; rank5 4 2.3; bool 3 1.15; i8 2 1.14;"
                  "1 1.6", moves=Move.REARRANGES, types=COPYABLE, min_rank=1)
CONCATENATION = mover("CONCATENATION", [DATA], _joined,
                      lambda *parts, axis: np.concatenate(parts, axis),
                      "u32 4 2.14; i16 3 2.3; i8 2 1.14; 1 1.5", types=f"{MOVABLE} bool u32",
                      table="ConcatenationOptions", fields={"axis": 0}, axes=aligned,
                      moves=Move.REARRANGES, arity=ANY_NUMBER, max_rank=XNNPACK_RANK)
SPLIT = mover("SPLIT", [AXES, DATA], _split,
              lambda axis, x, num_splits: np.split(x, num_splits, axis),
              "i16 4 2.3; i32 3 1.14; i8 2 1.14; 1 1.5", moves=Move.REARRANGES, types=MOVABLE,
              table="SplitOptions", fields={"num_splits": 1}, axes=aligned, max_rank=XNNPACK_RANK)
PAD = mover("PAD", [DATA, PER_AXIS], _padded, _pad, f"{_PAD_VERSIONS}; 1 1.5", axes=aligned,
            moves=Move.PADS, max_rank=5)
PADV2 = mover("PADV2", [DATA, PER_AXIS, DATA], _padded, _pad, f"{_PAD_VERSIONS}; 1 1.9",
              moves=Move.SELECTS, axes=_pad_axes, max_rank=5)
MIRROR_PAD = mover("MIRROR_PAD", [DATA, PER_AXIS], _padded,
                   lambda x, paddings, mode: np.pad(x, paddings, mode.lower()),
                   "i16 3 2.12; i8 2 2.3; 1 1.13.1", types=COPYABLE, table="MirrorPadOptions",
                   fields={"mode": "REFLECT"}, moves=Move.COPIES, axes=aligned)
TILE = mover("TILE", [DATA, PER_AXIS], _tiled, np.tile, "i8 3 2.8; 1 1.10.1", types=COPYABLE,
             moves=Move.COPIES, axes=aligned)
BROADCAST_TO = mover("BROADCAST_TO", [DATA, PER_AXIS], lambda x, shape: tuple(entries(shape)),
                     np.broadcast_to, "i8 3 2.5; i16 3 2.5; 2 2.5", moves=Move.COPIES,
                     types=COPYABLE, axes=aligned)
REVERSE_V2 = mover("REVERSE_V2", [DATA, AXES], same_shape, lambda x, axes: np.flip(x, tuple(axes)),
                   "i8 3 2.5; bool 2 2.2; 1 1.14", moves=Move.REARRANGES, min_rank=1,
                   # Several axes have to stay adjacent.
                   axes=lambda op: aligned(op) if op.inputs[1].shape == (1,) else None)
SHAPE = mover("SHAPE", [DATA], lambda x, out_type: (x.rank,), lambda x, out_type: np.array(x.shape),
              "1 1.10", result=NOT_QUANTIZED, types=f"{COPYABLE} f16",
              table="ShapeOptions", fields={"out_type": INT32}, dtype=from_option("out_type"))
SPACE_TO_DEPTH = mover("SPACE_TO_DEPTH", [DATA], _to_depth_shape, _to_depth, "i8 2 1.14; 1 1.5",
                       types=_BLOCKS, table="SpaceToDepthOptions", fields={"block_size": 1},
                       moves=Move.REARRANGES, max_rank=4)
DEPTH_TO_SPACE = mover("DEPTH_TO_SPACE", [DATA], _to_space_shape, _to_space, "i8 2 2.5; 1 2.1",
                       types=_BLOCKS, table="DepthToSpaceOptions", fields={"block_size": 1},
                       moves=Move.REARRANGES, max_rank=4)
SPACE_TO_BATCH_ND = mover("SPACE_TO_BATCH_ND", [DATA, PARAMETER, PARAMETER], _to_batch_shape,
                          _to_batch, _BATCH_VERSIONS, types=MOVABLE, max_rank=4,
                          moves=Move.PADS)
BATCH_TO_SPACE_ND = mover("BATCH_TO_SPACE_ND", [DATA, PARAMETER, PARAMETER], _from_batch_shape,
                          _from_batch, _BATCH_VERSIONS, types=MOVABLE, max_rank=4,
                          moves=Move.COPIES)
# fmt: on
