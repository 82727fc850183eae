"""Reads a model's file and the tensors in it or beside it."""

import math
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto

from schemas.errors import Inexpressible, InputError
from schemas.graph import FLOAT32, Array, DType, Values, constant

FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE)
# Several share a byte. They are read as bytes, with `num_bits` set.
PACKED = {"INT4": ("int8", 4), "UINT4": ("uint8", 4), "INT2": ("int8", 2), "UINT2": ("uint8", 2)}


def stored_type(code: int) -> DType:
    if code not in onnx.helper.get_all_tensor_dtypes():
        raise Inexpressible(f"the element type {code} is unknown")
    dtype: DType = onnx.helper.tensor_dtype_to_np_dtype(code)
    if code not in FLOATS and dtype.kind not in "biu":
        raise Inexpressible(f"the type {TensorProto.DataType.Name(code).lower()} is not supported")
    return dtype


def computed_type(code: int) -> DType:
    return FLOAT32 if code in FLOATS else stored_type(code)


def code_type(code: int) -> tuple[DType, int | None]:
    """As `computed_type`, but also for the packed types, with their number of bits."""
    if code in TensorProto.DataType.values() and (
        row := PACKED.get(TensorProto.DataType.Name(code))
    ):
        return np.dtype(row[0]), row[1]
    return computed_type(code), None


class Storage:
    """A parsed model, whose tensors are decoded only when they are asked for."""

    def __init__(self, source: Path | onnx.ModelProto) -> None:
        self.folder: Path | None = None
        self.mapped: dict[Path, Values] = {}
        self.types_seen: set[int] = set()
        self.values_read: Counter[int] = Counter()  # by type
        if isinstance(source, onnx.ModelProto):
            self.model, self.own_bytes = source, source.ByteSize()
        else:
            self.model, self.own_bytes = _parse(source), source.stat().st_size
            self.folder = source.parent.resolve()
        if not self.model.graph.output:
            name = "The model" if self.folder is None else source
            raise InputError(f"{name} holds no ONNX graph with outputs. Export it again.")

    @property
    def total_bytes(self) -> int:
        return self.own_bytes + sum(file.size for file in self.mapped.values())

    def constant(self, tensor: TensorProto) -> Array:
        self.types_seen.add(tensor.data_type)
        dtype, bits = code_type(tensor.data_type)
        try:
            is_external = tensor.data_location == TensorProto.EXTERNAL
            data = (
                self._external(tensor, bits) if is_external else onnx.numpy_helper.to_array(tensor)
            )
        except ValueError as error:
            raise InputError(
                f"The data of tensor {tensor.name!r} is damaged or cut short ({error}). "
                "Copy or export the model again."
            ) from error
        self.values_read[tensor.data_type] += data.size
        array = constant(data, dtype, tensor.name)
        array.num_bits = bits
        return array

    def _external(self, tensor: TensorProto, bits: int | None) -> Values:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        start, count = int(entries.get("offset", 0)), math.prod(tensor.dims)
        file = self._map(entries.get("location", ""), tensor.name)
        if bits:
            packed = np.frombuffer(file, np.uint8, -(-count * bits // 8), start).tobytes()
            inline = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=packed)
            return onnx.numpy_helper.to_array(inline)
        return np.frombuffer(file, stored_type(tensor.data_type), count, start).reshape(tensor.dims)

    def _map(self, location: str, tensor: str) -> Values:
        place = f"Tensor {tensor!r} is stored in {location!r}"
        if self.folder is None:
            raise InputError(f"{place}, but a ModelProto has no folder. Pass the model's path.")
        path = (self.folder / location).resolve()
        if not path.is_relative_to(self.folder):
            raise InputError(
                f"{place}, outside the model's folder. Keep the data in {self.folder}."
            )
        if path not in self.mapped:
            try:
                self.mapped[path] = np.memmap(path, np.uint8, "r")
            except OSError as error:
                raise InputError(
                    f"{place}, which cannot be read: {error.strerror}. Put it in {self.folder}."
                ) from error
        return self.mapped[path]


def _parse(path: Path) -> onnx.ModelProto:
    try:
        return onnx.load_model(path, "protobuf", load_external_data=False)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    except DecodeError as error:
        raise InputError(
            f"{path} is not an ONNX model, or is cut short. Copy or export it again."
        ) from error
