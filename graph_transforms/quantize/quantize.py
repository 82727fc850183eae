"""Quantize: rewrites a float graph to the decided precisions and grids."""

from collections.abc import Container, Mapping

import numpy as np

from graph_transforms.quantize.bounds import clamp_to_bounds
from graph_transforms.quantize.compress import SMALLEST_STORED, compress_weights
from graph_transforms.quantize.plan.grids import Grids
from graph_transforms.quantize.plan.precision import Plan, Scheme, plan_precision, real_operands
from graph_transforms.quantize.plan.weights import (
    bias_grid,
    bias_of,
    departures,
    is_layer,
    on_grid,
    weight_grid,
)
from graph_transforms.rewrite import Rules
from graph_transforms.simplify.movement import drop_idle_move
from schemas import ops
from schemas.graph import FLOAT32, Array, Graph, Operator, record_origin
from schemas.quantization import MinMax, QuantizedType

TIDYING = Rules()
TIDYING.on(ops.RESHAPE)(drop_idle_move)


def quantize(
    graph: Graph, measured: Mapping[Array, MinMax], scheme: Scheme, tuned: Container[Operator] = ()
) -> Plan:
    """A requantize is always an op of its own, so no fixed output grid is ever changed.

    The weights of the `tuned` layers have a grid that was chosen here, not trained.
    """
    plan = plan_precision(graph, measured, scheme)
    grids = Grids(graph, plan, measured, scheme)
    wanted = {
        op: {index: grids.read_by(op, array) for index, array in real_operands(op).items()}
        for op in plan.integer
    }
    output_grids = [
        scheme.output_grids.get(name) or grids.at_port(array, scheme.output_types[name])
        if name in scheme.output_types
        else None
        for name, array in graph.named_outputs.items()
    ]
    written = {
        y: grids.of(y, dtype)
        for op, dtype in plan.integer.items()
        for y in op.outputs
        if y.dtype == FLOAT32
    }
    for name, array in graph.named_inputs.items():
        if name in scheme.input_types:
            own = grids.at_port(array, scheme.input_types[name])
            written[array] = scheme.input_grids.get(name, own)
    for array, grid in written.items():
        array.dtype, array.quantization = grid.dtype, grid

    converted: dict[tuple[Array, QuantizedType | None], Array] = {}

    def read(array: Array, grid: QuantizedType | None) -> Array:
        if (array, grid) not in converted:
            own = None if array in written else _own_grid(array, scheme)
            source = (
                read(array, own)
                if own and own != grid and (grid is None or array.data is None)
                else array
            )
            is_untouched = grid is None and source is array and array not in written
            converted[array, grid] = array if is_untouched else _converted(source, grid)
        return converted[array, grid]

    weights: dict[tuple[Array, QuantizedType], Operator] = {}
    for op in graph.operators():
        needs = wanted.get(op, {})
        if needs and is_layer(op):
            (x,) = needs.values()
            needs[1] = weight_grid(op, x, op.spec in scheme.per_tensor)
            weights.setdefault((op.inputs[1], needs[1]), op)
            if bias_of(op):
                needs[len(op.inputs) - 1] = bias_grid(x, needs[1])
        op.inputs = [read(array, needs.get(index)) for index, array in enumerate(op.inputs)]
        record_origin(op.inputs, *op.origins)
    graph.outputs = list(map(read, graph.outputs, output_grids))
    graph.relink()
    compress_weights(
        graph, {op: scheme.mode_of(op) for op in graph.operators() if op not in plan.integer}
    )
    TIDYING.apply(graph)
    clamp_to_bounds(graph)
    _report_departures({use: op for use, op in weights.items() if op not in tuned}, plan)
    return plan


def _own_grid(array: Array, scheme: Scheme) -> QuantizedType | None:
    """The trained grid of an array that no integer op writes: it is still rounded, or stored so."""
    trained = array.trained
    if not trained or trained.num_bits > 8:
        return None
    if array.data is not None and (
        scheme.coverage != "trained" or array.data.size < SMALLEST_STORED
    ):
        return None
    return trained.stored_as(np.uint8 if scheme.mode == "uint8" and array.data is None else np.int8)


def _report_departures(weights: Mapping[tuple[Array, QuantizedType], Operator], plan: Plan) -> None:
    results = {op: departures(*use) for use, op in weights.items()}
    if moved := sum(count for count, _ in results.values()):
        plan.notes.append(f"{moved} trained weights moved from -128 to -127, as the spec demands.")
    if changed := [op for op, (_, is_requantized) in results.items() if is_requantized]:
        exact_way = (
            'Per-channel grids are kept by quantize="int8".'
            if changed[0].inputs[1].dtype == np.uint8
            else 'Asymmetric per-tensor grids are kept exactly by quantize="uint8".'
        )
        plan.warnings.append(
            f"The trained weights of {len(changed)} layers, first {changed[0].place}, have a grid "
            f"that this scheme lacks, and were quantized again. {exact_way}"
        )


def _converted(array: Array, grid: QuantizedType | None) -> Array:
    if array.quantization == grid:
        return array
    if grid is None:
        return ops.DEQUANTIZE(array)
    if array.data is not None:
        return on_grid(array, grid)
    if array.dtype == np.int16 and grid.dtype == np.uint8:  # no kernel goes there directly
        array = _converted(array, QuantizedType.of(np.int8, grid.scale, grid.zero_point - 128))
    result = ops.QUANTIZE(array, dtype=grid.dtype)
    result.quantization = grid
    return result
