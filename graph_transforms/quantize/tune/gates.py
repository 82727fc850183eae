"""Activations that flatten out, so that part of their input's range needs no codes."""

import math
from typing import NamedTuple

from graph_transforms.quantize.plan.poles import logged_probabilities
from graph_transforms.quantize.plan.precision import real_operands
from schemas import ops
from schemas.graph import Array, Graph, Operator, scalar
from schemas.ops.spec import ACTIVATION_BOUNDS, SAME_SCALE
from schemas.quantization import MinMax

EVERYTHING = MinMax(-math.inf, math.inf)
SIGMOID_REACH = 6.3  # beyond it, the result rounds to an end of the fixed 8-bit grid
FLAT_BEYOND = {
    ops.LOGISTIC: MinMax(-SIGMOID_REACH, SIGMOID_REACH),
    ops.TANH: MinMax(-3.2, 3.2),
    ops.HARD_SWISH: MinMax(-3.0, math.inf),
    ops.GELU: MinMax(-4.0, math.inf),
    ops.ELU: MinMax(-7.0, math.inf),
}


class SelfGate(NamedTuple):
    """x * gate(x), as SiLU and hard-swish are spelled."""

    gate: Operator
    product: Operator


def ramp_of(op: Operator) -> MinMax | None:
    """The inputs between which a unary op's result changes."""
    if op.spec is ops.ADD and op.activation and (shift := scalar(op.inputs[1])) is not None:
        return MinMax(*(end - shift for end in ACTIVATION_BOUNDS[op.activation]))
    bounds = ACTIVATION_BOUNDS.get(op.spec.name)
    return MinMax(*bounds) if bounds else FLAT_BEYOND.get(op.spec)


def self_gate(x: Array) -> SelfGate | None:
    for gate in x.consumers:
        is_gate = gate.spec is ops.LOGISTIC or (gate.activation == "RELU6" and ramp_of(gate))
        if is_gate and gate.output.sole_producer(gate.spec):
            (product,) = gate.output.consumers
            if product.spec is ops.MUL and {*product.inputs} == {x, gate.output}:
                return SelfGate(gate, product)
    return None


def useful_ranges(graph: Graph) -> dict[Array, MinMax]:
    """For each array that has one, the range outside which its readers see no difference."""
    useful: dict[Array, MinMax] = {}
    logged = logged_probabilities(graph)  # a logarithm brings out the flat end
    for x in reversed(graph.arrays()):
        gated = self_gate(x)
        needs = [EVERYTHING] if x.is_root else []
        for op in x.consumers:
            if op in logged:
                needs.append(EVERYTHING)
            elif gated and op is gated.product and (ramp := ramp_of(gated.gate)):
                needs.append(MinMax(ramp.min, math.inf))
            elif op.spec.result is SAME_SCALE and x in real_operands(op).values():
                needs += [useful.get(y, EVERYTHING) for y in op.outputs]
            else:
                needs.append(ramp_of(op) or EVERYTHING)
        ends = [end for need in needs for end in need]
        if ends and x.data is None and (min(ends), max(ends)) != EVERYTHING:
            useful[x] = MinMax(min(ends), max(ends))
    return useful
