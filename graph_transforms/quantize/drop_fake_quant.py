"""DropFakeQuant: the node goes, and what it knew stays on the Array."""

from graph_transforms.rewrite import substitute
from schemas import builder as b
from schemas import ops
from schemas.graph import Array, Graph
from schemas.ops.spec import BLENDED


def drop_fake_quant(graph: Graph) -> None:
    """Leaves `minmax`, and of a trained grid also `narrow_range`, the bit width and the axis."""
    for op in graph.operators():
        if op.spec is not ops.FAKE_QUANT:
            continue
        x = op.inputs[0]
        if not _may_take_a_grid(x):
            # An idle op carries the range, until Quantize puts a requantize in its place.
            x = ops.RESHAPE(x, b.shape_of(x))
        x.minmax, x.trained = op.options.get("minmax"), op.options.get("trained")
        substitute(graph, op, [x])


def _may_take_a_grid(x: Array) -> bool:
    if len(x.consumers) > 1 or x.is_root or x.minmax:
        return False
    if (op := x.producer) is None:
        return True
    return op.spec.result.kind != "fixed" and op.spec.result is not BLENDED and len(op.outputs) == 1
