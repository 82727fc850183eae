"""Reading and writing elements by index. Negative indices count from the end."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from schemas import dims, ops
from schemas.builder.arrange import (
    cast,
    concat,
    expand_dims,
    full,
    move_axis,
    narrow,
    pad,
    reshape,
    take,
)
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


def gather_nd(x: Array, indices: Array, batch_dims: int = 0) -> Array:
    """The last axis of `indices` runs over the axes of `x` that follow the shared batch axes."""
    (depth,) = dims.fixed(indices.shape[-1:])
    if not batch_dims < indices.rank or not 0 < depth <= x.rank - batch_dims:
        raise InvalidOperands(f"indices of shape {list(indices.shape)} do not fit {list(x.shape)}")
    batch, sizes = x.shape[:batch_dims], x.shape[batch_dims : batch_dims + depth]
    rows = reshape(x, (*batch, dims.product(sizes), *x.shape[batch_dims + depth :]))
    return ops.GATHER(rows, flat_places(indices, sizes), axis=batch_dims, batch_dims=batch_dims)


def flat_places(indices: Array, sizes: Sequence[Dim]) -> Array:
    """Coordinates along the last axis, as int32 positions among all cells of such sizes."""
    indices, places = cast(indices, INT32), None
    for axis, size in enumerate(sizes):
        index = from_start(take(indices, axis, -1), size)
        places = ops.ADD(ops.MUL(places, np.array(size, object)), index) if places else index
    return places or full(indices.shape[:-1], 0, INT32)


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


def arange(start: Array, limit: Array, delta: Array) -> Array:
    if delta.data is not None and not delta.data.all():
        raise InvalidOperands("the step is 0")
    return ops.RANGE(*(reshape(each, ()) for each in (start, limit, delta)))


def positions(size: Dim | Array) -> Array:
    """0, 1, ... as int32."""
    limit = cast(reshape(size, ()), INT32) if isinstance(size, Array) else np.array(size, object)
    return ops.RANGE(constant(0, INT32), limit, 1)


def one_hot(indices: Array, depth: Dim | Array, on: Array, off: Array, axis: int = -1) -> Array:
    """An index outside 0 to `depth` - 1, a negative one included, matches nothing."""
    axis = normal_axis(axis, indices.rank + 1)
    indices = indices if indices.dtype.itemsize >= 4 else cast(indices, INT32)
    classes = expand_dims(positions(depth), *range(1, indices.rank + 1 - axis))
    matches = ops.EQUAL(expand_dims(indices, axis), cast(classes, indices.dtype))
    return ops.SELECT_V2(matches, on, off)


def band(x: Array, first: Dim | None, last: Dim | None) -> Array:
    """Zeros outside the diagonals from `first` to `last`. The main one is 0, and upper ones > 0."""
    rows, columns = map(positions, x.shape[-2:])
    for limit, compare in ((first, ops.GREATER_EQUAL), (last, ops.LESS_EQUAL)):
        if limit is not None:
            diagonal = ops.ADD(expand_dims(rows, 1), np.array(limit, object))
            x = ops.SELECT_V2(compare(columns, diagonal), x, 0)
    return x


def overwrite(x: Array, indices: Array, updates: Array) -> Array:
    """The last axis of `indices` runs over the first of `x`. A place gets its last update."""
    (depth,) = dims.fixed(indices.shape[-1:])
    sizes, rest = x.shape[:depth], x.shape[depth:]
    count, fresh = dims.product(sizes), dims.product(indices.shape[:-1])
    if fresh == 0:
        return x
    rows = concat([reshape(x, (count, *rest)), reshape(updates, (fresh, *rest))], 0)
    places = constant([0], INT32)
    for axis, size in enumerate(sizes):
        index = from_start(reshape(cast(take(indices, axis, -1), INT32), [fresh]), size)
        places = ops.ADD(ops.MUL(places, np.array(size, object)), index)
    return reshape(ops.GATHER(rows, _sources(places, count)), x.shape)


def _sources(places: Array, count: Dim) -> Array:
    """For each of `count` rows its own number, or `count` + i if update i is the last for it."""
    if places.data is not None and isinstance(count, int):
        sources = np.arange(count)
        sources[places.data] = count + np.arange(places.data.size)
        return constant(sources, INT32)
    # SCATTER_ND adds up duplicates, so sorting finds them. Among equals it keeps the order.
    (fresh,) = places.shape
    ordered, age = ops.TOPK_V2.results(ops.REVERSE_V2(places, [0]), np.array(fresh, object))
    is_newest = ops.NOT_EQUAL(ordered, narrow(pad(ordered, [(1, 0)], -1), 0, 0, fresh))
    jump = ops.SUB(np.array(count + fresh - 1, object), ops.ADD(age, ordered))
    jumps = ops.SELECT_V2(is_newest, jump, 0)
    scattered = ops.SCATTER_ND(expand_dims(ordered, 1), jumps, np.array([count], object))
    return ops.ADD(scattered, positions(count))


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
