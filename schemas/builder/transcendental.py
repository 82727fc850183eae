"""Logarithms, and inverse and hyperbolic functions, in forms that keep their digits near 0."""

import math

from schemas import ops
from schemas.builder.arithmetic import clamp
from schemas.builder.arrange import full
from schemas.graph import Array

_SMALL = 1 / 8  # below this, adding 1 loses more than three terms of a series do
_LARGE = 4096.0  # past this, asinh and acosh grow as the logarithm does


def log1p(x: Array) -> Array:
    return _keep_non_finite(x, _finite_log1p(x))


def _finite_log1p(x: Array) -> Array:
    small = clamp(x, -_SMALL, _SMALL)
    ratio = ops.DIV(small, ops.ADD(small, 2))
    square = ops.MUL(ratio, ratio)
    series = ops.MUL(ratio, ops.ADD(ops.MUL(square, ops.ADD(ops.MUL(square, 2 / 5), 2 / 3)), 2))
    return ops.SELECT_V2(ops.LESS(ops.ABS(x), _SMALL), series, ops.LOG(ops.ADD(x, 1)))


def expm1(x: Array) -> Array:
    return ops.MUL(ops.TANH(ops.MUL(x, 0.5)), ops.ADD(ops.EXP(x), 1))


def asin(x: Array) -> Array:
    return ops.ATAN2(x, _other_leg(x))


def acos(x: Array) -> Array:
    return ops.ATAN2(_other_leg(x), x)


def atan(x: Array) -> Array:
    return ops.ATAN2(x, full(x.shape, 1, x.dtype))


def cosh(x: Array) -> Array:
    """The exponentials are halved before they can overflow."""
    return ops.ADD(*(ops.EXP(ops.SUB(each, math.log(2))) for each in (x, ops.NEG(x))))


def sinh(x: Array) -> Array:
    return ops.MUL(ops.TANH(x), cosh(x))


def asinh(x: Array) -> Array:
    size = ops.ABS(x)
    near, growth = _capped(size)
    square = ops.MUL(near, near)
    excess = ops.ADD(near, ops.DIV(square, ops.ADD(ops.SQRT(ops.ADD(square, 1)), 1)))
    return ops.MUL(ops.SIGN(x), _keep_non_finite(size, ops.ADD(_finite_log1p(excess), growth)))


def acosh(x: Array) -> Array:
    near, growth = _capped(x)
    above = ops.SUB(near, 1)
    root = ops.MUL(ops.SQRT(above), ops.SQRT(ops.ADD(near, 1)))
    return _keep_non_finite(x, ops.ADD(_finite_log1p(ops.ADD(above, root)), growth))


def atanh(x: Array) -> Array:
    """The poles come from the logarithm of 0, which every kernel gets right."""
    return ops.MUL(ops.SUB(log1p(x), _finite_log1p(ops.NEG(x))), 0.5)


def _keep_non_finite(x: Array, result: Array) -> Array:
    """The builtin ADD clamps infinity. On some processors XNNPACK's LOG does, and loses NaN."""
    return ops.SELECT_V2(ops.LESS(x, math.inf), result, x)


def _other_leg(x: Array) -> Array:
    return ops.SQRT(ops.MUL(ops.SUB(1, x), ops.ADD(x, 1)))


def _capped(x: Array) -> tuple[Array, Array]:
    """A value whose square cannot overflow, and the logarithm of the factor that it lost."""
    return ops.MINIMUM(x, _LARGE), ops.LOG(ops.MUL(ops.MAXIMUM(x, _LARGE), 1 / _LARGE))
