"""Weights that are stored as float16 become float32, as the quantizer needs them in plain sight."""

from graph_transforms.rewrite import Rules
from schemas import ops
from schemas.graph import FLOAT32, Array, Model, Operator, constant

RULES = Rules()


def widen_float16_weights(model: Model) -> None:
    RULES.apply(next(model.graphs()))


@RULES.on(ops.DEQUANTIZE)
def widen(op: Operator) -> Array | None:
    (x,) = op.inputs
    return constant(x.data, FLOAT32) if x.data is not None and x.dtype.kind == "f" else None
