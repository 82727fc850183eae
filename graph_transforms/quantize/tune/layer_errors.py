"""The error that each source node adds, when its quantized form is fed exact activations.

One graph holds the float operators and their quantized twins, and sums the squares itself.
"""

from collections import Counter

import numpy as np

from graph_transforms.context import Calibrator, LayerError
from graph_transforms.modes import WEIGHT_MODES, Scheme
from graph_transforms.quantize.plan.precision import Plan, real_operands
from graph_transforms.quantize.plan.widths import float_constants
from graph_transforms.quantize.tune.candidate import Candidate
from schemas import ops
from schemas.graph import FLOAT32, Array, Graph, Operator, Origin, Values

SAMPLES = 4
LARGEST_RANK = 5  # that every op of the comparison takes
MARK = "\0"  # starts the names by which arrays find their twins


def node_of(op: Operator) -> Origin:
    return op.origins[0] if op.origins else Origin("", op.spec.name)


def layer_errors(
    candidate: Candidate, scheme: Scheme, calibrator: Calibrator
) -> dict[Origin, LayerError]:
    """In running order, for the nodes that compute real numbers."""
    marked = candidate.copy()
    exact = {f"{MARK}{index}": array for index, array in enumerate(marked.graph.arrays())}
    for name, array in exact.items():
        array.name = name
    graph, plan = marked.quantized(scheme.with_float_inputs())
    modes, sizes = _modes(graph, plan, scheme), _weight_bytes(graph)
    twins = {x.name: x for x in graph.arrays() if x.name in exact and x.value is None}
    fed = {twin: _rounded_like(twin, exact[name]) for name, twin in twins.items()}
    for op in graph.operators():  # only its operators are used from here on, not the graph
        op.inputs = [fed.get(array, array) for array in op.inputs]
    compared = [
        (node_of(op), y)
        for op in marked.graph.operators()
        if _may_add_error(op) and modes.get(node_of(op), "float32") != "float32"
        for y in op.outputs
        if y.name in twins and y.dtype == FLOAT32 and y.rank <= LARGEST_RANK
    ]
    sums = [each for _, y in compared for each in _energies(y, twins[y.name])]
    rows = [np.array(row, float) for row in calibrator.observe(marked.graph, sums, SAMPLES)]
    totals: Values = np.reshape(np.sum(rows, 0) if rows else [], (-1, 2))
    noise = dict.fromkeys(modes, 0.0)
    for (node, _), (signal, error) in zip(compared, totals, strict=True):
        if signal > 0 and np.isfinite(signal + error):
            noise[node] += float(error / signal)
    return {node: LayerError(mode, noise[node], sizes[node]) for node, mode in modes.items()}


def _may_add_error(op: Operator) -> bool:
    """An op that moves one activation would only repeat its producer's rounding."""
    is_move = op.spec.result.kind == "same" and len(real_operands(op)) == 1
    return not op.is_random and (not is_move or bool(float_constants(op)))


def _modes(graph: Graph, plan: Plan, scheme: Scheme) -> dict[Origin, str]:
    modes: dict[Origin, str] = {}
    for op in graph.operators():
        mode = scheme.mode_of(op)
        is_compressed = mode in WEIGHT_MODES and any(map(_is_narrow_constant, op.inputs))
        if op in plan.integer or is_compressed:
            modes[node_of(op)] = mode
        elif op in plan.floating:
            modes.setdefault(node_of(op), "float32")
    return modes


def _is_narrow_constant(array: Array) -> bool:
    return array.data is not None and bool(array.quantization or array.dtype == np.float16)


def _weight_bytes(graph: Graph) -> Counter[Origin]:
    """A shared constant counts for its first reader."""
    readers = {array: op for op in reversed(graph.operators()) for array in op.inputs}
    sizes: Counter[Origin] = Counter()
    for array, op in readers.items():
        if array.data is not None and (array.quantization or array.dtype.kind == "f"):
            is_packed = bool(array.quantization and array.quantization.bits == 4)
            sizes[node_of(op)] += array.data.nbytes // (1 + is_packed)
    return sizes


def _rounded_like(twin: Array, exact: Array) -> Array:
    if twin.quantization is None or exact.dtype != FLOAT32:
        return exact
    codes = ops.QUANTIZE(exact, dtype=twin.dtype)
    codes.quantization = twin.quantization
    return codes


def _energies(exact: Array, twin: Array) -> list[Array]:
    real = ops.DEQUANTIZE(twin) if twin.quantization else twin
    squares = ops.MUL(exact, exact), ops.SQUARED_DIFFERENCE(real, exact)
    axes = np.arange(exact.rank, dtype=np.int32)
    return [ops.SUM(each, axes) if exact.rank else each for each in squares]
