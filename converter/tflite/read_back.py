"""Reads a written file with the `tflite` package, which shares no code with the writer."""

import math
import mmap
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from converter.tflite.flatbuffer import ALIGNMENT
from converter.tflite.tensors import BITS, content_of, tensor_type
from converter.tflite.writer import tensor_indices
from schemas import dims
from schemas.diagnostics import VerificationError
from schemas.graph import Array, Graph, Model, Values


def check_written(path: Path, model: Model) -> None:
    """The file's signatures, ports and buffers have to be the model's."""
    import tflite  # late, as it is some 200 modules

    with path.open("rb") as file:
        try:
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            fault = next(_faults(tflite.Model.GetRootAs(content), content, model), None)
        except (struct.error, TypeError, ValueError) as error:  # flatbuffers raises all three
            fault = f"a table or a buffer lies outside it ({error})"
    if fault:
        raise VerificationError(
            f"The written file does not hold the model: {fault}. "
            "Check the disk, and report it if it happens again."
        )


def _faults(root: Any, content: mmap.mmap, model: Model) -> Iterator[str]:
    """Each check relies on those before it, so only the first fault is to be asked for."""
    signatures = _vector(root, "SignatureDefs")
    if (keys := [each.SignatureKey() for each in signatures]) != _encoded(list(model.signatures)):
        yield f"its signatures are {keys}"
    graphs = list(model.graphs())
    if root.SubgraphsLength() != len(graphs):
        yield f"it has {root.SubgraphsLength()} subgraphs, not {len(graphs)}"
    for signature, (key, graph) in zip(signatures, model.signatures.items(), strict=True):
        if signature.SubgraphIndex() != graphs.index(graph):
            yield f"signature {key!r} names subgraph {signature.SubgraphIndex()}"
        table = root.Subgraphs(signature.SubgraphIndex())
        for side, ports in (("Inputs", graph.named_inputs), ("Outputs", graph.named_outputs)):
            for fault in _port_faults(signature, table, side, ports):
                yield f"among the {side.lower()} of signature {key!r}, {fault}"
    buffers = [_data(buffer, content) for buffer in _vector(root, "Buffers")]
    if any(data.size and data.ctypes.data % ALIGNMENT for data in buffers):
        yield "a buffer is not aligned"  # the mapping itself starts on a page
    for table, graph in zip(_vector(root, "Subgraphs"), graphs, strict=True):
        yield from _constant_faults(table, graph, buffers)


def _port_faults(signature: Any, table: Any, side: str, ports: dict[str, Array]) -> Iterator[str]:
    entries = _vector(signature, side)
    if (names := [entry.Name() for entry in entries]) != _encoded(list(ports)):
        yield f"the names are {names}"
    if [entry.TensorIndex() for entry in entries] != _vector(table, side):
        yield "the subgraph lists other tensors, or another order"
    for entry, (name, array) in zip(entries, ports.items(), strict=True):
        tensor = table.Tensors(entry.TensorIndex())
        shape = _vector(tensor, "ShapeSignature") or _vector(tensor, "Shape")
        if tuple(shape) != dims.open_as(-1, array.shape):
            yield f"{name!r} has the shape {shape}"
        if tensor.Type() != tensor_type(array):
            yield f"{name!r} is not {array.dtype}"
        if not _has_grid(tensor.Quantization(), array):
            yield f"{name!r} has another scale or zero point"


def _has_grid(parameters: Any, array: Array) -> bool:
    scales = _vector(parameters, "Scale") if parameters else []
    if not (grid := array.quantization):  # a source's tensor may carry scales that mean nothing
        return not scales or array.file_table is not None
    if grid.block_size:  # this reader is older than blocks
        return not scales
    zero_points = _vector(parameters, "ZeroPoint") if scales else []
    is_same = np.array_equal(scales, grid.scales.astype(np.float32), equal_nan=True)
    return is_same and bool(np.all(grid.zero_points == (zero_points or 0)))


def _constant_faults(table: Any, graph: Graph, buffers: list[Values]) -> Iterator[str]:
    """Reading a table is slow, so those of computed tensors are passed over."""
    indices = tensor_indices(graph).items()
    computed = {i for x, i in indices if x.data is None and content_of(x) is None}
    for tensor in (table.Tensors(i) for i in range(table.TensorsLength()) if i not in computed):
        if not 0 < (number := tensor.Buffer()) < len(buffers):
            yield f"tensor {tensor.Name()} has no buffer"
        size = buffers[number].size
        bits = BITS.get(tensor.Type(), 0) * math.prod(_vector(tensor, "Shape"))
        if bits and size != dims.ceil_div(bits, 8) and not tensor.Sparsity():
            yield f"the {size} bytes of tensor {tensor.Name()} do not fit its shape and type"


def _data(buffer: Any, content: mmap.mmap) -> Values:
    if isinstance(data := buffer.DataAsNumpy(), np.ndarray):
        return data
    return np.frombuffer(content, np.uint8, buffer.Size(), buffer.Offset())


def _vector(table: Any, field: str) -> list[Any]:
    return list(map(getattr(table, field), range(getattr(table, f"{field}Length")())))


def _encoded(names: list[str]) -> list[bytes]:
    return [name.encode() for name in names]
