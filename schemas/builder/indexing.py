"""Reading and writing elements by index. Negative indices count from the end."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from schemas import dims, ops
from schemas.builder.arrange import cast, concat, move_axis, narrow, pad, reshape, take
from schemas.dims import Dim
from schemas.errors import InvalidOperands
from schemas.graph import INT32, Array, Values, constant
from schemas.ops.traits import agree, normal_axis


def gather(x: Array, indices: Array, axis: int) -> Array:
    """Constant indices that form a run become a slice, which XNNPACK takes."""
    axis = normal_axis(axis, x.rank)
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    if indices.data is not None and indices.data.size == 1:
        return reshape(take(x, indices.data.item(), axis), shape)
    indices = from_start(indices, x.shape[axis])
    if indices.data is not None and indices.data.size:
        run = indices.data.ravel()
        if (np.diff(run) == 1).all():
            return reshape(narrow(x, axis, int(run[0]), run.size), shape)
    return ops.GATHER(x, indices, axis=axis)


def take_along_axis(x: Array, indices: Array, axis: int) -> Array:
    """As numpy's, but `indices` may be shorter than `x` on the other axes."""
    agree(x.rank, indices.rank, "the ranks of the data and the indices")
    x, indices = move_axis(x, axis, -1), move_axis(indices, axis, -1)
    for other, size in enumerate(indices.shape[:-1]):
        x = narrow(x, other, 0, size)
    last = x.rank - 1
    taken = ops.GATHER(x, from_start(indices, x.shape[-1]), axis=last, batch_dims=last)
    return move_axis(taken, -1, axis)


def from_start(indices: Array, size: Dim) -> Array:
    """The kernels fail on negative indices. One that is out of range stays so."""
    if indices.data is not None and isinstance(size, int):
        return constant(_within(indices.data, size), INT32)
    if indices.data is not None and (indices.data >= 0).all():
        return cast(indices, INT32)
    wrapped = ops.ADD(indices, np.array(size, object))
    return ops.SELECT_V2(ops.LESS(indices, 0), wrapped, indices)


def overwrite(x: Array, indices: Values, updates: Array) -> Array:
    """`x` with updates at fixed places. The last axis of `indices` runs over the first of `x`."""
    depth = indices.shape[-1]
    sizes, rest = dims.fixed(x.shape[:depth]), x.shape[depth:]
    places = [_within(indices[..., axis], size).ravel() for axis, size in enumerate(sizes)]
    count, fresh = math.prod(sizes), math.prod(indices.shape[:-1])
    sources = np.arange(count).reshape(sizes)
    sources[tuple(places)] = count + np.arange(fresh)
    rows = concat([reshape(x, (count, *rest)), reshape(updates, (fresh, *rest))], 0)
    return reshape(gather(rows, constant(sources.ravel()), 0), x.shape)


def pad_from_data(x: Array, amounts: Sequence[tuple[Dim, Dim]], mode: Any) -> Array:
    """Padding by numpy's mode "reflect", "edge" or "wrap". A negative amount crops first."""
    x = pad(x, [(min(before, 0), min(after, 0)) for before, after in amounts])
    amounts = [(max(before, 0), max(after, 0)) for before, after in amounts]
    padded = {axis: row for axis, row in enumerate(amounts) if row != (0, 0)}
    sizes = [(x.shape[axis], n) for axis, row in padded.items() for n in row]
    fits = all(not dims.is_static([size, n]) or n < size for size, n in sizes)
    if padded and mode == "reflect" and fits:
        return ops.MIRROR_PAD(x, np.array(amounts, object), mode="REFLECT")
    for axis, row in padded.items():
        before, after = dims.fixed(row)
        if mode == "edge":
            first, last = narrow(x, axis, 0, 1), narrow(x, axis, x.shape[axis] - 1, 1)
            x = concat([first] * before + [x] + [last] * after, axis)
        else:
            cells = np.arange(*dims.fixed([x.shape[axis]]))
            x = gather(x, constant(np.pad(cells, (before, after), mode)), axis)
    return x


def _within(indices: Values, size: int) -> Values:
    outside = indices[(indices < -size) | (indices >= size)]
    if outside.size:
        raise InvalidOperands(f"index {outside[0]} is outside an axis of size {size}")
    return np.where(indices < 0, indices + size, indices)
