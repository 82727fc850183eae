"""Conv and ConvTranspose, and the attributes that describe a sliding window."""

from collections.abc import Sequence

from converter.importers.onnx.registry import lowers
from schemas import builder as b
from schemas.diagnostics import InvalidOperands
from schemas.dims import Dim
from schemas.graph import Array
from schemas.ops.traits import agree

Ints = Sequence[int]
SAME_MODES = ("SAME_UPPER", "SAME_LOWER")


def read_windows(
    x: Array, kernel: Sequence[Dim], strides: Ints, dilations: Ints, pads: Ints, auto_pad: str
) -> list[b.Window]:
    count = x.rank - 2
    strides, dilations = strides or [1] * count, dilations or [1] * count
    pads = pads or [0] * 2 * count
    if {len(kernel), len(strides), len(dilations), len(pads) / 2} != {count}:
        raise InvalidOperands(f"the window's attributes do not fit data of rank {x.rank}")
    if auto_pad not in ("", "NOTSET", "VALID", *SAME_MODES):
        raise InvalidOperands(f"auto_pad cannot be {auto_pad!r}")
    sizes = [b.fixed_size(size, "the size of a filter") for size in kernel]
    windows = list(map(b.Window, sizes, strides, dilations, pads[:count], pads[count:]))
    if auto_pad in SAME_MODES:
        windows = [w.same(length) for w, length in zip(windows, x.shape[2:], strict=True)]
    return [w.padded(w.after, w.before) if auto_pad == "SAME_LOWER" else w for w in windows]


@lowers("Conv")
def conv(
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Array:
    windows = read_windows(x, _kernel(w, kernel_shape), strides, dilations, pads, auto_pad)
    filters = b.move_axis(w, 1, -1)
    return b.along_last_axis(lambda v: b.convolve(v, filters, bias, windows, group), x, 1)


@lowers("ConvTranspose")
def conv_transpose(
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Array:
    windows = read_windows(x, _kernel(w, kernel_shape), strides, dilations, pads, auto_pad)
    extras = output_padding or [0] * len(windows)
    agree(len(extras), len(windows), "the length of output_padding and the number of axes")
    if 0 < len(output_shape) < len(windows):
        raise InvalidOperands("output_shape needs a size for each spatial axis")
    for i, (window, length, extra) in enumerate(zip(windows, x.shape[2:], extras, strict=True)):
        before, after = window.before, window.after
        if output_shape or auto_pad in SAME_MODES:
            size = output_shape[i - len(windows)] if output_shape else length * window.stride
            surplus = (length - 1) * window.stride + window.span + extra - size
            total = b.fixed_size(surplus, "the padding that output_shape implies")
            before = (max(total, 0) + (auto_pad != "SAME_UPPER")) // 2
            after = total - before
        windows[i] = window.padded(before, after - extra)
    filters = b.outputs_first(b.move_axis(w, 1, -1), group)
    return b.along_last_axis(
        lambda v: b.convolve_transposed(v, filters, bias, windows, group), x, 1
    )


def _kernel(w: Array, kernel_shape: Ints) -> Sequence[Dim]:
    for stated, actual in zip(kernel_shape, w.shape[2:], strict=False):
        agree(stated, actual, "kernel_shape and the size of the filters")
    return w.shape[2:]
