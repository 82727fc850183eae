"""Pools of channels-last data. With `round_up`, the last window may hang over the padding."""

import math
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from schemas import dims, limits, ops
from schemas.builder.arrange import broadcast_to, reshape
from schemas.builder.windows import (
    Window,
    from_picture,
    height_and_width,
    pad_windows,
    padding_mode,
    taps,
    window_options,
)
from schemas.graph import Array, constant
from schemas.ops.spec import OpSpec


def max_pool(x: Array, windows: Sequence[Window], round_up: bool = False) -> Array:
    windows = [_overhanging(w) if round_up else w for w in windows]
    if _is_dilated(windows):
        return _combine_taps(ops.MAXIMUM, pad_windows(x, windows, -math.inf), windows)
    return _pool(ops.MAX_POOL_2D, ops.REDUCE_MAX, x, windows, -math.inf)


def average_pool(
    x: Array, windows: Sequence[Window], round_up: bool = False, count_padding: bool = False
) -> Array:
    """Cells that hang over the padding are never counted."""
    full = [_overhanging(w) if round_up else w for w in windows]
    if count_padding and padding_mode(x, full) != "VALID":
        x = pad_windows(x, windows)
        full = [w.padded(0, f.after - w.after) for w, f in zip(windows, full, strict=True)]
    mode = padding_mode(x, full)
    if mode == "VALID" or (mode and not _is_dilated(full)):
        return _mean(x, full)
    shape = (1, *x.shape[1:-1], 1)
    fixed = dims.open_as(1, shape)
    limits.require_makeable(*fixed)
    ones = broadcast_to(constant(np.ones(fixed, x.dtype)), shape)
    return ops.MUL(_mean_with_zeros(x, full), ops.DIV(1, _mean_with_zeros(ones, full)))


def lp_pool(x: Array, windows: Sequence[Window], p: float, round_up: bool = False) -> Array:
    windows = [_overhanging(w) if round_up else w for w in windows]
    cells = math.prod(w.size for w in windows)
    return p_norm(x, p, lambda powers: ops.MUL(_mean_with_zeros(powers, windows), cells))


def p_norm(x: Array, p: float, total: Callable[[Array], Array]) -> Array:
    """The p-norm of the cells that `total` adds up."""
    if p == 1:
        return total(ops.ABS(x))
    if p == 2:
        return ops.SQRT(total(ops.MUL(x, x)))
    return ops.POW(total(ops.POW(ops.ABS(x), p)), 1 / p)


def _overhanging(w: Window) -> Window:
    """Pads for one more position, unless that would start after the data."""
    after = dims.minimum(w.after + w.stride - 1, w.span - 1)
    return w.padded(w.before, dims.maximum(after, w.after))


def _is_dilated(windows: Sequence[Window]) -> bool:
    return any(w.span > w.size for w in windows)


def _mean_with_zeros(x: Array, windows: Sequence[Window]) -> Array:
    return _mean(pad_windows(x, windows), [w.padded(0, 0) for w in windows])


def _mean(x: Array, windows: Sequence[Window]) -> Array:
    if _is_dilated(windows):
        total = _combine_taps(ops.ADD, pad_windows(x, windows), windows)
        return ops.MUL(total, 1 / math.prod(w.size for w in windows))
    return _pool(ops.AVERAGE_POOL_2D, ops.MEAN, x, windows)


def _pool(
    pool: OpSpec, reduction: OpSpec, x: Array, windows: Sequence[Window], fill: float = 0
) -> Array:
    axes = zip(windows, x.shape[1:-1], strict=True)
    if all(w.size == length and w.before == 0 and w.count(length) == 1 for w, length in axes):
        return reduction(x, range(1, x.rank - 1), keep_dims=True)
    if len(windows) > 2:  # each plane by itself, then across the planes
        batch, depth, *plane = x.shape
        y = _pool(pool, reduction, reshape(x, (batch * depth, *plane)), windows[1:], fill)
        stacked = reshape(y, (batch, depth, dims.product(y.shape[1:-1]), y.shape[-1]))
        if windows[0] != Window():
            stacked = _pool(pool, reduction, stacked, [windows[0], Window()], fill)
        return reshape(stacked, (*stacked.shape[:2], *y.shape[1:]))
    picture, options = window_options(x, windows, fill)
    rows, columns = height_and_width(windows)
    y = pool(picture, filter_height=rows.size, filter_width=columns.size, **options)
    return from_picture(y, x.rank)


def _combine_taps(combine: OpSpec, padded: Array, windows: Sequence[Window]) -> Array:
    """The pool kernels have no dilation, so each cell of the window is a slice."""
    for axis, w in enumerate(windows, 1):
        padded = reduce(combine, taps(padded, axis, w))
    return padded
