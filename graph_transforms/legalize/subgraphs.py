"""WHILE and IF hand buffers on in place, so a result that is not freshly computed can be wrong."""

from schemas import builder as b
from schemas import dims, ops
from schemas.graph import INT32, Array, Graph, Operator


def copy_borrowed_results(graph: Graph) -> None:
    """Only a loop's value that stays in its own place may pass through untouched."""
    seen: set[Array] = set()
    for index, array in enumerate(graph.outputs):
        stays = graph.inputs[index : index + 1] == [array]
        if not stays and (array.producer is None or array in seen):
            graph.outputs[index] = _copy(array)
        seen.add(array)
    graph.relink()


def _copy(array: Array) -> Array:
    """Built by hand, as the op would fold."""
    result = Array(array.dtype, array.shape, quantization=array.quantization)
    shape = b.shape_of(array, INT32) if dims.is_static(array.shape) else ops.SHAPE(array)
    Operator(ops.RESHAPE, [array, shape], [result], {})
    return result
