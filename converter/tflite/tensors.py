"""A file's tensors as Arrays."""

import math
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from converter.tflite.file import Damaged, TfliteFile, listed, text
from converter.tflite.flatbuffer import names_in
from schemas import dims
from schemas.diagnostics import UnsupportedError
from schemas.graph import Array, DType, StoredTensor, Values
from schemas.ops.opaque import NUMPY_AXES
from schemas.quantization import MinMax, QuantizedType

OTHER = np.dtype("V1")  # stands for each type that numpy lacks; `Array.file_table` has the real one
_NUMPY_TYPES = (
    "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 "
    "complex64 complex128"
)
DTYPES = {getattr(schema.TensorType, name.upper()): np.dtype(name) for name in _NUMPY_TYPES.split()}
DTYPES[schema.TensorType.STRING] = np.dtype(bytes)
PACKED_BITS = {"INT2": 2, "INT4": 4, "UINT4": 4, "BFLOAT16": 16}
LARGEST_TENSOR = 2**48  # elements; more than any machine can address


def read_tensor(storage: TfliteFile, table: Any, *, is_input: bool, is_result: bool) -> Array:
    name, dtype = text(table.name), DTYPES.get(table.type, OTHER)
    if table.type not in names_in(schema.TensorType):
        raise Damaged(f"tensor {name!r} has the unknown type {table.type}")
    details = table.quantization.detailsType if table.quantization else 0
    if details > schema.QuantizationDetails.CustomQuantization:
        raise UnsupportedError(
            f"Tensor {name!r} is quantized in blocks, which is not supported. "
            "Start from the float model."
        )
    if getattr(table, "externalBuffer", 0):
        raise UnsupportedError(
            f"Tensor {name!r} is stored in another file, which is not supported. "
            "Export the model with its weights inside."
        )
    array = Array(dtype, (), name, file_table=StoredTensor(table))
    origin = None if is_input else array
    array.shape = tuple(dims.symbol(origin=origin) if n < 0 else n for n in _sizes(table, name))
    if parameters := table.quantization:
        array.quantization = _grid(parameters, dtype, name)
        lows, highs = listed(parameters.min), listed(parameters.max)
        array.minmax = MinMax(min(lows), max(highs)) if lows and highs else None
    if not (is_input or is_result):
        _fill(array, table, storage)
    return array


def is_plain(array: Array) -> bool:
    """Whether the Array's own fields say all that matters to an op."""
    if not array.file_table:
        return True
    table = array.file_table.table
    is_special = table.isVariable or table.sparsity or getattr(table.quantization, "details", None)
    return array.dtype.kind in "biuf" and not is_special


def may_lack_rank(array: Array) -> bool:
    """Older files write a scalar and a tensor of unknown rank alike."""
    is_declared = not array.file_table or array.file_table.table.hasRank
    return not (array.shape or is_declared or array.data is not None)


def is_quantized(array: Array) -> bool:
    if array.dtype == OTHER and array.file_table and array.file_table.table.quantization:
        return bool(listed(array.file_table.table.quantization.scale))
    return array.quantization is not None


def is_resource(array: Array) -> bool:
    """The handle of a variable or of a hash table."""
    return bool(array.file_table and array.file_table.table.type == schema.TensorType.RESOURCE)


def is_variable(array: Array) -> bool:
    """An op updates it in place, as a fused LSTM does its state."""
    return bool(array.file_table and array.file_table.table.isVariable)


def content_of(array: Array) -> Values | None:
    """The bytes of a constant in the file that it was read from."""
    return array.file_table.content if array.file_table else None


def buffer_number(array: Array) -> int:
    """Constants that the file stores once have the same."""
    return int(array.file_table.table.buffer) if array.file_table else 0


def _sizes(table: Any, name: str) -> list[int]:
    """With -1 where open."""
    shape, signature = listed(table.shape), listed(table.shapeSignature)
    if len(shape) > NUMPY_AXES or math.prod(max(size, 1) for size in shape) > LARGEST_TENSOR:
        raise Damaged(f"tensor {name!r} has an impossible shape")
    if len(signature) != len(shape):
        return shape
    return [-1 if declared < 0 else size for size, declared in zip(shape, signature, strict=True)]


def _grid(parameters: Any, dtype: DType, name: str) -> QuantizedType | None:
    scales, zero_points = listed(parameters.scale), listed(parameters.zeroPoint) or [0]
    # Some tools write a scale of 0 for plain integers.
    if dtype.kind not in "iu" or not scales or (dtype.itemsize > 2 and not any(scales)):
        return None
    if len(zero_points) not in (1, len(scales)):
        raise Damaged(
            f"tensor {name!r} has {len(scales)} scales and {len(zero_points)} zero points"
        )
    axis = parameters.quantizedDimension if len(scales) > 1 else None
    return QuantizedType.of(dtype, scales, zero_points, axis)


def _fill(array: Array, table: Any, storage: TfliteFile) -> None:
    content, shape = storage.buffer(table.buffer), listed(table.shape)
    count = math.prod(shape)
    if not content.size and (count or table.isVariable):
        return
    is_viewable = array.dtype.kind in "biufc" and not (table.sparsity or table.isVariable)
    bits = 8 * array.dtype.itemsize if is_viewable else 0
    if not table.sparsity:
        bits = PACKED_BITS.get(names_in(schema.TensorType)[table.type], bits)
    if min(shape, default=0) < 0 or 8 * content.size < bits * count:
        raise Damaged(f"the data of tensor {array.name!r} does not fill its shape {shape}")
    array.shape = tuple(shape)
    array.file_table = StoredTensor(table, content)
    if is_viewable:
        array.data = content[: count * array.dtype.itemsize].view(array.dtype).reshape(shape)
