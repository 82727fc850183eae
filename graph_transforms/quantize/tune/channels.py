"""Which channels must be scaled together, so that the graph still computes the same.

Every channel of an activation has a variable. Layers start new ones, ops that commute with a
positive scale hand them on, and any other op pins what it touches to a scale of 1.
"""

from collections.abc import Callable

import numpy as np

from graph_transforms.fuse.affine import LAYERS, AffineOp
from graph_transforms.quantize.plan.precision import real_operands
from graph_transforms.quantize.tune.gates import SelfGate, self_gate
from graph_transforms.quantize.tune.heads import heads_of
from schemas import ops
from schemas.graph import FLOAT32, Array, Graph, Operator, Values
from schemas.ops.reductions import reduced_axes
from schemas.ops.spec import PARAMETER_ROLES

Ungating = Callable[[SelfGate], bool]  # whether its gate may read an unscaled copy

PINNED = 0
PER_CHANNEL = (
    *(ops.RELU, ops.LEAKY_RELU, ops.MAX_POOL_2D, ops.AVERAGE_POOL_2D, ops.PAD, ops.RESHAPE),
    *(ops.RESIZE_BILINEAR, ops.RESIZE_NEAREST_NEIGHBOR, ops.MIRROR_PAD),
)


class Channels:
    def __init__(
        self, graph: Graph, may_change: Callable[[Operator], bool], may_ungate: Ungating
    ) -> None:
        self.layers: list[AffineOp] = []
        self.gates: dict[Array, SelfGate] = {}  # their gates need the scale taken out again
        self._parents = [PINNED]  # a union-find forest over the variables
        self._variables: dict[Array, Values] = {}
        for op in graph.operators():
            if not (may_change(op) and self._follow(op, may_ungate)):
                for array in op.inputs:
                    self._pin(array)
        heads = heads_of(graph)
        for array in list(self._variables):
            if array.is_root or array.minmax or array in heads:
                self._pin(array)
        roots = np.array([self._root(variable) for variable in range(len(self._parents))])
        self.count = len(roots)
        self.variables = {a: roots[v] for a, v in self._variables.items() if roots[v].any()}

    def _follow(self, op: Operator, may_ungate: Ungating) -> bool:
        operands = list(real_operands(op).values())
        if not operands or not all(map(_has_channels, op.outputs)) or op.is_verbatim:
            return False
        x = operands[0]
        if op.spec in LAYERS:
            return self._add_layer(op)
        gated = self_gate(x) if x in self._variables else None
        if gated and op is gated.gate and may_ungate(gated):
            self.gates[x] = gated
            return True
        if op.activation not in (None, "RELU"):
            return False
        if op.spec is ops.MUL:
            # The scale passes through one factor of full size, and the other is pinned.
            scaled = [a for a in operands if a in self._variables and a.shape == op.output.shape]
            first, second = operands
            if not scaled or first is second:
                return False
            self._pin(second if first is scaled[0] else first)
            return self._hand_on(op, [self._of(scaled[0])])
        if op.spec is ops.CONCATENATION and op.options["axis"] % x.rank == x.rank - 1:
            return self._hand_on(op, [np.concatenate([self._of(part) for part in operands])])
        if op.spec in (ops.ADD, ops.SUB, ops.CONCATENATION):
            if any(array.shape[-1:] != op.output.shape[-1:] for array in operands):
                return False
            for other in operands[1:]:
                self._unite(self._of(x), self._of(other))
            return self._hand_on(op, [self._of(x)])
        return _has_channels(x) and self._hand_on(op, _moved(op, x, self._of(x)))

    def _add_layer(self, op: Operator) -> bool:
        layer = AffineOp.of(op)
        weights = op.inputs[1]
        if layer is None or weights.trained or weights.is_shared or len(weights.consumers) > 1:
            return False
        if op.spec is ops.FULLY_CONNECTED and layer.x.shape[-1:] != layer.weights.shape[-1:]:
            self._pin(layer.x)
        self.layers.append(layer)
        start = len(self._parents)
        self._parents += range(start, start + len(layer.bias))
        return self._hand_on(op, [np.arange(start, len(self._parents))])

    def _hand_on(self, op: Operator, variables: list[Values]) -> bool:
        self._variables.update(zip(op.outputs, variables, strict=False))
        return bool(variables)

    def _of(self, array: Array) -> Values:
        width = array.shape[-1] if array.rank and isinstance(array.shape[-1], int) else 1
        return self._variables.get(array, np.full(width, PINNED))

    def _pin(self, array: Array) -> None:
        if array in self._variables:
            self._unite(self._of(array), np.zeros_like(self._of(array)))

    def _unite(self, ours: Values, theirs: Values) -> None:
        for pair in zip(ours.tolist(), theirs.tolist(), strict=True):
            low, high = sorted(map(self._root, pair))
            self._parents[high] = low

    def _root(self, variable: int) -> int:
        while (parent := self._parents[variable]) != variable:
            self._parents[variable] = self._parents[parent]  # shortens the path for next time
            variable = parent
        return variable


def _has_channels(array: Array) -> bool:
    return array.dtype == FLOAT32 and array.rank > 1 and isinstance(array.shape[-1], int)


def _moved(op: Operator, x: Array, variables: Values) -> list[Values]:
    """The results' variables for an op of one activation, or none if it mixes channels."""
    last, width = x.rank - 1, op.output.shape[-1]
    keeps_width = width == x.shape[-1]
    parameter = next((each.data for each in op.operands(*PARAMETER_ROLES).values()), None)
    if op.spec in PER_CHANNEL:
        keeps = keeps_width
    elif parameter is None:
        keeps = False
    elif op.spec is ops.SPLIT:
        count = len(op.outputs)
        return [variables] * count if keeps_width else np.split(variables, count)
    elif op.spec is ops.SLICE:
        return [variables[parameter[-1] :][:width]]
    elif op.spec in (ops.MEAN, ops.SUM, ops.REDUCE_MAX):
        keeps = last not in reduced_axes(*op.inputs)
    else:
        keeps = op.spec is ops.TRANSPOSE and parameter[-1] == last
    return [variables] if keeps else []
