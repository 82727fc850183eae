"""Signal processing. ONNX's own function bodies serve for the windows."""

import numpy as np

from converter.importers.common.lowering import single
from converter.importers.onnx.registry import lowers
from converter.importers.onnx.storage import computed_type
from schemas import builder as b
from schemas import dims, limits, ops
from schemas.diagnostics import InvalidOperands
from schemas.dims import Dim
from schemas.graph import Array, constant
from schemas.ops.traits import normal_axis


def _fixed(value: Dim | list[Dim], name: str) -> int:
    return dims.fixed([single(value, name)])[0]


@lowers("DFT", const=("dft_length", "axis"))
def dft(
    x: Array,
    dft_length: Dim | None = None,
    axis: int | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
    opset: int,
) -> Array:
    default = 1 if opset < 20 else -2
    axis = normal_axis(default if axis is None else single(axis, "axis"), x.rank)
    if axis == x.rank - 1:
        raise InvalidOperands("the last axis holds the real and imaginary parts")
    if dft_length is None:
        dft_length = 2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis]
    length = _fixed(dft_length, "dft_length")
    result = b.dft(b.move_axis(x, axis, -2), length, bool(inverse), bool(onesided))
    return b.move_axis(result, -2, axis)


@lowers("STFT", const=("frame_step", "frame_length"))
def stft(
    signal: Array,
    frame_step: Dim,
    window: Array | None = None,
    frame_length: Dim | None = None,
    *,
    onesided: int = 1,
) -> Array:
    signal = b.expand_dims(signal, 2) if signal.rank == 2 else signal  # as torch exports it
    if frame_length is None:
        frame_length = window.shape[0] if window else signal.shape[1]
    length = _fixed(frame_length, "frame_length")
    frames = b.frames(signal, length, _fixed(frame_step, "frame_step"), axis=1)
    frames = ops.MUL(frames, b.reshape(window, (length, 1))) if window else frames
    return b.dft(frames, length, onesided=bool(onesided))


@lowers("MelWeightMatrix", const=("bands", "length", "rate", "low", "high"))
def mel_weights(
    bands: int, length: int, rate: int, low: float, high: float, *, output_datatype: int = 1
) -> Array:
    """Triangles whose corners are rounded down to whole bins."""
    bands, length = _fixed(bands, "num_mel_bins"), _fixed(length, "dft_length")
    limits.require_makeable(bands + 2, length // 2 + 1)
    edges = np.array([single(edge, "an edge") for edge in (low, high)])
    first, last = 2595 * np.log10(1 + edges / 700)
    mels = np.linspace(first, last, bands + 2, endpoint=False)
    corners = (length + 1) * 700 * (10 ** (mels / 2595) - 1) // single(rate, "sample_rate")
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    bins = np.arange(length // 2 + 1)[:, None]
    widths = np.maximum(np.where(bins < peak, peak - left, right - peak), 1)
    return constant(np.maximum(1 - abs(bins - peak) / widths, 0), computed_type(output_datatype))
