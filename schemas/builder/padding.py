"""Padding that may turn out to crop, or that repeats the data."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from schemas import dims, limits, ops
from schemas.builder.arrange import (
    concat,
    narrow,
    pad,
)
from schemas.builder.indexing import positions
from schemas.dims import Dim
from schemas.graph import Array


def pad_or_crop(x: Array, amounts: Sequence[tuple[Dim, Dim]], value: Any) -> Array:
    """As `pad`, where an open amount may turn out to be negative."""
    unsure = {
        axis: (before, x.shape[axis] + before + after)
        for axis, (before, after) in enumerate(amounts)
        if not dims.is_static([before, after]) and min(map(dims.lowest, (before, after))) < 0
    }
    grown = [_at_least_zero(row) if axis in unsure else row for axis, row in enumerate(amounts)]
    x = pad(x, grown, value)
    for axis, (before, size) in unsure.items():
        x = narrow(x, axis, dims.maximum(-before, 0), size)
    return x


def pad_from_data(x: Array, amounts: Sequence[tuple[Dim, Dim]], mode: Any) -> Array:
    """Padding by numpy's mode "reflect", "edge" or "wrap". A negative amount crops first."""
    x = pad_or_crop(x, [(dims.minimum(p, 0), dims.minimum(q, 0)) for p, q in amounts], 0)
    amounts = [_at_least_zero(row) for row in amounts]
    padded = {axis: row for axis, row in enumerate(amounts) if row != (0, 0)}
    sizes = [(x.shape[axis], n) for axis, row in padded.items() for n in row]
    fits = all(not dims.is_static([size, n]) or n < size for size, n in sizes)
    if padded and mode == "reflect" and fits:
        return ops.MIRROR_PAD(x, np.array(amounts, object), mode="REFLECT")
    for axis, row in padded.items():
        if mode == "edge" and dims.is_static(row):
            before, after = map(limits.parts, dims.fixed(row))
            first, last = narrow(x, axis, 0, 1), narrow(x, axis, x.shape[axis] - 1, 1)
            x = concat([first] * before + [x] + [last] * after, axis)
        else:
            x = ops.GATHER(x, _padded_cells(x.shape[axis], *row, mode), axis=axis)
    return x


def _padded_cells(size: Dim, before: Dim, after: Dim, mode: str) -> Array:
    cells = ops.SUB(positions(before + size + after), np.array(before, object))
    if mode == "edge":
        return ops.MINIMUM(ops.MAXIMUM(cells, 0), np.array(size - 1, object))
    if mode == "wrap":
        return ops.FLOOR_MOD(cells, np.array(size, object))
    period = np.array(dims.maximum(2 * size - 2, 1), object)
    cells = ops.FLOOR_MOD(cells, period)
    return ops.MINIMUM(cells, ops.SUB(period, cells))


def _at_least_zero(row: tuple[Dim, Dim]) -> tuple[Dim, Dim]:
    return dims.maximum(row[0], 0), dims.maximum(row[1], 0)
