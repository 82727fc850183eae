"""Early converters gave a depthwise bias the quantized axis of its weights, which is 3.

A bias has only axis 0. tflite-micro and Vela never read the field, and LiteRT refuses the file.
"""

from dataclasses import replace
from pathlib import Path

from ai_edge_litert import schema_py_generated as schema

from converter.tflite.file import TfliteFile
from schemas.graph import Array, Model

BIAS_TYPES = (schema.TensorType.INT32, schema.TensorType.INT64)
AXIS_SLOT = 16  # of quantized_dimension, in the vtable of QuantizationParameters


def misplaced_biases(model: Model) -> list[Array]:
    return [
        x
        for graph in model.graphs()
        for x in graph.arrays()
        if x.file_table and x.quantization and x.rank == 1
        if x.file_table.table.type in BIAS_TYPES
        and x.file_table.table.quantization.quantizedDimension
    ]


def mend_bias(bias: Array) -> None:
    assert bias.file_table and bias.quantization
    bias.file_table.table.quantization.quantizedDimension = 0
    if bias.quantization.axis:
        bias.quantization = replace(bias.quantization, axis=0)


def mended_copy(path: Path) -> bytes:
    """The file with those axes set to 0, and no other byte changed."""
    original = TfliteFile(path).mapping
    content, root = bytearray(original), schema.Model.GetRootAs(original)
    for graph in map(root.Subgraphs, range(root.SubgraphsLength())):
        for tensor in map(graph.Tensors, range(graph.TensorsLength())):
            grid = tensor.Quantization()
            is_bias = tensor.ShapeLength() == 1 and tensor.Type() in BIAS_TYPES
            if is_bias and grid and grid.QuantizedDimension():
                start = grid._tab.Pos + grid._tab.Offset(AXIS_SLOT)
                content[start : start + 4] = bytes(4)
    return bytes(content)
