"""Removes and merges ops that only move data."""

import math

import numpy as np

from graph_transforms.rewrite import Rules
from schemas import builder as b
from schemas import dims, ops
from schemas.graph import FLOAT32, Array, Operator
from schemas.ops.reductions import reduced_axes
from schemas.ops.spatial import kernel_of
from schemas.ops.spec import like
from schemas.ops.traits import with_dim

RULES = Rules()
REDUCTIONS = [ops.MEAN, ops.SUM, ops.REDUCE_MAX, ops.REDUCE_MIN]
SMOOTH_ACTIVATIONS = [ops.GELU, ops.LOGISTIC, ops.TANH, ops.ELU]
ACTIVATIONS = [*SMOOTH_ACTIVATIONS, ops.HARD_SWISH, ops.RELU, ops.RELU6, ops.LEAKY_RELU]


@RULES.on(ops.RESHAPE, ops.PAD, ops.PADV2, ops.SLICE, ops.TILE, ops.BROADCAST_TO)
def drop_idle_move(op: Operator) -> Array | None:
    """RESHAPE(x) -> x, and likewise a pad, a slice or a repeat, where the shape stays."""
    return op.inputs[0] if op.inputs[0].shape == op.output.shape else None


@RULES.on(ops.RESHAPE)
def merge_reshapes(op: Operator) -> Array | None:
    """RESHAPE(RESHAPE(x)) -> RESHAPE(x)."""
    first = op.inputs[0].made_by(ops.RESHAPE)
    return like(op, first.inputs[0], op.inputs[1]) if first else None


@RULES.on_pair([ops.RESHAPE], ACTIVATIONS)
def merge_reshapes_around_activation(op: Operator, activation: Operator) -> Array | None:
    """RESHAPE(RELU(RESHAPE(x))) -> RESHAPE(RELU(x))."""
    first = activation.inputs[0].sole_producer(ops.RESHAPE)
    return like(op, like(activation, first.inputs[0]), op.inputs[1]) if first else None


@RULES.on_pair([ops.RESHAPE], [ops.PAD])
def merge_reshapes_around_padding(op: Operator, pad: Operator) -> Array | None:
    """RESHAPE(PAD(RESHAPE(x))) -> PAD(RESHAPE(x)), as between two 1-D convolutions."""
    if pad.inputs[1].value is None:
        return None
    x, shape = pad.inputs[0], op.output.shape
    activation = x.sole_producer(*ACTIVATIONS)
    first = (activation.inputs[0] if activation else x).sole_producer(ops.RESHAPE)
    units = (i for i, size in enumerate(shape) if size == 1)
    axis = next((i for i in units if shape[:i] + shape[i + 1 :] == pad.output.shape), None)
    if first is None or axis is None or len(shape) > pad.spec.max_rank:
        return None
    return ops.PAD(b.expand_dims(x, axis), np.insert(pad.inputs[1].value, axis, 0, 0))


@RULES.on_pair([ops.RESHAPE], REDUCTIONS)
def let_reduction_shape_itself(op: Operator, reduction: Operator) -> Array | None:
    """RESHAPE(SUM(x)) -> SUM(x, keep_dims=True), or the other way round."""
    other = like(reduction, keep_dims=not reduction.options["keep_dims"])
    return other if other.shape == op.output.shape else None


@RULES.on_pair([ops.RESHAPE], [ops.FULLY_CONNECTED])
def let_product_keep_its_axes(op: Operator, product: Operator) -> Array | None:
    """RESHAPE(FULLY_CONNECTED(RESHAPE(x))) -> FULLY_CONNECTED(x, keep_num_dims=True)."""
    if op.output.shape[-1:] != product.output.shape[-1:]:
        return None
    x, weights, *bias = product.inputs
    x = flatten.inputs[0] if (flatten := x.made_by(ops.RESHAPE)) else x
    if x.shape != (*op.output.shape[:-1], weights.shape[1]) or x.rank > product.spec.max_rank:
        return None
    return like(product, x, weights, *bias, keep_num_dims=True)


@RULES.on_pair([ops.RESHAPE], [ops.TILE])
def repeat_by_resizing(op: Operator, tile: Operator) -> Array | None:
    """RESHAPE(TILE(RESHAPE(x))) -> RESIZE_NEAREST_NEIGHBOR(x), which is how Keras upsamples."""
    expand = tile.inputs[0].made_by(ops.RESHAPE)
    if expand is None or tile.inputs[1].data is None:
        return None
    x, repeats = expand.inputs[0], tile.inputs[1].data.tolist()
    axis, count = int(np.argmax(repeats)) - 1, max(repeats)
    if x.rank != 4 or x.dtype != FLOAT32 or axis not in (1, 2) or math.prod(repeats) != count:
        return None
    wanted = b.expand_dims(x, axis + 1).shape, with_dim(x.shape, axis, x.shape[axis] * count)
    if (expand.output.shape, op.output.shape) != wanted:
        return None
    flags = b.KERNEL_FLAGS["edges"]  # no cell's centre is near a border, so rounding is harmless
    other = x.sole_producer(ops.RESIZE_NEAREST_NEIGHBOR)
    if other and other.options == flags and other.inputs[0].shape[axis] == x.shape[axis]:
        x = other.inputs[0]
    return ops.RESIZE_NEAREST_NEIGHBOR(x, np.array(op.output.shape[1:3], object), **flags)


@RULES.on(*REDUCTIONS)
def drop_idle_reduction(op: Operator) -> Array | None:
    """SUM(x) -> RESHAPE(x), where the reduced axes have size 1."""
    x, axes = op.inputs
    is_idle = all(x.shape[axis] == 1 for axis in reduced_axes(x, axes))
    return b.reshape(x, op.output.shape) if is_idle else None


@RULES.on_pair([ops.PAD], [ops.PAD])
def merge_pads(op: Operator, first: Operator) -> Array | None:
    """PAD(PAD(x, j), k) -> PAD(x, j + k)."""
    if first.inputs[1].value is None or op.inputs[1].value is None:
        return None
    return ops.PAD(first.inputs[0], first.inputs[1].value + op.inputs[1].value)


@RULES.on(ops.AVERAGE_POOL_2D)
def average_whole_picture_by_mean(op: Operator) -> Array | None:
    """AVERAGE_POOL_2D(x) -> MEAN(x), which XNNPACK takes in int8, with a scale of its own."""
    (x,) = op.inputs
    if kernel_of(op) != x.shape[1:3] or dims.product(op.output.shape[1:3]) != 1 or op.activation:
        return None
    return ops.MEAN(x, [1, 2], keep_dims=True)
