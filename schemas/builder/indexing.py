"""Reading elements by index, and sizes that only data can tell. Negative indices count back."""

from collections.abc import Sequence

import numpy as np

from schemas import dims, ops
from schemas.builder.arrange import cast, expand_dims, full, move_axis, narrow, reshape, take
from schemas.diagnostics import InvalidOperands, UnsupportedNode
from schemas.dims import Dim
from schemas.graph import BOOL, INT32, INT64, Array, Values, constant
from schemas.ops.traits import agree, broadcast_shapes, entries, normal_axis


def as_size(count: Array) -> Dim:
    """A Dim is read off some array, so this builds one that is `count` long."""
    count = reshape(count, [1])
    (known,) = entries(count)
    return ops.BROADCAST_TO(np.zeros(1, bool), count).shape[0] if known is None else known


def as_sizes(vector: Array, signed: bool = False) -> list[Dim]:
    def measured(index: int) -> Dim:
        value = narrow(reshape(vector, [-1]), 0, index, 1)
        if not signed:
            return as_size(value)
        return as_size(ops.MAXIMUM(value, 0)) - as_size(ops.MAXIMUM(ops.NEG(value), 0))

    return [measured(i) if dim is None else dim for i, dim in enumerate(entries(vector))]


def target_sizes(x: Array, shape: Array, zero_copies: bool) -> list[Dim]:
    """For a reshape. An entry may turn out to be -1, or a 0 that stands for the size in `x`."""
    known = entries(shape)
    if None not in known:
        return known
    target = cast(reshape(shape, [-1]), INT32)
    if zero_copies:
        own = np.array([*x.shape, *[0] * len(known)][: len(known)], object)
        target = ops.SELECT_V2(ops.EQUAL(target, 0), constant(own, INT32), target)
    if -1 not in known:
        others = ops.MAXIMUM(ops.NEG(ops.REDUCE_PROD(target, [0])), 1)
        total = np.array(dims.product(x.shape), object)
        target = ops.SELECT_V2(ops.LESS(target, 0), ops.FLOOR_DIV(total, others), target)
    return [as_size(narrow(target, 0, i, 1)) if d is None else d for i, d in enumerate(known)]


def broadcast_args(first: Array, second: Array) -> Array:
    """The shape to which two shapes broadcast."""
    if first.value is None or second.value is None:
        raise UnsupportedNode("the shapes must be constant, but are computed at run time")
    shape = broadcast_shapes(tuple(entries(first)), tuple(entries(second)))
    return constant(np.array(shape, object), first.dtype)


def gather(x: Array, indices: Array, axis: int) -> Array:
    """Constant indices that form a run become a slice, which XNNPACK takes."""
    if indices.dtype.kind not in "iu":
        raise InvalidOperands(f"indices cannot be {indices.dtype}")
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


def reverse_sequence(x: Array, lengths: Array, time_axis: int, batch_axis: int) -> Array:
    """Each item's first steps are reversed, as many as its length."""
    front = [normal_axis(axis, x.rank) for axis in (batch_axis, time_axis)]
    order = front + [axis for axis in range(x.rank) if axis not in front]
    steps, ends = positions(x.shape[time_axis]), expand_dims(cast(lengths, INT32), 1)
    sources = ops.SELECT_V2(ops.LESS(steps, ends), ops.SUB(ops.SUB(ends, 1), steps), steps)
    y = ops.GATHER(ops.TRANSPOSE(x, order), sources, axis=1, batch_dims=1)
    return ops.TRANSPOSE(y, np.argsort(order).tolist())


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


def nonzero(x: Array) -> Array:
    """One row of int64 coordinates for each element that is not zero."""
    return ops.WHERE(cast(x, BOOL)) if x.data is None else constant(np.argwhere(x.data), INT64)


def cut_at_run_time(x: Array, axis: int, start: Array, stop: Array, step: Array) -> Array:
    """A slice by int64 scalars. One that runs backwards starts at the first cell at the least."""
    size = constant(np.array(x.shape[axis], object), INT64)
    back = cast(ops.LESS(step, 0), INT64)

    def bound(index: Array, low: Array | int) -> Array:
        index = ops.ADD(index, ops.MUL(cast(ops.LESS(index, 0), INT64), size))
        return cast(ops.MINIMUM(ops.MAXIMUM(index, low), ops.SUB(size, back)), INT32)

    first, last = bound(start, 0), bound(stop, ops.NEG(back))
    step = cast(ops.MINIMUM(ops.MAXIMUM(step, -dims.UNBOUNDED), dims.UNBOUNDED), INT32)
    count = as_size(ops.MAXIMUM(ops.NEG(ops.FLOOR_DIV(ops.SUB(first, last), step)), 0))
    return ops.GATHER(x, ops.ADD(ops.MUL(positions(count), step), first), axis=axis)


def _within(indices: Values, size: int) -> Values:
    outside = indices[(indices < -size) | (indices >= size)]
    if outside.size:
        raise InvalidOperands(f"index {outside[0]} is outside an axis of size {size}")
    return np.where(indices < 0, indices + size, indices)
