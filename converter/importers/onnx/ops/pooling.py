"""Pools over windows and over whole pictures."""

from converter.importers.onnx.ops.convolution import SAME_MODES, Ints, read_windows
from converter.importers.onnx.ops.patches import positions_of_maxima
from converter.importers.onnx.registry import lowers
from schemas import builder as b
from schemas import ops
from schemas.graph import FLOAT32, Array


@lowers("MaxPool")
def max_pool(
    x: Array,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: int = 0,  # of the indices
    strides: Ints = (),
    used_outputs: int,
) -> list[Array]:
    windows = read_windows(x, kernel_shape, strides, dilations, pads, auto_pad)
    round_up = _rounds_up(ceil_mode, auto_pad)
    # The kernel takes no plain integers, and float32 holds ONNX's 8-bit ones exactly.
    y = b.along_last_axis(lambda v: b.max_pool(v, windows, round_up), b.cast(x, FLOAT32), 1)
    indices = [positions_of_maxima(x, y, windows, storage_order)] if used_outputs > 1 else []
    return [b.cast(y, x.dtype), *indices]


@lowers("AveragePool")
def average_pool(
    x: Array,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Array:
    windows = read_windows(x, kernel_shape, strides, dilations, pads, auto_pad)
    round_up, count_padding = _rounds_up(ceil_mode, auto_pad), bool(count_include_pad)
    return b.along_last_axis(lambda v: b.average_pool(v, windows, round_up, count_padding), x, 1)


@lowers("LpPool")
def lp_pool(
    x: Array,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    p: int = 2,
    pads: Ints = (),
    strides: Ints = (),
) -> Array:
    windows = read_windows(x, kernel_shape, strides, dilations, pads, auto_pad)
    round_up = _rounds_up(ceil_mode, auto_pad)
    return b.along_last_axis(lambda v: b.lp_pool(v, windows, p, round_up), x, 1)


@lowers("GlobalAveragePool")
def global_average_pool(x: Array) -> Array:
    return ops.MEAN(x, range(2, x.rank), keep_dims=True)


@lowers("GlobalMaxPool")
def global_max_pool(x: Array) -> Array:
    return ops.REDUCE_MAX(x, range(2, x.rank), keep_dims=True)


@lowers("GlobalLpPool")
def global_lp_pool(x: Array, *, p: int = 2) -> Array:
    return b.p_norm(x, p, lambda powers: ops.SUM(powers, range(2, x.rank), keep_dims=True))


def _rounds_up(ceil_mode: int, auto_pad: str) -> bool:
    """SAME fixes the size of the result by itself."""
    return bool(ceil_mode) and auto_pad not in SAME_MODES
