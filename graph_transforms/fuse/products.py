"""Matrix products absorb the reshapes and transposes in front of them."""

import numpy as np

from graph_transforms.fuse.affine import Layer
from graph_transforms.rewrite import Rules
from schemas import builder as b
from schemas import dims, ops
from schemas.graph import Array, Operator
from schemas.ops.spec import like
from schemas.ops.traits import known

RULES = Rules()


@RULES.on(ops.FULLY_CONNECTED)
def drop_flatten(op: Operator) -> Array | None:
    """The kernel flattens by itself."""
    x, *rest = op.inputs
    if op.output.rank != 2:
        return None
    if (reshape := x.made_by(ops.RESHAPE)) and reshape.inputs[1].value is not None:
        flattened = like(op, reshape.inputs[0], *rest, keep_num_dims=False)
        is_whole_axes = _row_axes(reshape.inputs[0], rest[0]) is not None
        fits = reshape.inputs[0].rank <= op.spec.max_rank
        return flattened if is_whole_axes and fits and flattened.shape == op.output.shape else None
    return like(op, keep_num_dims=False) if op.options["keep_num_dims"] else None


@RULES.on(ops.FULLY_CONNECTED)
def permute_weights_not_data(op: Operator) -> Array | None:
    """A flattened feature map may come in any order, if the weights expect that order."""
    layer = Layer.of(op)
    transpose = op.inputs[0].made_by(ops.TRANSPOSE)
    if layer is None or transpose is None or op.options["keep_num_dims"]:
        return None
    order, rows = known(transpose.inputs[1], "the order"), _row_axes(layer.x, op.inputs[1])
    if rows is None or order[:rows] != list(range(rows)):
        return None
    columns = b.reshape(op.inputs[1], (-1, *layer.x.shape[rows:]))
    restored = b.transpose(columns, [0, *(np.argsort(order[rows:]) + 1).tolist()])
    weights = b.reshape(restored, op.inputs[1].shape)
    return like(op, transpose.inputs[0], weights, *op.inputs[2:])


@RULES.on(ops.BATCH_MATMUL)
def transpose_inside_product(op: Operator) -> Array | None:
    x, y = op.inputs
    transpose = y.made_by(ops.TRANSPOSE)
    swap = [*range(y.rank - 2), y.rank - 1, y.rank - 2]
    if transpose is None or known(transpose.inputs[1], "the order") != swap:
        return None
    return like(op, x, transpose.inputs[0], adj_y=not op.options["adj_y"])


def _row_axes(x: Array, weights: Array) -> int | None:
    """How many leading axes count rows, if the others together are one row."""
    splits = (i for i in range(1, x.rank) if dims.product(x.shape[i:]) == weights.shape[1])
    return next(splits, None)
