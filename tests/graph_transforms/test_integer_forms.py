from functools import partial

import numpy as np
import pytest

from graph_transforms.modes import Scheme
from graph_transforms.quantize.forms import respell
from graph_transforms.quantize.forms.masks import clamp_masks
from graph_transforms.quantize.forms.norms import cap_inverse_roots
from graph_transforms.quantize.plan.positions import position_arithmetic
from graph_transforms.quantize.quantize import quantize
from graph_transforms.simplify import simplify
from schemas import builder as b
from schemas import ops as o
from schemas.graph import FLOAT32, constant
from schemas.quantization import MinMax
from tests.graph_transforms.checks import assert_rewrites, build, evaluate, noise
from tests.graphs import op_names, placeholder, run_litert
from tests.quantized import sqnr

X, ROWS, K = [(1, 6, 6, 4)], [(2, 5, 4)], noise(4)
WINDOW = {"filter_height": 3, "filter_width": 3}
LOWEST = float(np.finfo("f").min)
in_int8 = partial(respell, mode_of=lambda op: "int8")


def measured(graph, values):
    arrays = [a for a in graph.arrays() if a.dtype == FLOAT32 and a.data is None]
    probe = graph.copy()
    twins = dict(zip(graph.arrays(), probe.arrays(), strict=True))
    probe.outputs = [twins[a] for a in arrays]
    return dict(zip(arrays, map(MinMax.of, evaluate(probe, values)), strict=True))


def head(cut, *maps):
    pairs = [b.reshape(b.concat(maps[i : i + 2], 1), (1, 6, -1)) for i in (0, 2)]
    return b.split(b.transpose(b.concat(pairs, 2), (0, 2, 1)), [cut, 6 - cut], 2)


MAPS = [(1, 4, 3, 3), (1, 2, 3, 3), (1, 4, 2, 2), (1, 2, 2, 2)]


@pytest.mark.parametrize(
    ("function", "shapes", "expected"),
    [
        (partial(head, 4), MAPS, " ".join(["RESHAPE RESHAPE CONCATENATION TRANSPOSE"] * 2)),
        (partial(head, 3), MAPS, None),
        (lambda x, y: b.split(b.concat([o.EXP(x), o.ABS(y)], 1), [5, 5], 1), ROWS * 2, "EXP ABS"),
        (lambda x, y: b.split(b.reshape(b.concat([x, y], 1), (10, 8)), [5, 5], 0), ROWS * 2, None),
    ],
)
def test_cuts_of_joins_cancel(function, shapes, expected):
    assert_rewrites(simplify, function, shapes, expected)


def corners(x, y, *, also=()):
    low, high = o.SUB(K, x), o.ADD(y, K)
    return [o.SUB(high, low), *(spec(low) for spec in also)]


def scaled_parts(gains, x, y):
    return o.MUL(b.concat([o.ADD(x, K), y], 1), gains)


def padded_pool(amount, x):
    return o.MAX_POOL_2D(b.pad(x, [(0, 0), (amount, 1), (0, 0), (0, 0)], -np.inf), **WINDOW)


def unit_length(x):
    return o.DIV(x, o.MAXIMUM(o.SQRT(o.SUM(o.MUL(x, x), [2], keep_dims=True)), 1e-12))


CASES = [
    (corners, ROWS * 2, "ADD"),
    (partial(corners, also=[o.ABS]), ROWS * 2, None),
    (partial(scaled_parts, noise(2, 1, 1)), ROWS * 2, "MUL ADD MUL CONCATENATION"),
    (partial(scaled_parts, noise(10, 1)), ROWS * 2, None),
    (lambda x: o.ADD(o.MUL(x, K), K), ROWS, "RESHAPE DEPTHWISE_CONV_2D RESHAPE"),
    (lambda x: o.ADD(o.MUL(x, noise(5, 1)), K), ROWS, None),
    (lambda x: b.mean_square(x, [2]), ROWS, "RESHAPE BATCH_MATMUL RESHAPE MUL"),
    (lambda x: b.mean_square(x, [1]), ROWS, None),
    (unit_length, ROWS, "RESHAPE BATCH_MATMUL RESHAPE MAXIMUM RSQRT MUL"),
    (lambda x, y: o.DIV(x, o.MAXIMUM(y, 0.5)), ROWS * 2, "MAXIMUM RSQRT MUL MUL"),
    (o.DIV, ROWS * 2, None),
    (partial(o.AVERAGE_POOL_2D, **WINDOW, stride_h=2), X, "DEPTHWISE_CONV_2D"),
    (partial(o.AVERAGE_POOL_2D, **WINDOW, padding="SAME"), X, None),
    *((spec, X, "MUL") for spec in (o.RELU, o.RELU6, o.RELU_N1_TO_1)),
    (o.RELU_0_TO_1, X, "MUL MUL"),
    (lambda x: o.MINIMUM(o.MAXIMUM(x, -2), 2), X, "MUL MUL"),
    (lambda x: o.MINIMUM(o.MAXIMUM(x, -2), 3), X, None),
    (lambda x: o.FLOOR(o.RELU(x)), X, None),
    (lambda x: o.PRELU(x, K), X, "MUL MUL MUL SUB"),
    (lambda x: o.PRELU(x, [0.25]), X, "LEAKY_RELU"),
    (lambda x: o.LEAKY_RELU(x, alpha=-0.5), X, "MUL MUL MUL SUB"),
    (o.PRELU, X * 2, None),
    (partial(padded_pool, 2), X, "SLICE SLICE CONCATENATION MAX_POOL_2D"),
    (lambda x: o.MAX_POOL_2D(b.pad(x, [(0, 0), (1, 1), (0, 0), (0, 0)], 1), **WINDOW), X, None),
]


@pytest.mark.parametrize(("function", "shapes", "expected"), CASES)
def test_forms(function, shapes, expected):
    assert_rewrites(in_int8, function, shapes, expected)
    assert_rewrites(partial(respell, mode_of=lambda _: "float16"), function, shapes, None)


@pytest.mark.parametrize(("function", "shapes"), [case[:2] for case in CASES if case[2]])
def test_forms_are_integer_and_close(function, shapes):
    model = build(function, shapes)
    graph, values = next(model.graphs()), [noise(2, *shape)[i] for i, shape in enumerate(shapes)]
    (expected,) = evaluate(graph, values)
    in_int8(graph)
    assert not quantize(graph, measured(graph, values), Scheme()).floating
    for kernels in ("xnnpack", "builtin"):
        assert sqnr(run_litert(model, values, kernels)[0], expected) > 27


def test_a_given_range_keeps_its_op():
    model = build(lambda x: o.FAKE_QUANT(o.RELU(x), minmax=MinMax(0, 1)), X)
    in_int8(next(model.graphs()))
    assert op_names(model) == ["RELU", "FAKE_QUANT"]


def by_arithmetic(depth, x, flags):
    return o.ADD(x, o.MUL(o.SUB(1, b.cast(flags, FLOAT32)), depth))


CAUSAL = np.tri(6, dtype=bool)
MASKS = [
    *(
        lambda x, flags, depth=depth: o.ADD(x, np.where(CAUSAL, 0, depth))
        for depth in (-1e4, -1e9, LOWEST, -np.inf)
    ),
    lambda x, flags: o.ADD(x, np.where(CAUSAL, noise(6, 6), -1e9)),
    partial(by_arithmetic, -1e4),
    partial(by_arithmetic, LOWEST),
    lambda x, flags: o.SELECT_V2(o.NOT_EQUAL(flags, 0), x, -np.inf),
    lambda x, flags: o.ADD(x, o.SELECT_V2(o.EQUAL(flags, 0), constant(-1e9), constant(0.0))),
    lambda x, flags: o.MUL(by_arithmetic(-1e9, x, flags), 0.5),
    lambda x, flags: o.ADD(by_arithmetic(-1e9, x, flags), np.where(CAUSAL, 0, -1e9)),
]


@pytest.mark.parametrize("mode", ["int8", "int16x8"])
@pytest.mark.parametrize("mask", MASKS)
def test_masks_hold_even_if_no_sample_was_padded(mask, mode):
    inputs = [(4, 6, 6), partial(placeholder, 6, dtype="int32")]
    model = build(lambda x, flags: o.SOFTMAX(mask(x, flags)), inputs)
    graph, x = next(model.graphs()), 2 * noise(4, 6, 6)
    padded = [x, np.array([1, 1, 1, 1, 0, 0], "i")]
    (expected,), ranges = evaluate(graph, padded), measured(graph, [x, np.ones(6, "i")])
    clamp_masks(graph, ranges)
    np.testing.assert_allclose(evaluate(graph, padded)[0], expected, atol=1e-3)
    assert not quantize(graph, ranges, Scheme(mode)).floating
    for kernels in ("xnnpack", "builtin"):
        assert sqnr(run_litert(model, padded, kernels)[0], expected) > 27


def test_a_bias_is_no_mask():
    graph = next(build(lambda x: o.SOFTMAX(o.ADD(x, 10 * K)), X).graphs())
    before = graph.operators()
    clamp_masks(graph, measured(graph, [noise(*X[0])]))
    assert graph.operators() == before


@pytest.mark.parametrize("mode", ["int8", "int16x8"])
@pytest.mark.parametrize("axes", [[2], [1, 2]])
@pytest.mark.parametrize("norm", [b.l2_normalize, partial(b.standardize, epsilon=1e-12)])
def test_zeros_among_the_samples_do_not_spoil_a_norm(norm, axes, mode):
    model, x = build(lambda x: norm(x, axes), [(4, 4, 32)]), noise(4, 4, 32)
    graph, x[0] = next(model.graphs()), 0
    (expected,) = evaluate(graph, [x])
    respell(graph, lambda op: mode)
    ranges = measured(graph, [x])
    cap_inverse_roots(graph, ranges, lambda op: mode)
    assert not quantize(graph, ranges, Scheme(mode)).floating
    for kernels in ("xnnpack", "builtin"):
        assert sqnr(run_litert(model, [x], kernels)[0], expected) > 25


def test_the_second_factor_of_a_product_is_symmetric():
    graph = next(build(lambda x, y: o.BATCH_MATMUL(x, y, adj_y=True), ROWS * 2).graphs())
    quantize(graph, measured(graph, [noise(2, 5, 4) + 1] * 2), Scheme())
    (product,) = (op for op in graph.operators() if op.spec is o.BATCH_MATMUL)
    assert [x.quantization.zero_point == 0 for x in product.inputs] == [False, True]


def dense(x):
    return o.FULLY_CONNECTED(x, noise(4, 4), keep_num_dims=True)


def fraction(x):
    position = o.ADD(o.MUL(dense(x), 50), 50)
    return o.MUL(x, o.SUB(position, o.FLOOR(position)))


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (fraction, "ADD MUL SUB"),
        (lambda x: b.cast(o.MUL(o.ADD(dense(x), dense(x)), 9), "int32"), "MUL"),
        (lambda x: o.GREATER(o.MUL(dense(x), 9), 0.5), ""),
        (lambda x: o.GREATER(o.MUL(x, 9), 0.5), "MUL"),
        (lambda x: o.MUL(x, o.SQRT(b.cast(o.SHAPE(dense(x)), FLOAT32))), "SQRT"),
    ],
)
def test_positions_stay_float(function, expected):
    found = position_arithmetic(next(build(function, [(3, 4, 3, 4)]).graphs()))
    assert " ".join(sorted(op.spec.name for op in found)) == expected


def test_an_index_is_exact_in_an_int8_model():
    model = build(lambda x: b.cast(o.MUL(x, 1000), "int32"), ROWS)
    graph, values = next(model.graphs()), [noise(2, 5, 4)]
    expected = evaluate(graph, values)
    quantize(graph, measured(graph, values), Scheme())
    np.testing.assert_array_equal(run_litert(model, values), expected)
