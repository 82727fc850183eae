"""A float graph with what tuning has chosen for it, from which any mix of precisions is built."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

from graph_transforms.interface.signatures import join
from graph_transforms.modes import Scheme
from graph_transforms.quantize.plan.hardcode_min_max import hardcode_min_max
from graph_transforms.quantize.plan.precision import Plan
from graph_transforms.quantize.quantize import quantize
from schemas.graph import Array, Graph, Operator
from schemas.quantization import MinMax

EIGHT_BIT_WEIGHTS = {"int8", "int16x8", "dynamic-int8"}


class Rounded(NamedTuple):
    """A layer's constants by position, once they are rounded, and the mode that they are for."""

    mode: str
    constants: dict[int, Array]

    def suits(self, mode: str) -> bool:
        return mode == self.mode or {mode, self.mode} <= EIGHT_BIT_WEIGHTS


@dataclass(frozen=True)
class Candidate:
    graph: Graph
    ranges: dict[Array, MinMax]
    steps: tuple[str, ...] = ()  # what was done to it, for the report
    rounded: dict[Operator, Rounded] = field(default_factory=dict)

    def copy(self, step: str = "") -> Candidate:
        """The copy's arrays and operators are in the same order."""
        graph = self.graph.copy()
        arrays = dict(zip(self.graph.arrays(), graph.arrays(), strict=True))
        operators = dict(zip(self.graph.operators(), graph.operators(), strict=True))
        return Candidate(
            graph,
            {arrays[array]: ends for array, ends in self.ranges.items() if array in arrays},
            (*self.steps, step) if step else self.steps,
            {operators[op]: constants for op, constants in self.rounded.items()},
        )

    def joined_with(self, others: Mapping[str, Graph]) -> Candidate:
        """With signatures that had no samples. They take over the rounding of shared weights."""
        if not others:
            return self
        graph = join(others, self.graph)
        rounded = dict(self.rounded)
        for layer, (mode, constants) in self.rounded.items():
            for op in layer.inputs[1].consumers.keys() - self.rounded.keys():
                weights = {op.inputs.index(layer.inputs[1]): constants[1]}
                rounded[op] = Rounded(mode, weights)
        return replace(self, graph=graph, rounded=rounded)

    def quantized(self, scheme: Scheme) -> tuple[Graph, Plan]:
        """The candidate itself stays as it is."""
        twin = self.copy()
        own_copy = cache(lambda array: replace(array))  # the use lists are this graph's
        operands = {}
        for op, rounded in twin.rounded.items():
            if rounded.suits(scheme.mode_of(op)):
                constants = {index: own_copy(array) for index, array in rounded.constants.items()}
                operands[op] = [constants.get(index, x) for index, x in enumerate(op.inputs)]
        twin.graph.set_inputs(operands)
        ranges = hardcode_min_max(twin.graph, twin.ranges, exact=scheme.coverage == "trained")
        if scheme.default_range:
            ranges = dict.fromkeys(twin.graph.arrays(), scheme.default_range) | ranges
        return twin.graph, quantize(twin.graph, ranges, scheme, twin.rounded)
