"""The open sizes that a graph's weights and constants leave only one value for."""

from collections.abc import Iterator

from schemas import dims, ops
from schemas.dims import Dim, Symbol
from schemas.graph import Graph, Operator
from schemas.limits import MOST_PARTS
from schemas.ops.traits import broadcast


def implied_sizes(graph: Graph) -> dict[Symbol, int]:
    """Exporters often declare every axis open, the channels too. Namesakes follow each other."""
    inputs = [symbol for x in graph.inputs for dim in x.shape for symbol in dims.symbols_in(dim)]
    own = set(inputs)
    sizes: dict[Symbol, int] = {}
    for op in graph.operators() if own else ():
        for dim, wanted in _demands(op):
            symbols = set(dims.symbols_in(dim))
            is_one_size = len({symbol.label for symbol in symbols}) == 1
            if is_one_size and symbols <= own and isinstance(wanted, int):
                own -= symbols
                sizes |= _solution(symbols, dim, wanted)
    by_label = {symbol.label: size for symbol, size in sizes.items()}
    return {each: by_label[each.label] for each in inputs if each.label in by_label} | sizes


def _demands(op: Operator) -> Iterator[tuple[Dim, Dim]]:
    if op.is_verbatim:
        return
    if op.spec is ops.DEPTHWISE_CONV_2D:
        yield op.inputs[0].shape[-1], op.output.shape[-1] // max(op.options["depth_multiplier"], 1)
    elif op.spec in (ops.CONV_2D, ops.TRANSPOSE_CONV) or _multiplies_last_axis(op):
        yield op.spec.data_operands(op.inputs)[0].shape[-1], op.inputs[1].shape[-1]
    elif op.spec.infer is broadcast:
        for x in op.inputs:
            yield from zip(x.shape[::-1], op.output.shape[::-1], strict=False)


def _multiplies_last_axis(op: Operator) -> bool:
    return op.spec is ops.FULLY_CONNECTED and op.inputs[0].rank == op.output.rank


def _solution(symbols: set[Symbol], dim: Dim, wanted: int) -> dict[Symbol, int]:
    for size in (wanted, *range(1, MOST_PARTS)):
        try:
            if dims.resolve(dim, dict.fromkeys(symbols, size)) == wanted:
                return dict.fromkeys(symbols, size)
        except ZeroDivisionError:
            continue
    return {}
