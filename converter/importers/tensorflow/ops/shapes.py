"""Ops that read a shape, or make a tensor from one. Open sizes fold like fixed ones."""

from collections.abc import Sequence

import numpy as np

from converter.importers.common.lowering import conformed
from converter.importers.tensorflow.registry import lowers
from schemas import builder as b
from schemas import dims, ops
from schemas.dims import Dim
from schemas.graph import INT32, Array, DType, constant
from schemas.ops.traits import broadcast_shapes, known


@lowers("Shape", "ShapeN", "VariableShape")
def shapes(*inputs: Array, out_type: DType = INT32) -> list[Array]:
    return [b.shape_of(x, out_type) for x in inputs]


@lowers("Size")
def size(x: Array, *, out_type: DType = INT32) -> Array:
    return constant(np.array(dims.product(x.shape), object), out_type)


@lowers("Rank")
def rank(x: Array) -> Array:
    return constant(x.rank, INT32)


@lowers("BroadcastArgs")
def broadcast_args(x: Array, y: Array) -> Array:
    first, second = (tuple(conformed(each, Sequence[Dim], "shape")) for each in (x, y))
    return constant(np.array(broadcast_shapes(first, second), object), x.dtype)


@lowers("BroadcastTo")
def broadcast_to(x: Array, shape: Array) -> Array:
    if shape.value is None:
        return ops.BROADCAST_TO(x, shape)
    return b.broadcast_to(x, shape.value.reshape(-1).tolist())


@lowers("Fill")
def fill(shape: Array, value: Array) -> Array:
    return broadcast_to(value, shape)


@lowers("Range")
def arange(start: Array, limit: Array, delta: Array) -> Array:
    return b.arange(start, limit, delta)


@lowers("InvertPermutation")
def invert_permutation(order: Array) -> Array:
    return constant(np.argsort(known(order, "the permutation")), order.dtype)


@lowers("ListDiff", outputs=("out", "idx"))
def list_difference(x: Array, y: Array, *, out_idx: DType = INT32) -> list[Array]:
    values = np.array(known(x, "the list"), x.dtype)
    kept = np.flatnonzero(~np.isin(values, known(y, "what is taken from the list")))
    return [constant(values[kept]), constant(kept, out_idx)]


@lowers("RandomUniform", "RandomStandardNormal")
def random(shape: Array, *, dtype: DType, seed: int = 0, seed2: int = 0, op_type: str) -> Array:
    return (ops.RANDOM_UNIFORM if op_type == "RandomUniform" else ops.RANDOM_STANDARD_NORMAL)(shape)
