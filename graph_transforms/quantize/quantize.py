"""Quantize: rewrites a float graph to the decided precisions and grids."""

from collections.abc import Mapping

import numpy as np

from graph_transforms.quantize.grids import Grids
from graph_transforms.quantize.plan import Plan, Scheme, plan_precision, real_operands
from graph_transforms.quantize.weights import bias_grid, bias_of, on_grid, weight_grid
from graph_transforms.rewrite import Rules
from graph_transforms.simplify.movement import drop_idle_move
from schemas import ops
from schemas.graph import FLOAT32, Array, DType, Graph, record_origin
from schemas.quantization import MinMax, QuantizedType

TIDYING = Rules()
TIDYING.on(ops.RESHAPE)(drop_idle_move)


def quantize(graph: Graph, measured: Mapping[Array, MinMax], scheme: Scheme) -> Plan:
    """A requantize is always an op of its own, so no fixed output grid is ever changed."""
    plan = plan_precision(graph, measured, scheme)
    grids = Grids(graph, plan, measured, scheme)
    wanted = {
        op: {index: grids.read_by(op, array) for index, array in real_operands(op).items()}
        for op in plan.integer
    }
    output_grids = [
        _port_grid(grids.of(array), scheme.output_types[name])
        if name in scheme.output_types
        else None
        for name, array in zip(graph.output_names, graph.outputs, strict=True)
    ]
    written = {y: grids.of(y) for op in plan.integer for y in op.outputs if y.dtype == FLOAT32}
    for name, array in zip(graph.input_names, graph.inputs, strict=True):
        if name in scheme.input_types:
            written[array] = _port_grid(grids.of(array), scheme.input_types[name])
    for array, grid in written.items():
        array.dtype, array.quantization = grid.dtype, grid

    converted: dict[tuple[Array, QuantizedType | None], Array] = {}

    def read(array: Array, grid: QuantizedType | None) -> Array:
        if grid is None and array not in written:
            return array
        if (array, grid) not in converted:
            converted[array, grid] = _converted(array, grid)
        return converted[array, grid]

    for op in graph.operators():
        needs = wanted.get(op, {})
        if needs and op.spec.operand(1).role == "weight":
            (x,) = needs.values()
            needs[1] = weight_grid(op, x)
            if bias_of(op):
                needs[len(op.inputs) - 1] = bias_grid(x, needs[1])
        op.inputs = [read(array, needs.get(index)) for index, array in enumerate(op.inputs)]
        record_origin(op.inputs, *op.origins)
    graph.outputs = list(map(read, graph.outputs, output_grids))
    graph.relink()
    TIDYING.apply(graph)
    return plan


def _converted(array: Array, grid: QuantizedType | None) -> Array:
    if array.quantization == grid:
        return array
    if grid is None:
        return ops.DEQUANTIZE(array)
    if array.data is not None:
        return on_grid(array, grid)
    result = ops.QUANTIZE(array, dtype=grid.dtype)
    result.quantization = grid
    return result


def _port_grid(inner: QuantizedType, dtype: DType) -> QuantizedType:
    """A grid of another type that holds every value of the inner one."""
    if dtype.itemsize > inner.dtype.itemsize:  # int16 has no zero point
        reach = max(inner.storage_max - inner.zero_point, inner.zero_point - inner.storage_min)
        return QuantizedType.of(dtype, inner.scale / (np.iinfo(dtype.name).max // reach))
    shift = np.iinfo(dtype.name).min - np.iinfo(inner.dtype.name).min
    return inner if shift == 0 else QuantizedType.of(dtype, inner.scale, inner.zero_point + shift)
