"""LOG, RSQRT, DIV and POW have a pole at 0, where a rounding puts every small value."""

import math
from collections.abc import Container, Mapping

from graph_transforms.simplify.activations import clamp_of
from schemas import ops
from schemas.graph import FLOAT32, Array, Graph, Operator, scalar
from schemas.quantization import MinMax

PROBABILITIES = (ops.SOFTMAX, ops.LOGISTIC)
MIXING = (ops.ADD, ops.SUB, ops.MUL, ops.DIV, ops.NEG, ops.SUM, ops.MEAN)
POLES = {ops.LOG: 0, ops.RSQRT: 0, ops.POW: 0, ops.DIV: 1, ops.FLOOR_DIV: 1, ops.FLOOR_MOD: 1}
QUARTER_STEP = 2**-10  # of an 8-bit range; the mean of what rounds to 0


def logged_probabilities(graph: Graph) -> set[Operator]:
    """The ops from a SOFTMAX or LOGISTIC to a LOG. On their grid, no logarithm is under -5.5."""
    operators = graph.operators()
    probabilities: set[Array] = set()
    for op in operators:
        computed = _reals(op)
        mixes = op.spec in MIXING or op.spec.clamps or op.spec.result.kind == "same"
        if op.spec in PROBABILITIES or (mixes and computed and probabilities.issuperset(computed)):
            probabilities.update(y for y in op.outputs if y.dtype == FLOAT32 and not y.minmax)
    found: set[Operator] = set()
    logged: set[Array] = set()
    for op in reversed(operators):
        is_log = op.spec is ops.LOG and op.inputs[0] in probabilities
        if is_log or not logged.isdisjoint(op.outputs):
            found.add(op)
            logged.update(() if op.spec in PROBABILITIES else _reals(op))
    return found


def exposed_poles(
    graph: Graph, rounded: Container[Array], measured: Mapping[Array, MinMax]
) -> dict[Operator, MinMax]:
    """The float ops that a rounding can drive into their pole, with that operand's range."""
    found = {}
    zeroed: set[Array] = set()  # float results that are 0 where a rounded value is
    for op in graph.operators():
        exposed = [x for x in _reals(op) if x in rounded or x in zeroed]
        if not exposed or op.output in rounded or op.is_verbatim:
            continue
        if _has_pole(op) and (x := op.inputs[POLES[op.spec]]) in exposed and not x.trained:
            # If the source meets the pole too, it may count on the infinity.
            is_finite = all(map(math.isfinite, measured.get(op.output, ())))
            ends = x.minmax or measured.get(x)
            if is_finite and ends and 0 < max(map(abs, ends)) < math.inf:
                found[op] = ends
        if not _avoids_zero(op):
            zeroed.update(op.outputs)
    return found


def off_the_pole(op: Operator, operands: list[Array], ends: MinMax) -> list[Array]:
    """The operands, with a small value in place of 0."""
    index = POLES[op.spec]
    x, small = operands[index], max(map(abs, ends)) * QUARTER_STEP
    is_positive = ends.min >= 0 or op.spec in (ops.LOG, ops.RSQRT)
    if is_positive and (source := x.made_by(ops.DEQUANTIZE)) and source.inputs[0].quantization:
        x = ops.MAXIMUM(x, source.inputs[0].quantization.scale / 4)
    else:
        is_at_pole = ops.LESS_EQUAL(x, 0) if is_positive else ops.EQUAL(x, 0)
        x = ops.SELECT_V2(is_at_pole, small if ends.max > 0 else -small, x)
    return [*operands[:index], x, *operands[index + 1 :]]


def _has_pole(op: Operator) -> bool:
    exponent = op.inputs[1].data if op.spec is ops.POW else None
    return op.spec in POLES and (exponent is None or bool((exponent < 0).any()))


def _avoids_zero(op: Operator) -> bool:
    """It gives more than 0 for 0, as the addition of an epsilon does."""
    if op.spec is ops.ADD:
        return (scalar(op.inputs[1]) or 0) > 0
    return op.spec in (*PROBABILITIES, ops.EXP, ops.RSQRT) or clamp_of(op.output)[1] > 0


def _reals(op: Operator) -> list[Array]:
    return [x for x in op.inputs if x.dtype == FLOAT32 and x.data is None]
