"""Constant folding and the removal of common subexpressions."""

from collections.abc import Hashable

from graph_transforms.rewrite import substitute
from schemas.graph import Array, Graph, Operator
from schemas.ops.spec import fold

LARGEST_COMPARED = 256  # larger constants count as equal only if they are one Array


def fold_and_merge(graph: Graph) -> None:
    first: dict[Hashable, Operator] = {}
    for op in graph.operators():
        if op not in graph.live or op.is_sealed or op.is_random:
            continue
        if constants := fold(op):
            substitute(graph, op, constants)
            continue
        key = op.spec, *map(_identity, op.inputs), *sorted(op.options.items())
        twin = first.setdefault(key, op)
        # Equal results can still have named their data-dependent sizes differently.
        if twin is not op and all(map(_alike, twin.outputs, op.outputs)):
            substitute(graph, op, twin.outputs)


def _identity(array: Array) -> Hashable:
    value = array.value
    if value is None or value.size > LARGEST_COMPARED or array.quantization or array.minmax:
        return array
    return array.dtype, array.shape, tuple(value.flat) if array.data is None else value.tobytes()


def _alike(a: Array, b: Array) -> bool:
    return (a.shape, a.quantization) == (b.shape, b.quantization)
