"""Bitwise logic, shifts and division for the integer types that have no kernel for them."""

from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from schemas import ops
from schemas.builder.arrange import broadcast_to, cast, reshape, take
from schemas.graph import FLOAT32, INT32, INT64, Array, constant

_Binary = Callable[[Array, Array], Array]
# By exponent, with 0 for 64.
_POWERS = constant(np.array([2**n % 2**64 for n in range(65)], np.uint64).view(INT64))


def bitcast(x: Array, dtype: DTypeLike) -> Array:
    """A narrower type adds a last axis, and a wider one takes it away."""
    return x if x.dtype == dtype else ops.BITCAST(x, dtype=np.dtype(dtype))


def wrapped(x: Array, dtype: DTypeLike) -> Array:
    """A cast between integers that also serves uint64, which CAST has no kernel for."""
    x = bitcast(x, INT64) if x.dtype == np.uint64 else x
    return bitcast(cast(x, INT64), dtype) if dtype == np.uint64 else cast(x, dtype)


def bitwise_not(x: Array) -> Array:
    wide = wrapped(x, INT64 if x.dtype.itemsize == 8 else INT32)
    return wrapped(ops.SUB(-1, wide), x.dtype)


def bitwise_xor(x: Array, y: Array) -> Array:
    return _on_words(ops.BITWISE_XOR, x, y)


def bitwise_and(x: Array, y: Array) -> Array:
    return _on_words(_and, x, y)


def bitwise_or(x: Array, y: Array) -> Array:
    return _on_words(lambda p, q: ops.ADD(ops.BITWISE_XOR(p, q), _and(p, q)), x, y)


def shift_left(x: Array, count: Array) -> Array:
    """A count that is negative, or not below the width, shifts every bit out."""
    return wrapped(ops.MUL(wrapped(x, INT64), ops.GATHER(_POWERS, _bounded(count))), x.dtype)


def shift_right(x: Array, count: Array) -> Array:
    """As `shift_left`. Signed types keep their sign."""
    return _on_vectors(_right if x.dtype.itemsize < 8 else _right_64, x, _bounded(count))


def long_division(x: Array, y: Array) -> Array:
    """The truncated quotient in int64, which has no DIV. Each float estimate adds 20 bits."""
    floored = ops.FLOOR_MOD(x, y)
    overshoots = ops.LOGICAL_AND(
        ops.NOT_EQUAL(ops.LESS(x, 0), ops.LESS(y, 0)), ops.NOT_EQUAL(floored, 0)
    )
    multiple = ops.SUB(x, ops.SELECT_V2(overshoots, ops.SUB(floored, y), floored))
    divisor = cast(y, FLOAT32)
    # The first estimate falls short, so that it cannot overflow.
    quotient = cast(ops.MUL(ops.DIV(cast(multiple, FLOAT32), divisor), 1 - 2**-21), INT64)
    for _ in range(3):
        rest = cast(ops.SUB(multiple, ops.MUL(quotient, y)), FLOAT32)
        quotient = ops.ADD(quotient, cast(ops.ROUND(ops.DIV(rest, divisor)), INT64))
    return quotient


def _on_vectors(function: _Binary, x: Array, y: Array) -> Array:
    """The kernels broadcast over four axes at most."""
    x, y = broadcast_to(x, y.shape), broadcast_to(y, x.shape)
    return reshape(function(reshape(x, [-1]), reshape(y, [-1])), x.shape)


def _on_words(function: _Binary, x: Array, y: Array) -> Array:
    convert = bitcast if x.dtype.itemsize >= 4 else cast
    return _on_vectors(
        lambda p, q: convert(function(convert(p, INT32), convert(q, INT32)), x.dtype), x, y
    )


def _and(x: Array, y: Array) -> Array:
    """The floored mean of two numbers is their AND plus half of their XOR."""
    halves = [ops.RIGHT_SHIFT(each, 1) for each in (x, y)]
    carry = ops.MUL(ops.FLOOR_MOD(x, 2), ops.FLOOR_MOD(y, 2))
    return ops.SUB(ops.ADD(ops.ADD(*halves), carry), ops.RIGHT_SHIFT(ops.BITWISE_XOR(x, y), 1))


def _bounded(count: Array) -> Array:
    wide = wrapped(count, INT64)
    return cast(ops.SELECT_V2(ops.LESS(wide, 0), 64, ops.MINIMUM(wide, 64)), INT32)


def _right(x: Array, count: Array) -> Array:
    """Kernels differ on a count past the width, and GPUs on narrow types."""
    wide = cast(x, INT32) if x.dtype.itemsize < 4 else x
    shifted = ops.RIGHT_SHIFT(wide, cast(ops.MINIMUM(count, 31), wide.dtype))
    if wide.dtype.kind == "u":  # which would keep its top bit
        return ops.SELECT_V2(ops.LESS(count, 32), shifted, 0)
    return cast(shifted, x.dtype)


def _right_64(x: Array, count: Array) -> Array:
    words = bitcast(x, INT32)
    low, high = bitcast(take(words, 0, -1), np.uint32), take(words, 1, -1)
    high = bitcast(high, np.uint32) if x.dtype.kind == "u" else high
    beyond = ops.MAXIMUM(ops.SUB(count, 32), 0)
    weight = ops.GATHER(_POWERS, ops.MAXIMUM(ops.SUB(32, count), 0))
    upper = ops.MUL(cast(_right(high, beyond), INT64), weight)
    return bitcast(ops.ADD(upper, cast(_right(low, count), INT64)), x.dtype)
