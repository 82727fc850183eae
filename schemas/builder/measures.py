"""Sizes that only the data can tell, as Dims, so that the other composites can take them."""

import numpy as np

from schemas import dims, ops
from schemas.builder.arrange import cast, narrow, reshape
from schemas.dims import Dim
from schemas.graph import INT32, Array, constant
from schemas.ops.traits import entries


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
