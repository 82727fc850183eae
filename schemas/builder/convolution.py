"""Convolutions of channels-last data. Filters are [out, *window, in / groups]."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from schemas import dims, limits, ops
from schemas.builder.arrange import concat, move_axis, pad, reshape, sliced, transpose
from schemas.builder.windows import (
    Window,
    as_picture,
    fixed_size,
    from_picture,
    height_and_width,
    taps,
    window_options,
)
from schemas.diagnostics import InvalidOperands
from schemas.graph import Array, constant
from schemas.ops.traits import agree, with_dim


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
