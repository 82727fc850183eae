"""Convolutions and pools of channels-last data, and the geometry that they share.

Filters are [out, *window, in / groups]. With `round_up`, a pool's last window may hang over the
padding.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Self

import numpy as np

from schemas import dims, limits, ops
from schemas.builder.arrange import (
    broadcast_to,
    concat,
    expand_dims,
    move_axis,
    pad,
    reshape,
    sliced,
    squeeze,
    transpose,
)
from schemas.diagnostics import InvalidOperands, UnsupportedNode
from schemas.dims import Dim
from schemas.graph import Array, constant
from schemas.ops.spatial import same_padding
from schemas.ops.spec import OpSpec
from schemas.ops.traits import agree, with_dim


@dataclass(frozen=True)
class Window:
    """How a filter slides along one axis, which is padded by `before` and `after`."""

    size: int = 1
    stride: int = 1
    dilation: int = 1
    before: Dim = 0
    after: Dim = 0

    def __post_init__(self) -> None:
        if min(self.size, self.stride, self.dilation) < 1:
            raise InvalidOperands("a window's size, stride and dilation must be positive")

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def count(self, length: Dim) -> Dim:
        """The number of positions that the window takes."""
        return (length + self.before + self.after - self.span) // self.stride + 1

    def padded(self, before: Dim, after: Dim) -> Self:
        return replace(self, before=before, after=after)

    def same(self, length: Dim) -> Self:
        return self.padded(*same_padding(length, self.span, self.stride))

    def acts_like(self, other: Self, length: Dim) -> bool:
        """Padding that no position reaches makes no difference."""
        return self.before == other.before and self.count(length) == other.count(length)


def padding_mode(x: Array, windows: Sequence[Window]) -> str | None:
    """The kernels' own padding that equals the windows', if there is one."""
    axes = list(zip(windows, x.shape[1:-1], strict=True))
    if all(w.acts_like(w.padded(0, 0), length) for w, length in axes):
        return "VALID"
    return "SAME" if all(w.acts_like(w.same(length), length) for w, length in axes) else None


def pad_windows(x: Array, windows: Sequence[Window], fill: float = 0) -> Array:
    return pad(x, [(0, 0), *((w.before, w.after) for w in windows), (0, 0)], fill)


def taps(padded: Array, axis: int, w: Window) -> list[Array]:
    """For each cell of the window, what it sees at every position along the axis."""
    limits.parts(w.size)
    starts = range(0, w.span, w.dilation)
    return [sliced(padded, {axis: slice(i, i + 1 - w.span or None, w.stride)}) for i in starts]


def window_options(
    x: Array, windows: Sequence[Window], fill: float = 0
) -> tuple[Array, dict[str, Any]]:
    """A 2-D op's operand, padded only if the kernel cannot do that, and its options."""
    mode = padding_mode(x, windows)
    x = as_picture(x if mode else pad_windows(x, windows, fill))
    rows, columns = height_and_width(windows)
    return x, {"padding": mode or "VALID", "stride_h": rows.stride, "stride_w": columns.stride}


def height_and_width(windows: Sequence[Window]) -> Sequence[Window]:
    return [Window(), *windows][-2:]


def as_picture(x: Array) -> Array:
    """1-D data or filters get a height of 1."""
    if x.rank not in (3, 4):
        raise UnsupportedNode(f"only 1-D and 2-D windows are supported, not {x.rank - 2}-D")
    return x if x.rank == 4 else expand_dims(x, 1)


def from_picture(y: Array, rank: int) -> Array:
    return y if rank == 4 else squeeze(y, 1)


def fixed_size(size: Dim, what: str) -> int:
    if isinstance(size, dims.Poly):
        raise UnsupportedNode(f"{what} must be fixed, but is {size}")
    return size


def convolve(
    x: Array, filters: Array, bias: Array | None, windows: Sequence[Window], groups: int = 1
) -> Array:
    bias = _checked_bias(x, filters, bias, groups)
    if len(windows) > 2:
        return _convolve_planes(x, filters, bias, windows, groups)
    picture, options = window_options(x, windows)
    rows, columns = height_and_width(windows)
    options |= {"dilation_h_factor": rows.dilation, "dilation_w_factor": columns.dilation}
    filters = as_picture(filters)
    if groups > 1 and filters.shape[3] == 1:
        options["depth_multiplier"] = filters.shape[0] // groups
        y = ops.DEPTHWISE_CONV_2D(picture, transpose(filters, (3, 1, 2, 0)), bias, **options)
    else:
        y = ops.CONV_2D(picture, filters, bias, **options)
    return from_picture(y, x.rank)


def convolve_transposed(
    x: Array, filters: Array, bias: Array | None, windows: Sequence[Window], groups: int = 1
) -> Array:
    """The windows' padding is cut off the result. A negative amount adds cells that hold bias."""
    bias = _checked_bias(x, filters, bias, groups)
    for amount in (amount for w in windows for amount in (w.before, w.after)):
        fixed_size(amount, "the padding of a transposed convolution")
    beyond_kernel = any(w.dilation > 1 or w.before < 0 or w.after <= -w.stride for w in windows)
    if groups > 1 or len(windows) > 2 or beyond_kernel or all(w.stride == 1 for w in windows):
        return _spread_and_convolve(x, filters, bias, windows, groups)
    picture, filters, windows = as_picture(x), as_picture(filters), height_and_width(windows)
    return from_picture(_transpose_conv(picture, filters, bias, windows), x.rank)


def outputs_first(filters: Array, groups: int) -> Array:
    """A transposed convolution's [in, *window, out / groups] as [out, *window, in / groups]."""
    last = filters.rank - 1
    if groups == 1:
        return transpose(filters, (last, *range(1, last), 0))
    grouped = reshape(filters, (groups, -1, *filters.shape[1:]))
    swapped = transpose(grouped, (0, last + 1, *range(2, last + 1), 1))
    return reshape(swapped, (-1, *swapped.shape[2:]))


def _convolve_planes(
    x: Array, filters: Array, bias: Array, windows: Sequence[Window], groups: int
) -> Array:
    """The planes under the window become channels. CONV_3D has no XNNPACK or integer kernel."""
    batch, _, *plane, channels = x.shape
    first, rest = windows[0], windows[1:]
    rows = reshape(x, (*x.shape[:2], dims.product(plane) * groups, channels // groups))
    rows = pad(rows, [(0, 0), (first.before, first.after), (0, 0), (0, 0)])
    stacked = concat(taps(rows, 1, first), -1)
    depth = stacked.shape[1]
    planes = reshape(stacked, (batch * depth, *plane, first.size * channels))
    flat = reshape(move_axis(filters, 1, -2), (filters.shape[0], *filters.shape[2:-1], -1))
    y = convolve(planes, flat, bias, rest, groups)
    return reshape(y, (batch, depth, *y.shape[1:]))


def _transpose_conv(x: Array, filters: Array, bias: Array, windows: Sequence[Window]) -> Array:
    def build(filters: Array, windows: Sequence[Window], padding: str) -> Array:
        axes = zip(windows, x.shape[1:3], strict=True)
        sizes = [(n - 1) * w.stride + w.size - w.before - w.after for w, n in axes]
        if any(isinstance(size, int) and size < 1 for size in sizes):
            raise InvalidOperands("the padding is larger than the result")
        shape = np.array([x.shape[0], *sizes, filters.shape[0]], object)
        strides = {"stride_h": windows[0].stride, "stride_w": windows[1].stride}
        return ops.TRANSPOSE_CONV(shape, filters, x, bias, padding=padding, **strides)

    uncut = [w.padded(0, min(w.after, 0)) for w in windows]
    # SAME cuts the odd cell off the end. Where the start loses it, a zero tap evens the two, which
    # unlike a SLICE lets a batch norm and an activation fuse.
    extra = [int(w.before == w.after + 1 > 0) for w in windows]
    evened = [
        replace(w, size=w.size + n, after=w.after + n) for w, n in zip(windows, extra, strict=True)
    ]
    if uncut != windows and all(map(_cuts_like_same, evened)):
        return build(pad(filters, [(0, 0), *((0, n) for n in extra), (0, 0)]), evened, "SAME")
    cuts = [(-w.before, -max(w.after, 0)) for w in windows]
    return pad(build(filters, uncut, "VALID"), [(0, 0), *cuts, (0, 0)])


def _cuts_like_same(window: Window) -> bool:
    total = window.before + window.after
    return 0 < window.size - total <= window.stride and window.before == max(total, 0) // 2


def _spread_and_convolve(
    x: Array, filters: Array, bias: Array, windows: Sequence[Window], groups: int
) -> Array:
    """Zeros between the cells, then a plain convolution with the mirrored filters."""
    forward = []
    for axis, w in enumerate(windows, 1):
        if w.stride > 1:
            cells = (dims.product(x.shape[: axis + 1]), 1, dims.product(x.shape[axis + 1 :]))
            spread = with_dim(x.shape, axis, x.shape[axis] * w.stride)
            x = reshape(pad(reshape(x, cells), [(0, 0), (0, w.stride - 1), (0, 0)]), spread)
        before, after = w.span - 1 - w.before, w.span - w.stride - w.after
        forward.append(Window(w.size, 1, w.dilation, before, after))
    mirrored = sliced(filters, dict.fromkeys(range(1, x.rank - 1), slice(None, None, -1)))
    return convolve(x, mirrored, bias, forward, groups)


def _checked_bias(x: Array, filters: Array, bias: Array | None, groups: int) -> Array:
    """The kernels need a bias, even if it is zero."""
    count = fixed_size(filters.shape[0], "the number of filters")
    agree(x.shape[-1], filters.shape[-1] * groups, "the channels of the data and of the filters")
    if count % groups:
        raise InvalidOperands(f"{count} filters do not divide into {groups} groups")
    limits.require_makeable(count)
    return reshape(bias, [count]) if bias else constant(np.zeros(count, x.dtype))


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
