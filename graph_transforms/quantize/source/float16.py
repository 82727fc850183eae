"""A source's float16 weights: float32 for the quantizer, and otherwise as small as they were."""

from graph_transforms.context import Context
from graph_transforms.quantize.compress import compress_weights
from graph_transforms.rewrite import Rules
from schemas import ops
from schemas.graph import FLOAT32, Array, Model, Operator, constant

RULES = Rules()


def widen_float16_weights(model: Model, context: Context) -> None:
    for graph in model.entries():
        RULES.apply(graph)


def keep_float16(model: Model, context: Context) -> None:
    before = set(model.operators())
    for graph in model.entries():
        compress_weights(graph, dict.fromkeys(graph.operators(), "float16"))
    if not before.issuperset(model.operators()):
        context.log.note("The weights are stored as float16, as in the source.")


@RULES.on(ops.DEQUANTIZE)
def widen(op: Operator) -> Array | None:
    """DEQUANTIZE(k) -> float32(k), for a float16 k."""
    (x,) = op.inputs
    return constant(x.data, FLOAT32) if x.data is not None and x.dtype.kind == "f" else None
