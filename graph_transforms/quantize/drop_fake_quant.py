"""DropFakeQuant: the node goes, and what it knew stays on the Array."""

from graph_transforms.rewrite import substitute
from schemas import builder as b
from schemas import ops
from schemas.graph import Graph


def drop_fake_quant(graph: Graph) -> None:
    for op in graph.operators():
        if op.spec is not ops.FAKE_QUANT:
            continue
        (x,) = op.inputs
        has_fixed_grid = x.producer is not None and x.producer.spec.result.kind == "fixed"
        if len(x.consumers) > 1 or x.is_root or x.minmax or has_fixed_grid:
            # The range is not the array's alone. An idle op carries it until Quantize requantizes.
            x = ops.RESHAPE(x, b.shape_of(x))
        x.minmax = op.options["minmax"]
        substitute(graph, op, [x])
