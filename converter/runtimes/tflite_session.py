"""The `tflite` package, which shares no code with our writer, as a session of the worker."""

import math
import sys
from collections.abc import Container, Iterator, Mapping, Sequence
from importlib import import_module, util
from typing import Any

import numpy as np


class TfliteSession:
    def __init__(self, path: str) -> None:
        if spec := util.find_spec("tflite"):  # unlike an import, this spares 200 unused modules
            sys.modules["tflite"] = util.module_from_spec(spec)
        self.content = np.memmap(path, np.uint8, "r")
        self.root = import_module("tflite.Model").Model.GetRootAs(self.content.data)

    def ports(self) -> list[tuple[Any, ...]]:
        return [port for each in _vector(self.root, "SignatureDefs") for port in self._ports(each)]

    def check_constants(self, computed: Sequence[Container[int]], bits: Mapping[int, int]) -> None:
        """`computed` has each subgraph's other tensors, and `bits` the width of each type."""
        sizes = list(map(self._size, _vector(self.root, "Buffers")))
        for graph, others in zip(_vector(self.root, "Subgraphs"), computed, strict=True):
            for x in (graph.Tensors(i) for i in range(graph.TensorsLength()) if i not in others):
                needed = math.ceil(bits.get(x.Type(), 0) * math.prod(_vector(x, "Shape")) / 8)
                if not x.Buffer() or (needed not in (0, sizes[x.Buffer()]) and not x.Sparsity()):
                    raise ValueError(f"tensor {x.Name()} lacks its {needed} bytes")

    def _ports(self, signature: Any) -> Iterator[tuple[Any, ...]]:
        key, graph = signature.SignatureKey().decode(), signature.SubgraphIndex()
        table = self.root.Subgraphs(graph)
        for side in ("Inputs", "Outputs"):
            for entry, index in zip(_vector(signature, side), _vector(table, side), strict=True):
                if entry.TensorIndex() != index:
                    raise ValueError(f"the subgraph of signature {key!r} has other ports")
                x = table.Tensors(index)
                shape, grid = _vector(x, "ShapeSignature") or _vector(x, "Shape"), x.Quantization()
                steps = (grid.Scale(0), grid.ZeroPoint(0)) if grid and grid.ScaleLength() else ()
                yield key, graph, entry.Name().decode(), tuple(shape), x.Type(), *steps

    def _size(self, buffer: Any) -> int:
        if not isinstance(data := buffer.DataAsNumpy(), np.ndarray):
            data = np.frombuffer(self.content, np.uint8, buffer.Size(), buffer.Offset())
        if data.size and data.ctypes.data % 16:  # the mapping itself starts on a page
            raise ValueError("a buffer is not aligned")
        return int(data.size)


def _vector(table: Any, field: str) -> list[Any]:
    return list(map(getattr(table, field), range(getattr(table, f"{field}Length")())))
