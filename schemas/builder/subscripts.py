"""Python's subscripts, as TensorFlow and TFLite encode them: three vectors and five bit masks."""

from collections.abc import Sequence

import numpy as np

from schemas import dims, ops
from schemas.builder.arrange import cast, concat, expand_dims, narrow, reshape, sliced, take
from schemas.builder.indexing import gather
from schemas.diagnostics import InvalidOperands, UnsupportedNode
from schemas.dims import Dim
from schemas.graph import INT32, Array, constant
from schemas.ops.traits import entries, with_dim

_Bound = Dim | Array | None  # an Array is a vector of one, which only the data can tell


def strided_slice(
    x: Array,
    begin: Array | Sequence[Dim],
    end: Array | Sequence[Dim],
    strides: Array | Sequence[Dim],
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Array:
    """Bit i of a mask is about entry i of the vectors. `begin` and `end` may be computed."""
    starts, stops, steps = map(_bounds, (begin, end, strides))
    if not len(starts) == len(stops) == len(steps):
        raise InvalidOperands("the starts, ends and strides differ in number")
    real = [i for i in range(len(steps)) if not (ellipsis_mask | new_axis_mask) >> i & 1]
    if len(real) > x.rank or ellipsis_mask.bit_count() > 1:
        raise InvalidOperands(f"the subscript does not fit data of rank {x.rank}")
    axis = 0
    kept: list[int | None] = []  # for each axis of the result, that of `x`; None for a new one
    cuts: dict[int, slice] = {}
    for i, (start, stop, step) in enumerate(zip(starts, stops, steps, strict=True)):
        if ellipsis_mask >> i & 1:
            kept += range(axis, axis := axis + x.rank - len(real))
            continue
        if new_axis_mask >> i & 1:
            kept.append(None)
            continue
        if shrink_axis_mask >> i & 1:
            x, cuts[axis] = _one_cell(x, axis, start)
        elif isinstance(step, int):
            kept.append(axis)
            first = None if begin_mask >> i & 1 else start
            cuts[axis] = slice(first, None if end_mask >> i & 1 else stop, step)
        else:
            raise UnsupportedNode("the strides must be constant")
        axis += 1
    for each, cut in cuts.items():
        if isinstance(cut.start, Array) or isinstance(cut.stop, Array):
            x, cuts[each] = _sliced_at_run_time(x, each, cut), slice(None)
    x = sliced(x, {each: cut for each, cut in cuts.items() if cut != slice(None, None, 1)})
    return reshape(x, [1 if each is None else x.shape[each] for each in kept] + [*x.shape[axis:]])


def _bounds(vector: Array | Sequence[Dim]) -> list[Dim | Array]:
    if not isinstance(vector, Array):
        return list(vector)
    found = enumerate(entries(vector))
    return [cast(narrow(vector, 0, i, 1), INT32) if n is None else n for i, n in found]


def _one_cell(x: Array, axis: int, index: Dim | Array) -> tuple[Array, slice]:
    """A fixed index becomes a slice, so that it shares an op with the other axes."""
    size = x.shape[axis]
    if isinstance(index, Array):
        return gather(x, index, axis), slice(None, None, 1)
    if isinstance(index, int) and isinstance(size, int) and -size <= index < size:
        return x, slice(index, index + 1 or None)
    return expand_dims(take(x, index, axis), axis), slice(None, None, 1)


def _sliced_at_run_time(x: Array, axis: int, cut: slice) -> Array:
    def vector_and_mask(bound: _Bound) -> tuple[Array, int]:
        if isinstance(bound, int):
            bound = max(-dims.UNBOUNDED, min(bound, dims.UNBOUNDED))
        entry = bound if isinstance(bound, Array) else constant(np.array([bound or 0]), INT32)
        before, after = (constant([0] * n, INT32) for n in (axis, x.rank - 1 - axis))
        return concat([before, entry, after], 0), 2**x.rank - 1 - (bound is not None) * 2**axis

    (begin, begin_mask), (end, end_mask) = vector_and_mask(cut.start), vector_and_mask(cut.stop)
    steps = with_dim((1,) * x.rank, axis, cut.step)
    return ops.STRIDED_SLICE(x, begin, end, steps, begin_mask=begin_mask, end_mask=end_mask)
