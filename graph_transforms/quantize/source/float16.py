"""A source's float16 weights: float32 for the quantizer, and otherwise as small as they were."""

from graph_transforms.quantize.compress import compress_weights
from graph_transforms.rewrite import Rules
from schemas import ops
from schemas.graph import FLOAT32, Array, Model, Operator, constant

RULES = Rules()


def widen_float16_weights(model: Model) -> None:
    RULES.apply(next(model.graphs()))


def keep_float16(model: Model) -> list[str]:
    """Returns a note, if any weights are large enough for it to matter."""
    before = set(model.operators())
    for graph in model.entries():
        compress_weights(graph, dict.fromkeys(graph.operators(), "float16"))
    is_changed = not before.issuperset(model.operators())
    return ["The weights are stored as float16, as in the source."] * is_changed


@RULES.on(ops.DEQUANTIZE)
def widen(op: Operator) -> Array | None:
    (x,) = op.inputs
    return constant(x.data, FLOAT32) if x.data is not None and x.dtype.kind == "f" else None
