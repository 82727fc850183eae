"""TensorList ops, and the TensorArray ops of TensorFlow 1, whose flow stands for the list."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from converter.importers.tensorflow.registry import lowers
from schemas import builder as b
from schemas import dims, ops
from schemas.builder import TensorList
from schemas.diagnostics import UnsupportedNode
from schemas.dims import Dim
from schemas.graph import INT32, Array, DType, constant
from schemas.ops.traits import entries

Declared = Sequence[Dim | None] | None
ARRAY_HINTS = ("clear_after_read", "identical_element_shapes", "tensor_array_name")


@lowers("TensorListReserve")
def reserve(element_shape: Array, num_elements: Array, *, element_dtype: DType) -> TensorList:
    return TensorList(element_dtype, None, _size(num_elements), _declared(element_shape))


@lowers("EmptyTensorList")
def empty(element_shape: Array, max_num_elements: Array, *, element_dtype: DType) -> TensorList:
    return TensorList(element_dtype, None, 0, _declared(element_shape))


@lowers("TensorListFromTensor")
def from_tensor(tensor: Array, element_shape: Array) -> TensorList:
    return TensorList(tensor.dtype, tensor)


@lowers("TensorListLength")
def length(items: TensorList) -> Array:
    return _scalar(items.length)


@lowers("TensorListElementShape")
def shape_of_element(items: TensorList, *, shape_type: DType) -> Array:
    return constant(np.array(_rows(items).shape[1:], object), shape_type)


@lowers("TensorListGetItem", "TensorListGather")
def gather(items: TensorList, indices: Array, element_shape: Array) -> Array:
    return _pick(_rows(items, _declared(element_shape)), indices)


@lowers("TensorListStack")
def stack(items: TensorList, element_shape: Array, *, num_elements: int = -1) -> Array:
    rows = _rows(items, _declared(element_shape))
    return rows if num_elements < 0 else b.reshape(rows, (num_elements, *rows.shape[1:]))


@lowers("TensorListConcatV2", outputs=("tensor", "lengths"))
def concat(items: TensorList, element_shape: Array, leading_dims: Array) -> Array:
    return _joined(_rows(items, _declared(element_shape)))


@lowers("TensorListSetItem")
def set_item(
    items: TensorList, index: Array, item: Array, *, resize_if_index_out_of_bounds: bool = False
) -> TensorList:
    return _write(items, index, b.expand_dims(item, 0), resize_if_index_out_of_bounds)


@lowers("TensorListPushBack")
def push_back(items: TensorList, item: Array) -> TensorList:
    return _write(items, _scalar(items.length), b.expand_dims(item, 0), grows=True)


@lowers("TensorListPopBack", outputs=("output_handle", "tensor"))
def pop_back(items: TensorList, element_shape: Array) -> list[TensorList | Array]:
    rows = _rows(items, _declared(element_shape))
    return [items.holding(b.sliced(rows, {0: slice(None, -1)})), b.take(rows, -1, 0)]


@lowers("TensorListResize")
def resize(items: TensorList, size: Array) -> TensorList:
    count = _size(size)
    if not items.rows:
        return replace(items, reserved=count)
    return items.holding(b.narrow(_extended(items.rows, count), 0, 0, count))


@lowers("TensorListScatterIntoExistingList")
def scatter_into(items: TensorList, tensor: Array, indices: Array) -> TensorList:
    return _scatter(items, indices, tensor, grows=True)


@lowers("TensorListScatter", "TensorListScatterV2")
def scatter(
    tensor: Array, indices: Array, element_shape: Array, num_elements: Array | None = None
) -> TensorList:
    count = dims.maximum(_size(num_elements), 0) if num_elements else 0
    return _scatter(TensorList(tensor.dtype, None, count), indices, tensor, grows=True)


@lowers("TensorArrayV3", ignores=ARRAY_HINTS, outputs=("handle", "flow"))
def tensor_array(
    size: Array, *, dtype: DType, element_shape: Declared = None, dynamic_size: bool = False
) -> list[TensorList]:
    return [TensorList(dtype, None, _size(size), element_shape, dynamic_size)] * 2


@lowers("TensorArraySizeV3")
def array_size(handle: TensorList, flow: TensorList) -> Array:
    return _scalar(flow.length)


@lowers("TensorArrayReadV3", "TensorArrayGatherV3", ignores=["dtype"])
def array_read(
    handle: TensorList, indices: Array, flow: TensorList, *, element_shape: Declared = None
) -> Array:
    return _pick(_rows(flow, element_shape), indices)


@lowers(
    "TensorArrayConcatV3", ignores=("dtype", "element_shape_except0"), outputs=("value", "lengths")
)
def array_concat(handle: TensorList, flow: TensorList) -> Array:
    return _joined(_rows(flow))


@lowers("TensorArrayWriteV3")
def array_write(handle: TensorList, index: Array, value: Array, flow: TensorList) -> TensorList:
    return _write(flow, index, b.expand_dims(value, 0), flow.grows)


@lowers("TensorArrayScatterV3")
def array_scatter(handle: TensorList, indices: Array, value: Array, flow: TensorList) -> TensorList:
    return _scatter(flow, indices, value, flow.grows)


def _size(count: Array) -> Dim:
    """A count that depends on data becomes the length of an array, which gives it a symbol."""
    size: Any = entries(count)[0]
    return ops.RANGE(0, b.cast(b.reshape(count, ()), INT32), 1).shape[0] if size is None else size


def _declared(shape: Array) -> Declared:
    return [None if size == -1 else size for size in entries(shape)] if shape.rank else None


def _rows(items: TensorList, declared: Declared = None) -> Array:
    for shape in (declared, items.declared):
        if shape is not None and None not in shape:
            return items.filled([size for size in shape if size is not None])
    if not items.rows:
        raise UnsupportedNode("it reads a list before anything tells the shape of its elements")
    return items.rows


def _counts_from_zero(indices: Array) -> bool:
    if indices.data is not None:
        return np.array_equal(indices.data, np.arange(indices.data.size))
    op = indices.made_by(ops.RANGE)
    return op is not None and entries(op.inputs[0]) + entries(op.inputs[2]) == [0, 1]


def _pick(rows: Array, indices: Array) -> Array:
    if _counts_from_zero(indices):
        return b.narrow(rows, 0, 0, indices.shape[0])
    return ops.GATHER(rows, indices) if indices.data is None else b.gather(rows, indices, 0)


def _joined(rows: Array) -> Array:
    return b.reshape(rows, (dims.product(rows.shape[:2]), *rows.shape[2:]))


def _extended(rows: Array, count: Dim) -> Array:
    extra = dims.maximum(count - rows.shape[0], 0)
    return b.pad(rows, [(0, extra), *[(0, 0)] * (rows.rank - 1)])


def _fitted(items: TensorList, block: Array) -> tuple[Array, Array]:
    """The rows of the list, and new rows for it in the same shape."""
    element = block.shape[1:]
    if items.declared is not None and len(items.declared) == len(element):
        pairs = zip(items.declared, element, strict=True)
        element = tuple(d if isinstance(d, int) and not isinstance(n, int) else n for d, n in pairs)
    rows = items.filled(element)
    sizes = zip(rows.shape[1:], element, strict=False)
    if rows.rank != block.rank or any(dims.is_static(pair) and len({*pair}) > 1 for pair in sizes):
        shapes = f"{list(rows.shape[1:])} and {list(element)}"
        raise UnsupportedNode(f"the elements of a list must have one shape, but have {shapes}")
    return rows, b.reshape(block, (block.shape[0], *rows.shape[1:]))


def _write(items: TensorList, index: Array, block: Array, grows: bool) -> TensorList:
    """`block` replaces the rows from `index` on."""
    rows, block = _fitted(items, block)
    start, count = entries(index)[0], block.shape[0]
    if start == 0 and (count == items.length or (grows and items.length == 0)):
        return items.holding(block)
    if grows and start == items.length:
        return items.holding(b.concat([rows, block], 0))
    if grows:
        rows = _extended(rows, _size(ops.ADD(index, _scalar(count))))
    elif dims.lowest(items.length) < 1:  # LiteRT checks the sizes even if the loop never runs
        rows = _extended(rows, count)
    starts = b.concat([b.reshape(index, (1,)), constant([0] * (rows.rank - 1), INT32)], 0)
    return items.holding(ops.DYNAMIC_UPDATE_SLICE(rows, block, starts))


def _scatter(items: TensorList, indices: Array, block: Array, grows: bool) -> TensorList:
    if _counts_from_zero(indices):
        return _write(items, _scalar(0), block, grows)
    if indices.data is None:
        raise UnsupportedNode("the indices must be constant, or count from 0")
    rows, block = _fitted(items, block)
    rows = _extended(rows, int(indices.data.max()) + 1) if grows else rows
    return items.holding(b.overwrite(rows, b.expand_dims(indices, 1), block))


def _scalar(size: Dim) -> Array:
    return constant(np.array(size, object), INT32)
