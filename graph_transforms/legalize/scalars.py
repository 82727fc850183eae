"""Kernels that count on an axis crash on a scalar, or give garbage, so none reaches them."""

from graph_transforms.rewrite import Rules
from schemas import builder as b
from schemas import ops
from schemas.graph import Array, Graph, Operator
from schemas.ops.spec import like

RULES = Rules()


def spare_scalars(graph: Graph) -> None:
    RULES.apply(graph)


@RULES.on(ops.TRANSPOSE, ops.SLICE, ops.STRIDED_SLICE, ops.REVERSE_V2, ops.BROADCAST_TO)
def drop_move_of_scalar(op: Operator) -> Array | None:
    """TRANSPOSE(x) -> x, and likewise the other moves, from a scalar to a scalar."""
    return None if op.inputs[0].rank or op.output.rank else op.inputs[0]


@RULES.on(ops.DYNAMIC_UPDATE_SLICE)
def replace_whole_scalar(op: Operator) -> Array | None:
    """DYNAMIC_UPDATE_SLICE(x, y) -> y, for scalars."""
    return None if op.output.rank else op.inputs[1]


@RULES.on(ops.SOFTMAX, ops.LOG_SOFTMAX)
def normalize_as_row(op: Operator) -> Array | None:
    """SOFTMAX(x) -> RESHAPE(SOFTMAX(RESHAPE(x))), with one axis in between."""
    return None if op.output.rank else b.reshape(like(op, b.with_rank(op.inputs[0], 1)), ())


@RULES.on(ops.SCATTER_ND)
def scatter_as_row(op: Operator) -> Array | None:
    """SCATTER_ND(i, x) -> SCATTER_ND([i], [x]), for a scalar x."""
    indices, x, shape = op.inputs
    return None if x.rank else like(op, b.with_rank(indices, 2), b.with_rank(x, 1), shape)
