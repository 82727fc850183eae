"""Runs a graph with the op table's numpy evaluators, as a reference that needs no runtime."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from schemas import dims
from schemas.graph import Array, Graph, Values


def run_graph(graph: Graph, inputs: Sequence[Values]) -> list[Values]:
    """Quantized arrays hold codes. Ops compute on real values, and the results are rounded."""
    values: dict[Array, Values] = {}
    sizes: dict[dims.Symbol, int] = {}

    def store(array: Array, value: Values) -> None:
        values[array] = value
        for dim, size in zip(array.shape, value.shape, strict=True):
            if isinstance(atom := dims.as_atom(dim), dims.Symbol):
                sizes.setdefault(atom, size)

    def load(array: Array) -> Values:
        if array.sizes is not None:
            resolved = [dims.resolve(dim, sizes) for dim in array.sizes.flat]
            return np.array(resolved, array.dtype).reshape(array.sizes.shape)
        return values[array] if array.data is None else array.data

    for array, value in zip(graph.inputs, inputs, strict=True):
        store(array, np.asarray(value, array.dtype))
    operators = graph.operators()
    readers = Counter([*graph.outputs, *(array for op in operators for array in op.inputs)])
    for op in operators:
        given = ((load(array), array.quantization) for array in op.inputs)
        reals = [grid.dequantize(value) if grid else value for value, grid in given]
        for array, result in zip(op.outputs, op.spec.run(reals, op.options), strict=True):
            grid = array.quantization
            store(array, grid.quantize(result) if grid else result.astype(array.dtype, copy=False))
        for array in op.inputs:
            readers[array] -= 1
            if not readers[array]:
                values.pop(array, None)
    return [load(array) for array in graph.outputs]
