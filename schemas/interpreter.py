"""Runs a graph with the op table's numpy evaluators, as a reference that needs no runtime."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from schemas import dims
from schemas.graph import Array, Graph, Operator, Values


class Run:
    """The values that one run of a graph holds between two operators."""

    def __init__(self, graph: Graph, inputs: Sequence[Values]) -> None:
        self.values: dict[Array, Values] = {}
        self.sizes: dict[dims.Symbol, int] = {}
        self._readers = Counter([*graph.outputs, *(x for op in graph.live for x in op.inputs)])
        for array, value in zip(graph.inputs, inputs, strict=True):
            self.store(array, np.asarray(value, array.dtype))

    def store(self, array: Array, value: Values) -> None:
        self.values[array] = value
        for dim, size in zip(array.shape, value.shape, strict=True):
            if isinstance(atom := dims.as_atom(dim), dims.Symbol):
                self.sizes.setdefault(atom, size)

    def load(self, array: Array) -> Values:
        if array.sizes is not None:
            resolved = [dims.resolve(dim, self.sizes) for dim in array.sizes.flat]
            return np.array(resolved, array.dtype).reshape(array.sizes.shape)
        return self.values[array] if array.data is None else array.data

    def release(self, op: Operator) -> None:
        """Frees the operands that nothing reads after this operator."""
        for array in op.inputs:
            self._readers[array] -= 1
            if not self._readers[array]:
                self.values.pop(array, None)


def run_graph(graph: Graph, inputs: Sequence[Values]) -> list[Values]:
    """Quantized arrays hold codes. Ops compute on real values, and the results are rounded."""
    run = Run(graph, inputs)
    for op in graph.operators():
        given = ((run.load(array), array.quantization) for array in op.inputs)
        reals = [grid.dequantize(value) if grid else value for value, grid in given]
        for y, result in zip(op.outputs, op.spec.run(reals, op.options), strict=True):
            grid = y.quantization
            run.store(y, grid.quantize(result) if grid else result.astype(y.dtype, copy=False))
        run.release(op)
    return [run.load(array) for array in graph.outputs]
