"""Sequences and optionals, which are resolved at import."""

from collections.abc import Sequence
from typing import Any

from converter.importers.common.lowering import conformed
from converter.importers.onnx.registry import lowers
from converter.importers.onnx.values import Absent, Listed, Tensors, Value
from schemas import builder as b
from schemas import dims, limits
from schemas.builder import TensorList
from schemas.diagnostics import InvalidOperands, UnsupportedNode
from schemas.dims import Dim
from schemas.graph import INT64, Array, constant
from schemas.ops.traits import normal_axis

lowers("SequenceEmpty", ignores=["dtype"])(lambda: Listed())
lowers("SequenceConstruct")(lambda *items: Listed(items))


@lowers("SequenceLength")
def sequence_length(sequence: Tensors) -> Array:
    return constant(sequence.length, INT64)


@lowers("SequenceAt")
def sequence_at(sequence: Tensors, position: Array) -> Array:
    if isinstance(sequence, Listed) and position.data is not None:
        return sequence.items[_place(position, len(sequence.items), len(sequence.items) - 1)]
    return b.gather(sequence.stacked(), b.reshape(position, ()), 0)


@lowers("SequenceInsert")
def sequence_insert(sequence: Tensors, x: Array, position: Array | None = None) -> Tensors:
    if isinstance(sequence, TensorList) and not position:
        return sequence.appended(x)
    items = _items(sequence)
    place = _place(position, len(items), len(items)) if position else len(items)
    return Listed((*items[:place], x, *items[place:]))


@lowers("SequenceErase")
def sequence_erase(sequence: Tensors, position: Array | None = None) -> Listed:
    items = _items(sequence)
    place = _place(position or constant(-1), len(items), len(items) - 1)
    return Listed(items[:place] + items[place + 1 :])


@lowers("SplitToSequence")
def split_to_sequence(
    x: Array, split: Sequence[Dim] | Dim | None = None, *, axis: int = 0, keepdims: int = 1
) -> Tensors:
    size = x.shape[normal_axis(axis, x.rank)]
    if isinstance(split, Sequence):
        return Listed(tuple(b.split(x, split, axis)))
    if split is None and not isinstance(size, int):
        axis = normal_axis(axis, x.rank)
        return TensorList.with_spare(
            b.move_axis(b.expand_dims(x, axis + 1) if keepdims else x, axis, 0)
        )
    total, part = dims.fixed([size, 1 if split is None else split])
    if part < 1:
        raise InvalidOperands(f"'split' must be positive, but is {part}")
    limits.parts(total // part)
    sizes = [min(part, total - start) for start in range(0, total, part)]
    parts = b.split(x, sizes, axis) if sizes else []
    return Listed(tuple(b.squeeze(y, axis) if split is None and not keepdims else y for y in parts))


@lowers("ConcatFromSequence")
def concat_from_sequence(sequence: Tensors, *, axis: int, new_axis: int = 0) -> Array:
    if isinstance(sequence, Listed) and sequence.items:
        return (b.stack if new_axis else b.concat)(sequence.items, axis)
    rows = sequence.stacked()
    if new_axis:
        return b.move_axis(rows, 0, axis)
    axis = normal_axis(axis, rows.rank - 1)
    count, *shape = rows.shape
    shape[axis] *= count
    return b.reshape(b.move_axis(rows, 0, axis), shape)


@lowers("Optional")
def optional(x: Value | None = None, *, type: Any = None) -> Value:
    return x or Absent()


@lowers("OptionalHasElement")
def optional_has_element(x: Value | None = None) -> Array:
    return constant(x is not None and not isinstance(x, Absent))


@lowers("OptionalGetElement")
def optional_get_element(x: Value) -> Value:
    if isinstance(x, Absent):
        raise InvalidOperands("the optional has no element")
    return x


def _items(sequence: Tensors) -> tuple[Array, ...]:
    if isinstance(sequence, TensorList):
        raise UnsupportedNode("a sequence whose length is open can only be appended to")
    return sequence.items


def _place(position: Array, length: int, last: int) -> int:
    index: int = conformed(position, int, "position")
    if not -length <= index <= last:
        raise InvalidOperands(f"position {index} is outside a sequence of {length}")
    return index + length if index < 0 else index
