"""Moves between space and the batch. `block` has an entry for each axis from the second on."""

from collections.abc import Sequence

import numpy as np

from schemas import dims, ops
from schemas.builder.arrange import pad, reshape, transpose
from schemas.builder.windows import as_picture, from_picture
from schemas.diagnostics import InvalidOperands
from schemas.dims import Dim
from schemas.graph import Array
from schemas.ops.spec import OpSpec

_Amounts = Sequence[Sequence[Dim]]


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
