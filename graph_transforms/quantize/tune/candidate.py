"""A float graph with what tuning has chosen for it, from which any mix of precisions is built."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from graph_transforms.quantize.plan.hardcode_min_max import hardcode_min_max
from graph_transforms.quantize.plan.precision import Plan, Scheme
from graph_transforms.quantize.quantize import quantize
from schemas.graph import Array, Graph, Operator
from schemas.quantization import MinMax

EIGHT_BIT_WEIGHTS = ("int8", "int16x8", "dynamic-int8")


@dataclass(frozen=True)
class Candidate:
    graph: Graph
    ranges: dict[Array, MinMax]
    steps: tuple[str, ...] = ()  # what was done to it, for the report
    # A layer's constants by position, once they are rounded, with the mode that they are for.
    rounded: dict[Operator, tuple[str, dict[int, Array]]] = field(default_factory=dict)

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

    def quantized(self, scheme: Scheme) -> tuple[Graph, Plan]:
        """The candidate itself stays as it is."""
        twin = self.copy()
        fresh: dict[Array, Array] = {}
        for op, (mode, constants) in twin.rounded.items():
            if len({m in EIGHT_BIT_WEIGHTS or m for m in (mode, scheme.mode_of(op))}) == 1:
                for index, array in constants.items():
                    op.inputs[index : index + 1] = [fresh.setdefault(array, replace(array))]
        twin.graph.relink()
        ranges = hardcode_min_max(twin.graph, twin.ranges, exact=scheme.coverage == "trained")
        if scheme.default_range:
            ranges = dict.fromkeys(twin.graph.arrays(), scheme.default_range) | ranges
        return twin.graph, quantize(twin.graph, ranges, scheme, twin.rounded)
