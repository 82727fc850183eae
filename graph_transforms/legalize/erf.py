"""Spells out the error function, which has no kernel."""

from graph_transforms.rewrite import Rules
from schemas import builder as b
from schemas import ops
from schemas.graph import Array, Graph, Operator, constant

RULES = Rules()
# Of x * P(x^2), fitted to artanh(erf(x)) up to the point where erf rounds to 1. Highest first.
COEFFICIENTS = -2.8393124e-06, 6.8171111e-05, -0.00056232061, -0.00026503659, 0.10280419, 1.1283751
SATURATION = 4.0


def expand_erf(graph: Graph) -> None:
    RULES.apply(graph)


@RULES.on(ops.ERF)
def erf_by_tanh(op: Operator) -> Array:
    """ERF(x) -> TANH(x * P(x * x)), which is within 1e-6."""
    x = b.clamp(op.inputs[0], -SATURATION, SATURATION)
    square, polynomial = ops.MUL(x, x), constant(COEFFICIENTS[0])
    for coefficient in COEFFICIENTS[1:]:
        polynomial = ops.ADD(ops.MUL(square, polynomial), coefficient)
    return ops.TANH(ops.MUL(x, polynomial))
