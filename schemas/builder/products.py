"""Running sums and products, determinants, and Fourier transforms as matrix products."""

import numpy as np

from schemas import dims, limits, ops
from schemas.builder.arithmetic import matmul, reduce_axes
from schemas.builder.arrange import cast, concat, expand_dims, full, narrow, reshape
from schemas.builder.indexing import positions
from schemas.diagnostics import InvalidOperands, UnsupportedNode
from schemas.graph import FLOAT32, INT32, Array, constant
from schemas.ops.traits import agree, normal_axis, with_dim

OPS_PER_PIVOT = 32


def cumsum(x: Array, axis: int, exclusive: bool = False, reverse: bool = False) -> Array:
    return ops.CUMSUM(x, normal_axis(axis, x.rank), exclusive=exclusive, reverse=reverse)


def cumprod(x: Array, axis: int, exclusive: bool = False, reverse: bool = False) -> Array:
    """Each step doubles the number of factors. Logarithms would lose zeros, signs and digits."""
    axis = normal_axis(axis, x.rank)
    (size,) = dims.fixed([x.shape[axis]])

    def shifted(y: Array, by: int) -> Array:
        ones = full(with_dim(y.shape, axis, by), 1, y.dtype)
        kept = narrow(y, axis, by if reverse else 0, size - by)
        return concat([kept, ones] if reverse else [ones, kept], axis)

    x = shifted(x, 1) if exclusive and size else x
    for step in range(max(size - 1, 0).bit_length()):
        x = ops.MUL(x, shifted(x, 2**step))
    return x


def determinant(x: Array) -> Array:
    """By elimination, with the largest entry of each column as its pivot."""
    if x.rank < 2:
        raise InvalidOperands(f"a matrix has 2 axes, but the input has {x.rank}")
    (size,) = dims.fixed([agree(x.shape[-2], x.shape[-1], "the numbers of rows and columns")])
    batch = x.shape[:-2]
    if not size:
        return full(batch, 1, x.dtype)
    x = reshape(x, (dims.product(batch), size, size))
    factors = []
    limits.parts(size * OPS_PER_PIVOT)
    for rest in range(size - 1, 0, -1):
        best = expand_dims(cast(ops.ARG_MAX(ops.ABS(narrow(x, 2, 0, 1)), [1]), INT32), 1)
        is_best = ops.EQUAL(expand_dims(positions(rest + 1), 1), best)
        row = reduce_axes(ops.SUM, ops.SELECT_V2(is_best, x, 0), [1], keep_dims=True)
        others = narrow(ops.SELECT_V2(is_best, narrow(x, 1, 0, 1), x), 1, 1, rest)
        pivot = narrow(row, 2, 0, 1)
        factors.append(ops.SELECT_V2(ops.EQUAL(best, 0), pivot, ops.NEG(pivot)))
        ratios = ops.DIV(narrow(others, 2, 0, 1), ops.SELECT_V2(ops.EQUAL(pivot, 0), 1, pivot))
        x = ops.SUB(narrow(others, 2, 1, rest), ops.MUL(ratios, narrow(row, 2, 1, rest)))
    for factor in factors:
        x = ops.MUL(x, factor)
    return reshape(x, batch)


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
