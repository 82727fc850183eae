"""Removes and merges ops that only move data."""

from graph_transforms.rewrite import Rules
from schemas import builder as b
from schemas import dims, ops
from schemas.graph import Array, Operator
from schemas.ops.reductions import reduced_axes
from schemas.ops.spatial import kernel_of
from schemas.ops.spec import like

RULES = Rules()


@RULES.on(ops.RESHAPE, ops.PAD, ops.PADV2, ops.SLICE, ops.TILE, ops.BROADCAST_TO)
def drop_idle_move(op: Operator) -> Array | None:
    return op.inputs[0] if op.inputs[0].shape == op.output.shape else None


@RULES.on(ops.RESHAPE)
def merge_reshapes(op: Operator) -> Array | None:
    first = op.inputs[0].made_by(ops.RESHAPE)
    return like(op, first.inputs[0], op.inputs[1]) if first else None


@RULES.on(ops.RESHAPE)
def let_reduction_shape_itself(op: Operator) -> Array | None:
    reduction = op.inputs[0].sole_producer(ops.MEAN, ops.SUM, ops.REDUCE_MAX, ops.REDUCE_MIN)
    if reduction is None:
        return None
    other = like(reduction, keep_dims=not reduction.options["keep_dims"])
    return other if other.shape == op.output.shape else None


@RULES.on(ops.MEAN, ops.SUM, ops.REDUCE_MAX, ops.REDUCE_MIN)
def drop_idle_reduction(op: Operator) -> Array | None:
    x, axes = op.inputs
    is_idle = all(x.shape[axis] == 1 for axis in reduced_axes(x, axes))
    return b.reshape(x, op.output.shape) if is_idle else None


@RULES.on(ops.PAD)
def merge_pads(op: Operator) -> Array | None:
    first = op.inputs[0].sole_producer(ops.PAD)
    if first is None or first.inputs[1].value is None or op.inputs[1].value is None:
        return None
    return ops.PAD(first.inputs[0], first.inputs[1].value + op.inputs[1].value)


@RULES.on(ops.AVERAGE_POOL_2D)
def average_whole_picture_by_mean(op: Operator) -> Array | None:
    """XNNPACK takes an int8 MEAN, which also has an output scale of its own."""
    (x,) = op.inputs
    if kernel_of(op) != x.shape[1:3] or dims.product(op.output.shape[1:3]) != 1 or op.activation:
        return None
    return ops.MEAN(x, [1, 2], keep_dims=True)
