"""What holds for every graph between two passes. A breach is a fault in Toucan."""

from collections import defaultdict
from collections.abc import Iterator

from schemas import dims
from schemas.graph import Array, Graph, Model, Operator


class BrokenGraph(Exception):
    """Names the graph, and each thing that is wrong with it."""


def check_graphs(model: Model, after: str) -> None:
    for graph in model.graphs():
        check_graph(graph, after)


def check_graph(graph: Graph, after: str = "the last change") -> None:
    faults = list(_links(graph))
    for op in graph.operators():
        faults += _shapes(op)
    for array in graph.arrays():
        faults += _contents(array)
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
