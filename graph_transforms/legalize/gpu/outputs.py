"""Compiled models find an output by its tensor, so each needs one that an op writes."""

from graph_transforms.legalize.copies import copied
from schemas import ops
from schemas.graph import Array, Graph
from schemas.ops.spec import type_code


def separate_outputs(graph: Graph) -> None:
    taken, outputs = set(graph.inputs), []
    for y in graph.outputs:
        is_borrowed = y in taken or y.data is not None or _may_be_fused_away(y)
        is_copyable = 0 not in y.shape and ops.TRANSPOSE.supports(type_code(y.dtype))
        outputs.append(copied(y) if is_borrowed and is_copyable else y)
        taken.add(y)
    if outputs != graph.outputs:
        graph.set_outputs(outputs)


def _may_be_fused_away(y: Array) -> bool:
    """The accelerator fuses a layer norm unless an op reads its parts. An output is no op."""
    return bool(y.consumers and y.made_by(ops.MEAN, ops.RSQRT))
