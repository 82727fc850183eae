"""WHILE and IF hand buffers on in place, so a result that is not freshly computed can be wrong."""

from graph_transforms.context import Context
from schemas import builder as b
from schemas import dims, ops
from schemas.graph import INT32, Array, Graph, Model, Operator


def copy_borrowed_results(model: Model, context: Context) -> None:
    for graph in model.graphs():
        if graph not in model.signatures.values():
            _copy_results(graph)


def _copy_results(graph: Graph) -> None:
    """Only a loop's value that stays in its own place may pass through untouched."""
    fresh: set[Array] = set()
    varying = set(graph.inputs)  # LiteRT works out the others once, into a buffer of its own
    for op in graph.operators():
        if op.spec is not ops.SHAPE and not varying.isdisjoint(op.inputs):
            varying.update(op.outputs)
            fresh.update(op.outputs)
    outputs = list(graph.outputs)
    for index, array in enumerate(graph.outputs):
        if array not in fresh and graph.inputs[index : index + 1] != [array]:
            outputs[index] = _copy(array)
        fresh.discard(array)
    graph.set_outputs(outputs)


def _copy(array: Array) -> Array:
    """Built by hand, as the op would fold. LiteRT would work out a RESHAPE only once, too."""
    result = Array(array.dtype, array.shape, quantization=array.quantization)
    shape = b.shape_of(array, INT32) if dims.is_static(array.shape) else ops.SHAPE(array)
    Operator(ops.BROADCAST_TO, [array, shape], [result], {})
    return result
