"""Each spelling for the GPU keeps the results on the CPU, and gives them on the GPU as well."""

from functools import partial

import numpy as np
import pytest

from graph_transforms.context import Context
from graph_transforms.legalize import gpu
from graph_transforms.legalize.gpu.half import fit_half
from graph_transforms.settings import Deployment
from schemas import dims
from schemas import ops as o
from schemas.graph import constant
from schemas.quantization import QuantizedType
from schemas.targets import check_target
from schemas.targets.gpu import DOUBTFUL_FAULTS, DOUBTFUL_LIMITS, FAULTS, LIMITS
from tests.gpu import run_gpu
from tests.graph_transforms.checks import build, noise
from tests.graphs import model_of, op_names, placeholder, random_inputs, run_litert

ROWS, PICTURE, FRAME = [(3, 6)], [(1, 5, 5, 6)], [[0, 0], [1, 1], [1, 1], [0, 0]]
WINDOW = {"filter_height": 3, "filter_width": 3}
INTS = [partial(placeholder, 3, 6, dtype="int32")]
BYTES = [partial(placeholder, 3, 6, dtype="int8")]
LEFT_PADDED = np.float32([-np.inf] * 4 + [0, 0])


def norm_with_its_parts(x):
    deviation = o.SUB(x, mean := o.MEAN(x, [1], keep_dims=True))
    scale = o.RSQRT(o.ADD(o.MEAN(o.MUL(deviation, deviation), [1], keep_dims=True), 1e-5))
    return [o.ADD(o.MUL(o.MUL(deviation, scale), noise(6)), noise(6)), mean, scale]


# fmt: off
FAULTY = {
    "constant rows": (lambda x: o.MUL(x, noise(3, 1)), ROWS),
    "constant with more axes": (lambda x: o.ADD(x, noise(1, 3, 6)), ROWS),
    "integer subtracted": (lambda x: o.SUB(np.int32([[7]]), x), INTS),
    "fifth power": (lambda x: o.POW(x, 5), ROWS),
    "computed power": (lambda x: o.POW(x, o.FLOOR(o.MUL(x, 2))), ROWS),
    "flattening": (lambda x: o.FULLY_CONNECTED(x, noise(4, 150), noise(4)), PICTURE),
    "computed bias": (lambda x, k: o.FULLY_CONNECTED(x, noise(4, 6), k), [(3, 6), (4,)]),
    "computed weights": (lambda x, w: o.FULLY_CONNECTED(x, w, noise(4)), [(3, 6), (4, 6)]),
    "computed groups": (lambda x, w: o.CONV_2D(x, w, noise(6)), [*PICTURE, (6, 2, 2, 2)]),
    "multiplier": (lambda x: o.DEPTHWISE_CONV_2D(x, noise(1, 1, 1, 18), noise(18),
                                                 depth_multiplier=3), PICTURE),
    "padded average": (lambda x: o.AVERAGE_POOL_2D(o.PAD(x, FRAME), **WINDOW), PICTURE),
    "padded maximum": (lambda x: o.MAX_POOL_2D(o.PAD(o.SUB(x, 9), FRAME), **WINDOW), PICTURE),
    "padded with twos": (lambda x: o.CONV_2D(o.PADV2(x, FRAME, 2), noise(4, 3, 3, 6), noise(4)),
                         PICTURE),
    "infinite fill": (lambda x: o.PADV2(x, FRAME, -np.inf), PICTURE),
    "padded batch": (lambda x: o.PADV2(x, [[2, 0], [1, 0], [0, 0], [1, 0]], -2), [(1, 2, 3, 4)]),
    "steep leak": (lambda x: o.LEAKY_RELU(x, alpha=1.6), ROWS),
    "one choice twice": (lambda x: o.SELECT_V2(o.LESS(x, 0), x, x), ROWS),
    "pad of three axes": (lambda x: o.PAD(x, [[0, 1], [0, 0], [2, 0]]), [(3, 2, 5)]),
    "same deconvolution": (lambda x: o.TRANSPOSE_CONV([1, 10, 10, 3], noise(3, 5, 5, 6), x,
                                                      padding="SAME", stride_h=2, stride_w=2),
                           PICTURE),
    "square of a matrix": (lambda x: o.BATCH_MATMUL(x, x), [(2, 3, 3)]),
    "gram matrix": (lambda x: o.BATCH_MATMUL(x, x, adj_y=True), [(2, 3, 4)]),
    "softmax of a vector": (o.SOFTMAX, [(5,)]),
    "masked start": (lambda x: o.SOFTMAX(o.ADD(x, LEFT_PADDED)), ROWS),
    "constant condition": (lambda x: o.SELECT_V2(np.tri(3, dtype=bool), x, 0), [(2, 3, 3)]),
    "short condition": (lambda x, c: o.SELECT_V2(o.LESS(c, 0), 0, x), [(1, 2, 3, 6), (3, 1)]),
    "cumulative sum": (lambda x: o.CUMSUM(x, 0, exclusive=True, reverse=True), ROWS),
    "argmax": (lambda x: o.ARG_MAX(o.SUB(x, 9), 1, output_type=np.dtype("int32")), ROWS),
    "top k": (lambda x: o.TOPK_V2.results(o.SUB(x, 9), 2), ROWS),
    "reversed channels": (lambda x: o.REVERSE_V2(x, [1]), ROWS),
    "wrapping cast": (lambda x: o.CAST(o.MUL(x, 77), dtype=np.dtype("int8")), INTS),
    "infinite divisor": (lambda x: o.FLOOR_MOD(o.ABS(x), o.SELECT_V2(o.LESS(x, 0), np.inf, x)),
                         ROWS),
    "paired indices": (lambda x, i: o.GATHER(x, i, axis=1, batch_dims=1),
                       [(3, 10, 2), partial(placeholder, 3, dtype="int32")]),
    "read output": (lambda x: [y := o.MUL(x, 2), o.FULLY_CONNECTED(y, noise(4, 6), noise(4))],
                              ROWS),
    "integer clamp": (lambda x: o.ADD(x, -3, fused_activation_function="RELU6"), INTS),
    "plain bytes": (lambda x: o.MAXIMUM(x, np.int8([4] * 6)), BYTES),
    "table of bytes": (lambda i: o.GATHER(np.arange(40, dtype="u1").reshape(10, 4), i),
                       [partial(placeholder, 3, dtype="int32")]),
    "integer pad": (lambda x: o.PAD(x, [[0, 0], [1, 2]]), INTS),
    "norm with its parts": (norm_with_its_parts, ROWS),
    "shared outputs": (lambda x: [y := o.TANH(x), x, y, constant(noise(2))], ROWS),
}
SPLIT = {
    "pad of two axes": (lambda x: o.MIRROR_PAD(x, [[0, 0], [0, 2]]), ROWS),
    "slice": (lambda x: o.SLICE(x, [1, 2], [2, -1]), ROWS),
    "backward slice": (lambda x: o.STRIDED_SLICE(x, [0, 4], [0, 0], [1, -2], end_mask=3), ROWS),
    "computed scalar": (o.LESS, [(3, 6), ()]),
    "itself": (lambda x: o.SUB(x, x), ROWS),
    "short choice": (lambda x, y: o.SELECT_V2(o.LESS(x, 0), x, y), [(3, 6), (3, 1)]),
    "indices of two axes": (lambda x: o.GATHER(x, np.int32([[2], [0]])), ROWS),
    "float16 table": (lambda i: o.GATHER(o.DEQUANTIZE(constant(noise(10, 4), "float16")), i), INTS),
    "broadcast batch": (o.BATCH_MATMUL, [(2, 3, 4), (1, 4, 5)]),
    "constant first": (lambda x: o.BATCH_MATMUL(noise(2, 3), x), ROWS),
}
# fmt: on


def fitted(function, shapes, target):
    """The model, and the inputs and results from before."""
    model = build(function, shapes)
    values = random_inputs(model)
    expected = run_litert(model, values)
    gpu.fit_gpu(model, Context(deployment=Deployment(target)))
    return model, values, expected


def assert_close(results, expected):
    for got, want in zip(results, expected, strict=True):
        is_defined = ~np.isnan(want)
        np.testing.assert_allclose(got[is_defined], want[is_defined], 1e-3, 1e-4)


@pytest.mark.parametrize("name", FAULTY)
def test_a_default_file_avoids_the_faults(name):
    model, values, expected = fitted(*FAULTY[name], "litert")
    assert op_names(model) != op_names(build(*FAULTY[name]))
    assert "target-fault" not in {finding.rule for finding in check_target(model, "gpu")}
    np.testing.assert_allclose(run_litert(model, values)[0], expected[0], 1e-5, 1e-5)


@pytest.mark.parametrize("name", FAULTY)
def test_a_default_file_is_right_on_the_gpu(name):
    model, values, expected = fitted(*FAULTY[name], "litert")
    assert_close(run_gpu(model, values, expected, allows_cpu=True), expected)


@pytest.mark.parametrize("name", SPLIT)
def test_only_the_gpu_target_pays_for_staying_whole(name):
    assert check_target(fitted(*SPLIT[name], "litert")[0], "gpu")
    model, values, expected = fitted(*SPLIT[name], "gpu")
    assert not check_target(model, "gpu")
    assert_close(run_litert(model, values), expected)


@pytest.mark.parametrize("name", SPLIT)
def test_the_gpu_target_runs_whole(name):
    model, values, expected = fitted(*SPLIT[name], "gpu")
    assert_close(run_gpu(model, values, expected), expected)


def test_every_rule_serves_a_row():
    tests = {test for _, _, test in FAULTS + DOUBTFUL_FAULTS + LIMITS + DOUBTFUL_LIMITS}
    assert tests >= gpu.RULES.keys() >= {test for _, _, test in FAULTS + DOUBTFUL_FAULTS}


@pytest.mark.parametrize("kernels", ["xnnpack", "builtin"])
def test_a_row_that_is_masked_throughout_stays_nan(kernels):
    model = build(lambda x, mask: o.SOFTMAX(o.ADD(o.TANH(x), mask)), ROWS * 2)
    values = [noise(3, 6), np.float32([LEFT_PADDED, [-np.inf] * 6, [0] * 6])]
    expected = run_litert(model, values, kernels)
    gpu.fit_gpu(model, Context())
    assert "MAXIMUM" in op_names(model)
    np.testing.assert_array_equal(run_litert(model, values, kernels), expected)


def test_an_odd_power_keeps_its_infinity_on_the_builtin_kernels():
    model, _, _ = fitted(lambda x: o.POW(x, -1), [(3,)], "litert")
    (y,) = run_litert(model, [np.float32([0, -2, 4])], "builtin")
    assert y.tolist() == [np.inf, -0.5, 0.25]


def test_the_floor_for_float16_spares_a_row_that_is_masked_throughout():
    model = build(lambda x: o.SOFTMAX(o.SELECT_V2(o.LESS(x, 0), -np.inf, x)), [(2, 2)])
    fit_half(model, Context())
    (y,) = run_litert(model, [np.float32([[-1, -1], [-1, 1]])], "builtin")
    np.testing.assert_array_equal(y, [[np.nan, np.nan], [0, 1]])


def test_moves_keep_the_grids():
    x, k = placeholder(3, 6, dtype="int8"), constant(np.int8([[9], [-70], [120]]))
    y = o.MUL(x, k)
    for array, scale, zero_point in ((x, 0.1, 3), (k, 0.01, -5), (y, 0.2, 9)):
        array.quantization = QuantizedType.of(np.int8, scale, zero_point)
    model = model_of([x], [y])
    values = random_inputs(model)
    expected = run_litert(model, values)
    gpu.fit_gpu(model, Context())
    assert op_names(model) == ["RESHAPE", "MUL", "RESHAPE"]
    np.testing.assert_array_equal(run_litert(model, values), expected)


def test_one_open_size_stays_open_without_ops_for_sizes():
    model, values, expected = fitted(
        lambda x: o.PAD(x, [[0, 0], [1, 0], [0, 2]]), [(dims.symbol(), 2, 5)], "litert"
    )
    assert op_names(model) == ["RESHAPE", "PAD", "RESHAPE"]
    assert_close(run_litert(model, values), expected)


def energy(x, reduction=o.MEAN):
    return reduction(o.MUL(x, x), [1], keep_dims=True)


def attention(flags):
    """The first row is masked throughout."""
    return o.SOFTMAX(o.ADD(flags, o.MUL(o.CAST(o.LESS(flags, 1), dtype=flags.dtype), -3e38)))


SILENT_START = np.float32([[0], [1], [2]])
# With the gain of the inputs.
HALF_CASES = {
    "mask": (attention, 3 * SILENT_START),
    "infinite mask": (lambda x: o.SOFTMAX(o.SELECT_V2(o.LESS(x, 1.6), -np.inf, x)), 1),
    "sum of squares": (lambda x: o.MUL(energy(x, o.SUM), 0.25), 110),
    "rms norm": (lambda x: o.MUL(x, o.RSQRT(o.ADD(energy(x), 1e-12))), 900 * SILENT_START),
    "length": (lambda x: o.DIV(x, o.MAXIMUM(o.SQRT(energy(x, o.SUM)), 1e-12)), 900 * SILENT_START),
    "logarithm": (lambda x: o.LOG(o.ADD(o.MUL(x, x), 1e-10)), SILENT_START),
}


def in_half(name):
    function, gain = HALF_CASES[name]
    values = [np.float32([[1.5, -1.25, 1, -2, 1.75, 1.25]] * 3) * np.float32(gain)]
    before, model = build(function, ROWS), build(function, ROWS)
    fit_half(model, Context())
    return before, model, values, run_litert(before, values)


@pytest.mark.parametrize("name", HALF_CASES)
def test_float32_results_stay_as_they_were(name):
    before, model, values, expected = in_half(name)
    assert op_names(model) != op_names(before)
    np.testing.assert_allclose(run_litert(model, values), expected, 1e-5, 1e-7)


@pytest.mark.parametrize("name", HALF_CASES)
def test_float16_results_become_right(name):
    before, model, values, expected = in_half(name)
    gpu.fit_gpu(model, Context(deployment=Deployment("gpu")))
    np.testing.assert_allclose(run_gpu(model, values, expected, "fp16"), expected, 0.02, 0.01)
    assert not np.allclose(run_gpu(before, values, expected, "fp16"), expected, 0.02, 0.01)
