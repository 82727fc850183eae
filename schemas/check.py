"""What holds for every graph between two passes. A breach is a fault in Toucan."""

from collections import defaultdict, deque
from collections.abc import Iterator
from typing import NamedTuple

from schemas import dims, ops
from schemas.graph import Array, Graph, Model, Operator
from schemas.quantization import MinMax, TrainedGrid


class BrokenGraph(Exception):
    """Names the graph, and each thing that is wrong with it."""


class Checker:
    """Checks one model after each pass, and also against what it was before that pass."""

    def __init__(self, fits_kernels: str) -> None:
        """From the pass `fits_kernels` on, each op must have a rank that its kernel takes."""
        self.fits_kernels, self.has_kernels = fits_kernels, False
        self.before: dict[Graph, _Snapshot] = {}

    def __call__(self, model: Model, after: str) -> None:
        check_graphs(model, after)
        self.has_kernels |= after == self.fits_kernels
        for graph in model.graphs():
            faults = list(_ranks(graph)) if self.has_kernels else []
            if graph in self.before:
                faults += _lost_grids(graph, self.before[graph])
            _require_none(faults, graph, after)
        self.before = {graph: _Snapshot.of(graph) for graph in model.graphs()}


def check_graphs(model: Model, after: str) -> None:
    for graph in model.graphs():
        check_graph(graph, after)


def check_graph(graph: Graph, after: str = "the last change") -> None:
    faults = list(_links(graph))
    for op in graph.operators():
        faults += _shapes(op)
    for array in graph.arrays():
        faults += _contents(array)
    _require_none(faults, graph, after)


def _require_none(faults: list[str], graph: Graph, after: str) -> None:
    if faults:
        raise BrokenGraph("\n  ".join([f"After {after}, in graph {graph.name!r}:", *faults]))


def _links(graph: Graph) -> Iterator[str]:
    operators = graph.operators()
    if graph.live != set(operators):
        yield "its live operators are not those that it reaches"
    readers = defaultdict(set)
    for op in operators:
        for array in op.inputs:
            readers[array].add(op)
        if any(array.producer is not op for array in op.outputs):
            yield f"a result of {op} has another producer"
    inputs = set(graph.inputs)
    roots = {*graph.outputs, *graph.anchors}
    for array in graph.arrays():
        if array.consumers.keys() != readers[array]:
            yield f"the use list of {array} is not its readers"
        if array.is_root != (array in roots):
            yield f"{array} is wrong about being a root"
        if not (array.producer or array.value is not None or array in inputs or array.file_table):
            yield f"nothing gives {array} a value"


def _shapes(op: Operator) -> Iterator[str]:
    if op.is_verbatim or op.subgraphs or not all(dims.is_static(x.shape) for x in op.inputs):
        return
    for result, shape in zip(op.outputs, op.spec.shapes(op.inputs, op.options), strict=True):
        is_known = None not in shape and dims.is_static([*shape, *result.shape])
        if is_known and tuple(shape) != result.shape:
            yield f"{op} gives the shape {list(shape)}"


def _contents(array: Array) -> Iterator[str]:
    data = array.data
    if data is not None and (data.dtype, data.shape) != (array.dtype, array.shape):
        yield f"{array} holds {data.dtype}{list(data.shape)}"
    if array.quantization and array.quantization.dtype != array.dtype:
        yield f"{array} has a grid of {array.quantization.dtype}"


def _ranks(graph: Graph) -> Iterator[str]:
    for op in graph.operators():
        if not op.is_verbatim and (fault := op.rank_fault):
            yield f"{fault}: {op}"


def _grid_of(array: Array) -> TrainedGrid | MinMax | None:
    """An activation's trained grid or given range, which a FAKE_QUANT may still hold."""
    if (op := array.made_by(ops.FAKE_QUANT)) and len(op.inputs) == 1:
        return op.options.get("trained") or op.options.get("minmax")
    return (array.trained or array.minmax) if array.value is None else None


class _Snapshot(NamedTuple):
    grids: dict[Array, TrainedGrid | MinMax]
    operands: dict[Operator, list[Array]]
    readers: dict[Array, list[Operator]]
    outputs: list[Array]

    @classmethod
    def of(cls, graph: Graph) -> "_Snapshot":
        return cls(
            {array: grid for array in graph.arrays() if (grid := _grid_of(array))},
            {op: list(op.inputs) for op in graph.live},
            {array: list(array.consumers) for array in graph.arrays()},
            list(graph.outputs),
        )


def _lost_grids(graph: Graph, before: _Snapshot) -> Iterator[str]:
    """A grid may move, merge with its twin or die with its readers, but not be bypassed."""
    present = set(graph.arrays())
    for array, grid in before.grids.items():
        if array in present and _grid_of(array) == grid:
            continue
        sources = _sources(array, graph, before)
        for heir in _heirs(array, graph, before):
            if _bypasses(heir, grid, sources, before):
                yield f"{array} has lost {grid}, and its values still reach {heir}"
                break


def _sources(array: Array, graph: Graph, before: _Snapshot) -> set[Array]:
    """The array, and what it was computed from by operators that are gone."""
    found, pending = {array}, [array]
    while pending:
        if (op := pending.pop().producer) and op not in graph.live:
            fresh = {x for x in before.operands.get(op, ()) if x.value is None} - found
            found |= fresh
            pending += fresh
    return found


def _heirs(array: Array, graph: Graph, before: _Snapshot) -> Iterator[Array]:
    """What the nearest readers that are left, and the outputs, now have in its place."""
    seen, pending = {array}, [array]
    while pending:
        old = pending.pop()
        yield from (y for y, was in zip(graph.outputs, before.outputs, strict=False) if was is old)
        for op in before.readers[old]:
            if op.spec is ops.SHAPE:
                continue
            if op in graph.live:
                pairs = zip(op.inputs, before.operands[op], strict=False)
                yield from (x for x, was in pairs if was is old)
            else:
                pending += set(op.outputs) - seen
                seen.update(op.outputs)


def _bypasses(
    heir: Array, grid: TrainedGrid | MinMax, sources: set[Array], before: _Snapshot
) -> bool:
    """Whether the new operators before the heir read one of the sources, and none has the grid."""
    seen, pending = {heir}, deque([heir])
    while pending:
        array = pending.popleft()
        if _grid_of(array) == grid:
            return False
        if (op := array.producer) and op not in before.operands and op.spec is not ops.SHAPE:
            pending += set(op.inputs) - seen
            seen.update(op.inputs)
    return not seen.isdisjoint(sources)
