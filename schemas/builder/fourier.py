"""Fourier transforms as products with a constant matrix, which every delegate runs."""

import numpy as np

from schemas import dims, limits, ops
from schemas.builder.arithmetic import matmul
from schemas.builder.arrange import expand_dims, narrow, reshape
from schemas.builder.indexing import positions
from schemas.diagnostics import InvalidOperands, UnsupportedNode
from schemas.graph import FLOAT32, Array, constant


def dft(x: Array, length: int, inverse: bool = False, onesided: bool = False) -> Array:
    """Along the last axis but one. The last holds the real part, and perhaps the imaginary one.

    The signal is cut or padded to `length`. With `onesided`, the spectrum has only its first half
    and the signal is real.
    """
    given, parts = dims.fixed(x.shape[-2:])
    if parts not in (1, 2) or length < 1:
        raise InvalidOperands(f"{length} points of {parts} parts each have no Fourier transform")
    half, to_real = length // 2 + 1, inverse and onesided
    rows = min(given, half if to_real else length)
    columns, result_parts = half if onesided and not inverse else length, 1 if to_real else 2
    if rows * parts * columns * result_parts > limits.MOST_MADE_ELEMENTS:
        raise UnsupportedNode(f"a transform of {length} points needs too large a matrix")
    turns = np.outer(np.arange(rows), np.arange(columns)) % length / length
    waves = np.exp(2j * np.pi * turns) / length if inverse else np.exp(-2j * np.pi * turns)
    if to_real:
        waves[1 : (length + 1) // 2] *= 2  # these bins also stand for their mirror images
    by_part = np.stack([waves, 1j * waves][:parts], 1)
    basis = np.stack([by_part.real, by_part.imag][:result_parts], -1).reshape(rows * parts, -1)
    flat = reshape(narrow(x, -2, 0, rows), (*x.shape[:-2], rows * parts))
    return reshape(matmul(flat, constant(basis, FLOAT32)), (*x.shape[:-2], columns, result_parts))


def frames(x: Array, length: int, step: int, axis: int) -> Array:
    """The axis becomes two: one for the whole frames that fit, and one within each."""
    size = x.shape[axis]
    if step < 1 or (isinstance(size, int) and size < length):
        raise InvalidOperands(f"frames of {length} in steps of {step} do not fit {size} samples")
    starts = ops.MUL(positions((size - length) // step + 1), step)
    return ops.GATHER(x, ops.ADD(expand_dims(starts, 1), positions(length)), axis=axis)
