"""Counts the constants of a model that was read from a .tflite file."""

from converter.tflite.tensors import buffer_number, content_of, is_quantized
from schemas import dims
from schemas.graph import BOOL, INT32, INT64, Array, Model, Operator

UNPACKERS = ("DEQUANTIZE", "DENSIFY")


def count_parameters(model: Model) -> int:
    weights = (x for graph in model.graphs() for x in graph.arrays() if _weight_bytes(x))
    return sum(dims.nominal_size(x.shape) for x in weights)


def bytes_by_operator(model: Model) -> dict[Operator, int]:
    """Packed weights count for the op that uses them, and shared ones for the first."""
    sizes: dict[Operator, int] = {}
    unpacked: dict[Array, list[Array]] = {}
    counted: set[int] = set()
    for op in model.operators():
        weights = [w for x in op.inputs for w in unpacked.get(x, [x]) if _weight_bytes(w)]
        if weights and op.spec.name in UNPACKERS:
            unpacked[op.output] = weights
            continue
        buffers = {buffer_number(w): _weight_bytes(w) for w in weights}
        sizes[op] = sum(size for buffer, size in buffers.items() if buffer not in counted)
        counted.update(buffers)
    return sizes


def _weight_bytes(array: Array) -> int:
    """Plain integers are shapes, axes and indices."""
    content = content_of(array)
    is_index = array.dtype in (INT32, INT64, BOOL) and not is_quantized(array)
    return 0 if content is None or is_index else content.nbytes
