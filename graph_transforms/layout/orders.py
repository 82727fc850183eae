"""The axis orders in which one op can run. An array in order `o` is `array.transpose(o)`."""

from collections.abc import Sequence
from itertools import accumulate
from operator import mul
from typing import NamedTuple, TypeAlias

from schemas import ops
from schemas.dims import Shape
from schemas.graph import Operator
from schemas.traits import AxisMap

Order: TypeAlias = tuple[int, ...]


class Label(NamedTuple):
    order: Order  # of the op's own axes, as its AxisMap numbers them; empty for RESHAPE
    slots: tuple[Order, ...]  # of each operand, then of each result


def source_label(op: Operator) -> Label:
    axes = axis_map(op)
    slots = tuple(tuple(range(array.rank)) for array in op.inputs + op.outputs)
    return Label(tuple(range(axes.rank if axes else 0)), slots)


def axis_map(op: Operator) -> AxisMap | None:
    if any(array.value is None for array in op.operands("axes", "per_axis").values()):
        return None
    return op.spec.axes(op) if op.spec.axes else None


def label_with(op: Operator, current: Label, slot: int, order: Order) -> Label | None:
    """A label that has one operand or result in the given order, if the op can run so."""
    if op.spec is ops.RESHAPE:
        return _reshape_label(op, slot, order)
    axes = axis_map(op)
    if axes is None:
        return None
    numbering = [*axes.operands, *axes.results]
    numbers = numbering[slot]
    if numbers is None:
        return None
    wanted = iter(numbers[axis] for axis in order)
    own = tuple(next(wanted) if number in numbers else number for number in current.order)
    if axes.last_stays and own[-1] != axes.rank - 1:
        return None
    slots = (
        tuple(ids.index(number) for number in own if number in ids) if ids else unchanged
        for ids, unchanged in zip(numbering, current.slots, strict=True)
    )
    return Label(own, tuple(slots))


def without_units(order: Order, shape: Shape) -> Order:
    """Orders that agree in this form differ by a RESHAPE, and move no element."""
    return tuple(axis for axis in order if shape[axis] != 1)


def compose(first: Sequence[int], second: Sequence[int]) -> Order:
    return tuple(first[axis] for axis in second)


def inverse(order: Order) -> Order:
    return tuple(map(order.index, range(len(order))))


def _reshape_label(op: Operator, slot: int, order: Order) -> Label | None:
    x, target = op.inputs
    if slot == 1 or x.value is not None or target.value is None or 0 in x.shape:
        return None
    shapes = (x.shape, op.output.shape) if slot == 0 else (op.output.shape, x.shape)
    other = _through_reshape(order, *shapes)
    if other is None:
        return None
    return Label((), (order, (0,), other) if slot == 0 else (other, (0,), order))


def _through_reshape(order: Order, near: Shape, far: Shape) -> Order | None:
    """Axes with equal products on both sides form groups, which move only as wholes."""
    ends = set(accumulate(near, mul)) & set(accumulate(far, mul))

    def groups(shape: Shape) -> list[list[int]]:
        found: list[list[int]] = [[]]
        for axis, total in enumerate(accumulate(shape, mul)):
            if shape[axis] != 1:
                found[-1].append(axis)
                if total in ends:
                    found.append([])
        return [group for group in found if group]

    ours, theirs, moved = groups(near), groups(far), without_units(order, near)
    if len(ours) != len(theirs):
        return None
    sequence = sorted(range(len(ours)), key=lambda group: moved.index(ours[group][0]))
    if moved != tuple(axis for group in sequence for axis in ours[group]):
        return None
    placed = iter(axis for group in sequence for axis in theirs[group])
    return tuple(axis if size == 1 else next(placed) for axis, size in enumerate(far))
