"""Lets an IF run when the branch that it does not take would not fit the open sizes.

LiteRT prepares both branches, but stops at the first op whose shape is known only as it runs.
"""

from graph_transforms.context import Context
from schemas import dims, ops
from schemas.graph import INT32, Array, Graph, Model, Operator, constant
from schemas.ops.traits import broadcast

BRANCHES = ("then_subgraph_index", "else_subgraph_index")


def prepare_branches_late(model: Model, context: Context) -> None:
    for graph in model.graphs():
        for op in graph.operators():
            if op.spec is ops.IF and not op.is_verbatim:
                for branch in map(op.options.__getitem__, BRANCHES):
                    _hide_shapes(branch)


def _hide_shapes(branch: Graph) -> None:
    operators = branch.operators()
    if all(map(_fits_any_size, operators)) or any(op.is_verbatim for op in operators):
        return
    late = {x: _with_late_shape(x) for x in branch.inputs if not dims.is_static(x.shape)}
    branch.set_inputs({op: [late.get(x, x) for x in op.inputs] for op in operators})


def _fits_any_size(op: Operator) -> bool:
    if all(dims.is_static(x.shape) for x in op.inputs + op.outputs):
        return True
    shapes = {x.shape for x in op.inputs if dims.product(x.shape) != 1}
    return op.spec is ops.SHAPE or (op.spec.infer is broadcast and len(shapes) == 1)


def _with_late_shape(x: Array) -> Array:
    """Built by hand, as these ops would fold. LiteRT works out a SHAPE early, but no MAXIMUM."""
    shape = Array(INT32, (x.rank,))
    Operator(ops.MAXIMUM, [ops.SHAPE(x), constant(0, INT32)], [shape], {})
    result = Array(x.dtype, x.shape, quantization=x.quantization, minmax=x.minmax)
    return Operator(ops.RESHAPE, [x, shape], [result], {}).output
