"""Padding that may crop or that repeats the data, and padded moves between space and the batch.

Their `block` has an entry for each axis from the second on.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from schemas import dims, limits, ops
from schemas.builder.arrange import concat, narrow, pad, reshape, transpose
from schemas.builder.indexing import positions
from schemas.builder.windows import as_picture, from_picture
from schemas.diagnostics import InvalidOperands
from schemas.dims import Dim
from schemas.graph import Array
from schemas.ops.spec import OpSpec

_Amounts = Sequence[Sequence[Dim]]


def pad_or_crop(x: Array, amounts: Sequence[tuple[Dim, Dim]], value: Any) -> Array:
    """As `pad`, where an open amount may turn out to be negative."""
    unsure = {
        axis: (before, x.shape[axis] + before + after)
        for axis, (before, after) in enumerate(amounts)
        if not dims.is_static([before, after]) and min(map(dims.lowest, (before, after))) < 0
    }
    grown = [_at_least_zero(row) if axis in unsure else row for axis, row in enumerate(amounts)]
    x = pad(x, grown, value)
    for axis, (before, size) in unsure.items():
        x = narrow(x, axis, dims.maximum(-before, 0), size)
    return x


def pad_from_data(x: Array, amounts: Sequence[tuple[Dim, Dim]], mode: Any) -> Array:
    """Padding by numpy's mode "reflect", "edge" or "wrap". A negative amount crops first."""
    x = pad_or_crop(x, [(dims.minimum(p, 0), dims.minimum(q, 0)) for p, q in amounts], 0)
    amounts = [_at_least_zero(row) for row in amounts]
    padded = {axis: row for axis, row in enumerate(amounts) if row != (0, 0)}
    sizes = [(x.shape[axis], n) for axis, row in padded.items() for n in row]
    fits = all(not dims.is_static([size, n]) or n < size for size, n in sizes)
    if padded and mode == "reflect" and fits:
        return ops.MIRROR_PAD(x, np.array(amounts, object), mode="REFLECT")
    for axis, row in padded.items():
        if mode == "edge" and dims.is_static(row):
            before, after = map(limits.parts, dims.fixed(row))
            first, last = narrow(x, axis, 0, 1), narrow(x, axis, x.shape[axis] - 1, 1)
            x = concat([first] * before + [x] + [last] * after, axis)
        else:
            x = ops.GATHER(x, _padded_cells(x.shape[axis], *row, mode), axis=axis)
    return x


def _padded_cells(size: Dim, before: Dim, after: Dim, mode: str) -> Array:
    cells = ops.SUB(positions(before + size + after), np.array(before, object))
    if mode == "edge":
        return ops.MINIMUM(ops.MAXIMUM(cells, 0), np.array(size - 1, object))
    if mode == "wrap":
        return ops.FLOOR_MOD(cells, np.array(size, object))
    period = np.array(dims.maximum(2 * size - 2, 1), object)
    cells = ops.FLOOR_MOD(cells, period)
    return ops.MINIMUM(cells, ops.SUB(period, cells))


def _at_least_zero(row: tuple[Dim, Dim]) -> tuple[Dim, Dim]:
    return dims.maximum(row[0], 0), dims.maximum(row[1], 0)


def space_to_batch(x: Array, block: Sequence[int], paddings: _Amounts) -> Array:
    if y := _by_kernel(ops.SPACE_TO_BATCH_ND, x, block, paddings):
        return y
    count, rest = len(block), x.shape[1 + len(block) :]
    x = pad(x, [(0, 0), *((before, after) for before, after in paddings), *[(0, 0)] * len(rest)])
    sizes = [size // n for size, n in zip(x.shape[1:], block, strict=False)]
    pairs = [size for pair in zip(sizes, block, strict=True) for size in pair]
    cells = reshape(x, (x.shape[0], *pairs, dims.product(rest)))
    moved = transpose(cells, _blocks_first(count))
    return reshape(moved, (x.shape[0] * dims.product(block), *sizes, *rest))


def batch_to_space(x: Array, block: Sequence[int], crops: _Amounts) -> Array:
    if y := _by_kernel(ops.BATCH_TO_SPACE_ND, x, block, crops):
        return y
    count, batch = len(block), x.shape[0] // dims.product(block)
    sizes, rest = x.shape[1 : 1 + count], x.shape[1 + count :]
    cells = reshape(x, (*block, batch, *sizes, dims.product(rest)))
    moved = transpose(cells, np.argsort(_blocks_first(count)).tolist())
    whole = reshape(moved, (batch, *(s * n for s, n in zip(sizes, block, strict=True)), *rest))
    cuts = [(-before, -after) for before, after in map(dims.fixed, crops)]
    return pad(whole, [(0, 0), *cuts, *[(0, 0)] * len(rest)])


def _blocks_first(count: int) -> list[int]:
    return [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2)]


def _by_kernel(spec: OpSpec, x: Array, block: Sequence[int], amounts: _Amounts) -> Array | None:
    """Channels go last and 1-D data gets a height of 1, as for a convolution in between."""
    if not len(block) == len(amounts) < x.rank or min(block, default=1) < 1:
        raise InvalidOperands(f"blocks of {list(block)} do not fit data of rank {x.rank}")
    rows = [(n, *row) for n, row in zip(block, amounts, strict=True)]
    if len(block) == x.rank - 1 > 0 and rows[0] == (1, 0, 0):
        order = [0, *range(2, x.rank), 1]
        y = _by_kernel(spec, transpose(x, order), block[1:], amounts[1:])
        return y and transpose(y, np.argsort(order).tolist())
    if x.rank not in (3, 4) or len(block) > x.rank - 2:
        return None
    idle = [(1, 0, 0)]
    table = np.array(idle * (4 - x.rank) + rows + idle * (x.rank - 2 - len(rows)), object)
    return from_picture(spec(as_picture(x), table[:, 0], table[:, 1:]), x.rank)
