from functools import partial

import numpy as np
import pytest

from graph_transforms.simplify import simplify
from schemas import builder as b
from schemas import ops as o
from schemas.graph import constant
from tests.graph_transforms.checks import ROUNDER, assert_rewrites, build, noise, rewritten
from tests.graphs import placeholder

X, IMAGE, K = [(4, 4)], [(1, 4, 4, 4)], noise(4)
INTS = [partial(placeholder, 4, 4, dtype="int32")]
PADS = [[1, 0], [0, 2]]


def clip(x, low, high):
    return o.MINIMUM(o.MAXIMUM(x, low), high)


def casts(x, first, second):
    return b.cast(b.cast(x, first), second)


def pool(x, **options):
    return o.AVERAGE_POOL_2D(x, filter_height=4, filter_width=4, **options)


def gate(x, slope=0.5**0.5):
    return o.ADD(o.ERF(o.MUL(x, slope)), 1)


def tanh_gate(x, cubic=0.044715):
    return o.TANH(o.MUL(o.ADD(x, o.MUL(o.MUL(o.MUL(x, x), x), cubic)), 0.7978845608))


def normalized(x, mean, gain):
    return o.ADD(o.MUL(x, gain), o.SUB(K, o.MUL(mean, gain)))


def mean(x):
    return o.MEAN(x, [1], keep_dims=True)


def variance(x, axis=1):
    d = o.SUB(x, mean(x))
    return o.MAXIMUM(o.SUB(mean(o.SQUARE(d)), o.SQUARE(o.MEAN(d, [axis], keep_dims=True))), 0)


def repeated(x, axis, inner=1):
    tiled = b.tile(b.expand_dims(x, axis + inner), [1 + 2 * (i == axis + inner) for i in range(5)])
    return b.reshape(tiled, [size * 3 if i == axis else size for i, size in enumerate(x.shape)])


def rows_restored(x, *shape):
    return b.reshape(b.matmul(b.reshape(x, (16, 4)), constant(noise(4, 3))), shape)


# The graph, its inputs, and the ops that are left. None marks a near miss, which must not change.
# fmt: off
CASES = {
    "constant first": (lambda x: o.MAXIMUM(0, x), X, "RELU"),
    "constant minuend": (lambda x: o.SUB(K, x), X, None),
    "broadcast": (lambda x, y: o.ADD(x, b.broadcast_to(y, (4, 4))), [*X, (4, 1)], "ADD"),
    "broadcast that widens": (lambda x: o.ADD(x, b.broadcast_to(x, (4, 4))), [(1, 4)], None),
    "uniform constant": (lambda x: o.MUL(x, np.ones(4)), X, ""),
    "uniform constant that widens": (lambda x: o.MUL(x, np.ones(4)), [(4, 1)], None),
    "plus zero": (lambda x: o.ADD(x, 0), X, ""),
    "plus zero, clamped": (lambda x: o.ADD(x, 0, fused_activation_function="RELU"), X, None),
    "subtract": (lambda x: o.SUB(x, K, fused_activation_function="RELU"), X, "ADD"),
    "subtract integers": (lambda x: o.SUB(x, 2), INTS, None),
    "divide": (lambda x: o.DIV(x, K), X, "MUL"),
    "divide integers": (lambda x: o.DIV(x, 2), INTS, None),
    "divide by a tiny number": (lambda x: o.DIV(x, 1e-30), X, None),
    "divide exactly, rounded": (lambda x: o.FLOOR(o.DIV(x, 8)), X, "MUL FLOOR"),
    "divide by root": (lambda x: o.DIV(x, o.SQRT(o.EXP(x))), X, "EXP RSQRT MUL"),
    "divide by shared root": (lambda x: [o.DIV(x, r := o.SQRT(o.EXP(x))), r], X, None),
    "divide by root, rounded": (lambda x: o.FLOOR(o.DIV(x, o.SQRT(o.EXP(x)))), X, None),
    "power 1": (lambda x: o.POW(x, 1), X, ""),
    "power 2": (lambda x: o.POW(x, 2), X, "MUL"),
    "power 3": (lambda x: o.POW(x, 3), X, "MUL MUL"),
    "power 0.5": (lambda x: o.POW(o.EXP(x), 0.5), X, "EXP SQRT"),
    "power -0.5": (lambda x: o.POW(o.EXP(x), -0.5), X, "EXP RSQRT"),
    "power 4": (lambda x: o.POW(x, 4), X, None),
    "power that adds an axis": (lambda x: o.POW(x, [[[2]]]), X, None),
    "square and negate": (lambda x: o.NEG(o.SQUARE(x)), X, "MUL MUL"),
    "negate integers": (o.NEG, INTS, None),
    "two shifts": (lambda x: o.ADD(o.ADD(x, K), 2), X, "ADD"),
    "two scales": (lambda x: o.MUL(o.MUL(x, K), 2), X, "MUL"),
    "scales on two axes": (lambda x: o.MUL(o.MUL(x, K), noise(4, 1)), X, None),
    "shifts that round": (lambda x: o.ADD(o.ADD(x, ROUNDER), -ROUNDER), X, None),
    "scales that underflow": (lambda x: o.MUL(o.MUL(x, 1e-25), 1e-25), X, None),
    "affine maps": (lambda x: o.MUL(o.ADD(o.MUL(x, K), 2), 3), X, "MUL ADD"),
    "affine map that rounds": (lambda x: o.MUL(o.ADD(o.MUL(x, K), ROUNDER), 3), X, None),
    "shift and scale": (lambda x: o.MUL(o.ADD(x, 2), 3), X, None),
    "lossless cast": (lambda x: casts(x, "int64", "int32"), INTS, ""),
    "truncating cast": (lambda x: casts(x, "int32", "float32"), X, None),
    "cast through float": (lambda x: casts(x, "float32", "int32"), INTS, None),
    "relu6": (lambda x: clip(x, 0, 6), X, "RELU6"),
    "unit clamp": (lambda x: o.RELU(clip(x, -1, 1)), X, "RELU_0_TO_1"),
    "other clamp": (lambda x: clip(x, -1, 6), X, None),
    "clamps that do not overlap": (lambda x: o.RELU6(o.MAXIMUM(x, 7)), X, None),
    "integer clamp": (lambda x: clip(x, 0, 6), INTS, None),
    "leaky": (lambda x: o.MAXIMUM(o.MUL(x, 0.1), x), X, "LEAKY_RELU"),
    "steep leak": (lambda x: o.MAXIMUM(o.MUL(x, 2), x), X, None),
    "hard swish": (lambda x: o.DIV(o.MUL(x, o.RELU6(o.ADD(x, 3))), 6), X, "HARD_SWISH"),
    "hard sigmoid gate": (
        lambda x: o.MUL(clip(o.ADD(o.MUL(x, 1 / 6), 0.5), 0, 1), x), X, "HARD_SWISH"),
    "steeper gate": (lambda x: o.MUL(o.RELU_0_TO_1(o.ADD(o.MUL(x, 0.2), 0.5)), x), X, None),
    "gelu, halved last": (lambda x: o.MUL(o.MUL(x, gate(x)), 0.5), X, "GELU"),
    "gelu, halved first": (lambda x: o.MUL(gate(x), o.DIV(x, 2)), X, "GELU"),
    "gelu by erfc": (
        lambda x: o.MUL(o.MUL(0.5, x), o.SUB(1, o.ERF(o.DIV(o.NEG(x), 2**0.5)))), X, "GELU"),
    "gelu as a sum": (lambda x: o.ADD(h := o.MUL(x, 0.5), o.MUL(h, tanh_gate(x))), X, "GELU"),
    "scaled gelu": (lambda x: o.MUL(x, o.ADD(tanh_gate(x), 1)), X, "GELU MUL"),
    "gelu of tanh": (lambda x: o.MUL(t := o.TANH(x), o.MUL(gate(t), 0.5)), X, "TANH GELU"),
    "other slope": (lambda x: o.MUL(x, gate(x, 0.707)), X, None),
    "other cubic": (lambda x: o.MUL(x, o.ADD(tanh_gate(x, 0.045), 1)), X, None),
    "gate on another value": (lambda x, y: o.MUL(x, gate(y)), X * 2, None),
    "variance": (lambda x: mean(o.SQUARED_DIFFERENCE(x, mean(x))), X, "MEAN SUB MUL MEAN"),
    "mean squared error": (lambda x, y: mean(o.SQUARED_DIFFERENCE(x, mean(y))), X * 2, None),
    "corrected variance": (variance, X, "MEAN SUB MUL MEAN"),
    "correction on another axis": (
        partial(variance, axis=0), X, "MEAN SUB MUL MEAN MEAN MUL SUB RELU"),
    "prelu": (lambda x: o.ADD(o.RELU(x), o.MUL(K, o.RELU(o.NEG(x)))), X, "PRELU"),
    "kink elsewhere": (lambda x: o.ADD(o.RELU(x), o.MUL(o.RELU(o.MUL(x, -2)), K)), X, None),
    "upsampling": (lambda x: repeated(repeated(x, 1), 2), IMAGE, "RESIZE_NEAREST_NEIGHBOR"),
    "repeated channels": (lambda x: repeated(x, 3), IMAGE, None),
    "repeated halves": (lambda x: repeated(x, 2, inner=0), IMAGE, None),
    "normalization": (lambda x, y: normalized(x, mean(x), y), X * 2, "MEAN SUB MUL ADD"),
    "normalization, negated": (
        lambda x, y: o.ADD(o.MUL(x, y), o.MUL(o.NEG(mean(x)), y)), X * 2, "MEAN SUB MUL"),
    "mean that is added": (lambda x, y: o.ADD(o.MUL(x, y), o.MUL(mean(x), y)), X * 2, None),
    "another's mean": (lambda x, y: normalized(x, mean(y), y), X * 2, None),
    "rows restored": (lambda x: rows_restored(x, 1, 4, 4, 3), IMAGE, "FULLY_CONNECTED"),
    "rows regrouped": (lambda x: rows_restored(x, 2, 8, 3), IMAGE, None),
    "idle moves": (
        lambda x: o.TILE(o.PAD(o.SLICE(x, [0, 0], [4, -1]), [[0, 0]] * 2), [1, 1]), X, ""),
    "reversal": (lambda x: b.sliced(x, {0: slice(None, None, -1)}), X, None),
    "two reshapes": (lambda x: b.reshape(b.reshape(x, [16]), (2, 8)), X, "RESHAPE"),
    "reshapes apart": (lambda x: b.reshape(o.SOFTMAX(b.reshape(x, [16])), (2, 8)), X, None),
    "kept axis": (lambda x: b.reshape(o.SUM(x, [1]), (4, 1)), X, "SUM"),
    "other axis": (lambda x: b.reshape(o.SUM(x, [1]), (1, 4)), X, None),
    "idle reduction": (lambda x: o.MEAN(x, [0]), IMAGE, "RESHAPE"),
    "half idle reduction": (lambda x: o.MEAN(x, [0, 1]), IMAGE, None),
    "two pads": (lambda x: o.PAD(o.PAD(x, PADS), PADS[::-1]), X, "PAD"),
    "pads with two fills": (lambda x: o.PAD(o.PADV2(x, PADS, 1), PADS), X, None),
    "global pool": (pool, IMAGE, "MEAN"),
    "sliding pool": (partial(pool, padding="SAME"), IMAGE, None),
    "twins": (lambda x: o.SUB(o.MUL(x, K), o.MUL(x, K.copy())), X, "MUL SUB"),
    "other options": (lambda x: [o.LEAKY_RELU(x, alpha=a) for a in (0.1, 0.2)], X, None),
}
# fmt: on


@pytest.mark.parametrize("name", CASES)
def test_rule(name):
    assert_rewrites(simplify, *CASES[name])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: o.FLOOR(o.DIV(x, 41)),
        lambda x: o.FLOOR(o.ADD(o.DIV(x, 41), -1)),
        lambda x: b.cast(b.reshape(clip(o.DIV(x, 41), 0, 99), (8, 8)), "int32"),
        lambda x: o.GREATER_EQUAL(o.DIV(x, 41), 1),
        lambda x: o.FLOOR(o.MUL(o.MUL(x, 1 / 41), 41)),
        lambda x: o.FLOOR(o.MUL(o.ADD(o.MUL(x, 1 / 41), 1), 41)),
    ],
)
def test_arithmetic_that_is_rounded_later_stays_exact(function):
    rewritten(simplify, build(function, [(64,)]), [np.arange(64, dtype="f") * 41])
