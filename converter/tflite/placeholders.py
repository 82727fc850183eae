"""The sizes that a file gives its open dimensions until the app resizes the inputs.

A fresh interpreter allocates with them, so they have to suit the model: a picture of one pixel is
smaller than a patch, and cannot be halved and joined again.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache

from schemas import dims
from schemas.diagnostics import InvalidOperands, UnsupportedNode
from schemas.dims import Dim, Symbol
from schemas.graph import Graph, Operator
from schemas.implied import implied_sizes

CANDIDATES = (1, 2, 3, 4, 8, 16, 32, 48, 64, 96, 128, 224, 256, 384, 512, 1024)


def placeholder_sizes(graph: Graph) -> dict[Dim, int]:
    """By open dimension. It is empty if ones will do, or if nothing that was tried does."""
    symbols = [s for array in graph.inputs for dim in array.shape for s in dims.symbols_in(dim)]
    operators = [op for op in graph.operators() if not op.is_verbatim] if symbols else []
    implied = implied_sizes(graph)
    trials = (dict.fromkeys(symbols, size) | implied for size in CANDIDATES)
    sizes = next((trial for trial in trials if _suits(operators, trial)), {})
    if set(sizes.values()) <= {1}:
        return {}
    for label in dict.fromkeys(each.label for each in sizes if each not in implied):
        ones = {each: 1 for each in sizes if each.label == label}
        if _suits(operators, sizes | ones):
            sizes |= ones
    size_of = _resolver(sizes)
    every = {dim for array in graph.arrays() for dim in array.shape}
    return {dim: size for dim in every if (size := size_of(dim)) is not None and size > 0}


def _resolver(sizes: Mapping[Symbol, int]) -> Callable[[Dim], int | None]:
    @cache
    def size_of(dim: Dim) -> int | None:
        try:
            return dims.resolve(dim, sizes)
        except KeyError:  # it depends on data
            return None
        except ZeroDivisionError:
            return 0

    return size_of


def _suits(operators: list[Operator], sizes: Mapping[Symbol, int]) -> bool:
    size_of = _resolver(sizes)
    for op in operators:
        shapes = [[size_of(dim) for dim in array.shape] for array in op.inputs + op.outputs]
        if any(None in shape for shape in shapes):
            continue
        if any((size_of(d) or 0) < 1 for x in op.outputs for d in x.shape if d != 0):
            return False
        operands = [
            replace(array, shape=tuple(size or 0 for size in shape))
            for array, shape in zip(op.inputs, shapes, strict=False)
        ]
        try:
            op.spec.shapes(operands, op.options)
        except (InvalidOperands, UnsupportedNode):
            return False
    return True
